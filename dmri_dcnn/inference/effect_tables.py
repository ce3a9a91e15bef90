"""Where, which way and how much: effect sizes of one bundle, as columns of a table."""

from collections import defaultdict

import numpy as np

from dmri_dcnn.kinds.base import TangentFeatures
from dmri_dcnn.stats.design import Design
from dmri_dcnn.stats.effects import Effects, Estimate
from dmri_dcnn.stats.linear_model import Array, LinearModel


def effect_columns(
    features: TangentFeatures, design: Design, model: LinearModel
) -> tuple[dict[str, dict[str, float]], dict[str, Array]]:
    """Return the whole bundle's cells by measure and by the end of their names, and the nodes'.

    For the whole bundle, scalars are averaged along it; a length is the root mean square.
    """
    effects, columns = Effects(model), defaultdict[str, dict[str, Array]](dict)
    compared = [f"_{level}" for level in design.levels[1:]] if len(design.levels) > 2 else [""]
    per_unit = 1.0 if design.levels else 1 / design.table[design.spec.group].to_numpy(float).std()

    def add(name: str, statistic: str, estimate: Estimate, scale: float = 1.0) -> None:
        for row, suffix in enumerate(compared):
            for end, values in zip(("", "_low", "_high"), vars(estimate).values(), strict=True):
                columns[name][statistic + suffix + end] = scale * values[row]

    for name, per_scan in features.scalars.items():
        values = model.average(per_scan)
        complete = np.isfinite(values).all(0)
        whole = values[:, complete].mean(1) if complete.any() else np.full(len(values), np.nan)
        values = np.column_stack([whole, values])
        for level, means in zip(design.levels, effects.means(values), strict=False):
            columns[name][f"_mean_{level}"] = means
        add(name, "_diff" if design.levels else "_slope", effects.difference(values), per_unit)
        add(name, "_d", effects.standardised(values))
    for name, per_scan in features.vectors.items():
        add(name, "", effects.lengths(model.average(per_scan)))
    whole = {
        name: {end: float(v[0]) for end, v in cells.items()} for name, cells in columns.items()
    }
    return whole, {name + end: v[1:] for name, cells in columns.items() for end, v in cells.items()}

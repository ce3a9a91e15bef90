"""Where, which way and how much: effect sizes of one bundle, as columns of a table."""

import numpy as np
import pandas as pd

from dmri_dcnn.inference.features import TangentFeatures
from dmri_dcnn.stats.design import Design
from dmri_dcnn.stats.effects import Effects, Estimate
from dmri_dcnn.stats.linear_model import LinearModel


def effect_columns(
    description: TangentFeatures, design: Design, model: LinearModel
) -> tuple[pd.Series, pd.DataFrame]:
    """The same columns for the bundle as a whole, and for each node.

    For the whole bundle, scalars are averaged along it; a length is the root mean square.
    """
    effects, columns = Effects(model), {}
    compared = [f"_{level}" for level in design.levels[1:]] if len(design.levels) > 2 else [""]
    per_unit = 1.0 if design.levels else 1 / design.table[design.spec.group].to_numpy(float).std()

    def add(name: str, estimate: Estimate, scale: float = 1.0) -> None:
        for row, suffix in enumerate(compared):
            for end, values in (
                ("", estimate.value),
                ("_low", estimate.low),
                ("_high", estimate.high),
            ):
                columns[name + suffix + end] = scale * values[row]

    for name, per_scan in description.scalars.items():
        values = model.average(per_scan)
        complete = np.isfinite(values).all(0)
        whole = values[:, complete].mean(1) if complete.any() else np.full(len(values), np.nan)
        values = np.column_stack([whole, values])
        for level, means in zip(design.levels, effects.means(values), strict=False):
            columns[f"{name}_mean_{level}"] = means
        add(
            f"{name}_diff" if design.levels else f"{name}_slope",
            effects.difference(values),
            per_unit,
        )
        add(f"{name}_d", effects.standardised(values))
    for name, per_scan in description.vectors.items():
        add(name, effects.lengths(model.average(per_scan)))
    table = pd.DataFrame(columns)
    return table.iloc[0], table.iloc[1:].reset_index(drop=True)

"""Properties of the scans that must not pass for a difference between groups."""

import logging
from collections.abc import Collection, Iterator, Mapping

import numpy as np
import pandas as pd
from scipy.spatial.transform import Rotation

from dmri_dcnn.io.store.provenance import Record
from dmri_dcnn.stats.balance import association, unadjusted_differences
from dmri_dcnn.stats.design import Design
from dmri_dcnn.stats.linear_model import Array, LinearModel

_POSE = ("pitch", "roll", "yaw")
_NEGLIGIBLE = {"noise": 0.04, "size": 0.005} | dict.fromkeys(_POSE, 0.01)
"""Spreads, relative or in radians, below which a measure is constant but for its own error."""

log = logging.getLogger(__name__)


def technical_covariates(quality: Mapping[str, Record], scans: pd.Index, data: str) -> pd.DataFrame:
    """The measures that vary in this cohort, about their means. Blind to labels.

    ``noise`` is the variance of a fitted value, to which noise's biases are proportional. Pose
    counts for ODFs only: their fit has a bias that follows the scanner's gradient directions,
    which no rotation undoes.
    """
    measures = {
        scan: [
            1 / (own["snr"] ** 2 * own["volumes"]) if own["snr"] else np.nan,
            own["size"],
            *(Rotation.from_matrix(own["rotation"]).as_rotvec() if data == "odf" else np.zeros(3)),
        ]
        for scan, own in quality.items()
    }
    table = pd.DataFrame([*measures.values()], [*measures], [*_NEGLIGIBLE], float).reindex(scans)
    table[["noise", "size"]] /= table[["noise", "size"]].mean()
    varying = [name for name in table if table[name].std() > _NEGLIGIBLE[name]]
    return (table - table.mean())[varying].fillna(0)


def scan_measures(
    quality: Mapping[str, Record], design: Design, data: str, wanted: Collection[str]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """All technical covariates of the design's scans, and those to adjust for."""
    measures = technical_covariates(quality, design.table.index, data)
    chosen = measures[[name for name in measures if ("pose" if name in _POSE else name) in wanted]]
    return measures, chosen[_adjusted_model(design, chosen)[1]]


def _adjusted_model(design: Design, adjusted: pd.DataFrame) -> tuple[LinearModel, list[str]]:
    model = design.restrict(np.ones(len(design.table), dtype=bool), adjusted.to_numpy()).model
    return model, list(adjusted)[: model.technical.shape[1]]


def confounding(design: Design, measures: pd.DataFrame, adjusted: pd.DataFrame) -> Iterator[str]:
    """A warning for each thing that differs between the groups, and could mislead."""
    group = design.spec.group
    for name, p in unadjusted_differences(design).items():
        yield (
            f"Column '{name}' differs with '{group}' (p = {p:.2g}) and is not adjusted for. "
            f"Consider --covariates {name}."
        )
    plain = design.restrict(np.ones(len(design.table), dtype=bool))
    model, used = _adjusted_model(design, adjusted)
    for name in measures:
        values: Array = plain.model.average(measures[[name]].to_numpy()[plain.scans])
        p = association(plain.model, values, np.ones(len(values), dtype=bool))
        differs = f"The scans' {name} differs with '{group}' (p = {p:.2g})"
        if p < 0.05 and name not in used:
            yield f"{differs} and is not adjusted for."
        elif p < 0.05 and model.information_kept < 0.75:
            yield (
                f"{differs}. Adjusting leaves {model.information_kept:.0%} of the information on "
                f"'{group}', so real differences may be missed."
            )


def warn_of_confounding(
    design: Design, measures: pd.DataFrame, adjusted: pd.DataFrame
) -> list[str]:
    """Say what differs between the groups, and return the measures that are adjusted for."""
    used = list(adjusted)
    if used:
        log.info("Adjusting for each scan's %s.", ", ".join(used))
    for warning in confounding(design, measures, adjusted):
        log.warning("%s", warning)
    return used

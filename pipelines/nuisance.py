"""Properties of the scans that must not pass for a difference between groups."""

import logging
from collections.abc import Collection, Iterator, Mapping

import numpy as np
import pandas as pd

from dmri_dcnn.io.provenance import Record
from dmri_dcnn.stats.balance import association, unadjusted_differences
from dmri_dcnn.stats.design import Design
from dmri_dcnn.stats.linear_model import Array, LinearModel

_NEGLIGIBLE = {"noise": 0.04, "size": 0.005}
"""Relative spreads below which a measure is constant, apart from its own error."""

log = logging.getLogger(__name__)


def technical_covariates(
    quality: Mapping[str, Record], scans: pd.Index, wanted: Collection[str]
) -> pd.DataFrame:
    """The wanted measures that vary in this cohort, relative to their means. Blind to labels.

    ``noise`` is the variance of a fitted value, to which noise's biases are proportional.
    """
    measures = {
        scan: {
            "noise": 1 / (own["snr"] ** 2 * own["volumes"]) if own["snr"] else np.nan,
            "size": own["size"],
        }
        for scan, own in quality.items()
    }
    table = pd.DataFrame.from_dict(measures, orient="index").reindex(
        index=scans, columns=list(_NEGLIGIBLE)
    )
    table = table.astype(float) / table.mean()
    varying = [name for name in table if name in wanted and table[name].std() > _NEGLIGIBLE[name]]
    return table[varying].fillna(1)


def scan_measures(
    quality: Mapping[str, Record], design: Design, wanted: Collection[str]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """All technical covariates of the design's scans, and those to adjust for."""
    measures = technical_covariates(quality, design.table.index, _NEGLIGIBLE)
    return measures, measures[[name for name in measures if name in wanted]]


def _adjusted_model(design: Design, adjusted: pd.DataFrame) -> tuple[LinearModel, list[str]]:
    model = design.restrict(np.ones(len(design.table), dtype=bool), adjusted.to_numpy()).model
    return model, list(adjusted) if model.technical.size else []


def confounding(design: Design, measures: pd.DataFrame, adjusted: pd.DataFrame) -> Iterator[str]:
    """A warning for each thing that differs between the groups, and could mislead."""
    group = design.question.group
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
    used = _adjusted_model(design, adjusted)[1]
    if used:
        log.info("Adjusting for each scan's %s.", " and ".join(used))
    for warning in confounding(design, measures, adjusted):
        log.warning("%s", warning)
    return used

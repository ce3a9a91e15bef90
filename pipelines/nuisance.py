"""Properties of the scans that must not pass for a difference between groups."""

import logging
from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd

from dmri_dcnn.io.provenance import Record
from dmri_dcnn.stats.balance import association, unadjusted_differences
from dmri_dcnn.stats.design import Design
from dmri_dcnn.stats.linear_model import Array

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


def warn_of_confounding(
    design: Design, measures: pd.DataFrame, adjusted: pd.DataFrame
) -> list[str]:
    """Say what differs between the groups, and return the measures that are adjusted for."""
    group, everyone = design.question.group, np.ones(len(design.table), dtype=bool)
    for name, p in unadjusted_differences(design).items():
        log.warning(
            "Column '%s' differs with '%s' (p = %.2g) and is not adjusted for. "
            "Consider --covariates %s.",
            name,
            group,
            p,
            name,
        )
    plain = design.restrict(everyone)
    model = design.restrict(everyone, adjusted.to_numpy()).model
    used = list(adjusted) if model.technical.size else []
    if used:
        log.info("Adjusting for each scan's %s.", " and ".join(used))
    for name in measures:
        values: Array = plain.model.average(measures[[name]].to_numpy()[plain.scans])
        p = association(plain.model, values, np.ones(len(values), dtype=bool))
        if p < 0.05 and name not in used:
            log.warning(
                "The scans' %s differs with '%s' (p = %.2g) and is not adjusted for.",
                name,
                group,
                p,
            )
        elif p < 0.05 and model.information_kept < 0.75:
            log.warning(
                "The scans' %s differs with '%s' (p = %.2g). Adjusting leaves %.0f%% of the "
                "information on '%s', so real differences may be missed.",
                name,
                group,
                p,
                100 * model.information_kept,
                group,
            )
    return used

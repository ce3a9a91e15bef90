"""Properties of the scans that must not pass for a difference between groups."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial.transform import Rotation

from dmri_dcnn.diffusion.sequences import BundleSequences
from dmri_dcnn.inference.outliers import screen
from dmri_dcnn.kinds import KINDS
from dmri_dcnn.settings import PermtestSettings
from dmri_dcnn.stats.balance import association, unadjusted_differences
from dmri_dcnn.stats.design import Design
from dmri_dcnn.stats.linear_model import Array, LinearModel

FEWEST_OTHERS = 5
NOISE_NOTES = (
    f"The scans' noise is not known, and there are under {FEWEST_OTHERS} other bundles to tell it "
    f"from. A finding whose driver is smoothness could also be a noisier group.",
    "The scans' noise is not known, so p_dcnn discounts any difference in roughness that the "
    "other bundles show. "
    "p_dcnn_unadjusted does not.",
)
"""Without and with `noise_in_other_bundles`."""
_POSE = ("pitch", "roll", "yaw")
_NEGLIGIBLE = {"noise": 0.04, "size": 0.005} | dict.fromkeys(_POSE, 0.01)
"""Spreads, relative or in radians, below which a measure is constant but for its own error."""


def technical_covariates(
    quality: Mapping[str, Mapping[str, Any]], scans: pd.Index, data: str
) -> pd.DataFrame:
    """Return the scans' measures that vary in this cohort, about their means. Blind to labels.

    ``noise`` is the variance of a fitted value, to which noise's biases are proportional. Pose
    counts only for a kind of data whose bias follows the scanner's gradient directions.
    """
    if not quality:
        return pd.DataFrame(index=scans)
    posed = KINDS[data].depends_on_pose
    measures = {
        scan: [
            1 / (known["snr"] ** 2 * known["volumes"]) if known["snr"] else np.nan,
            known["size"],
            *(Rotation.from_matrix(known["rotation"]).as_rotvec() if posed else np.zeros(3)),
        ]
        for scan, known in quality.items()
    }
    table = pd.DataFrame([*measures.values()], [*measures], [*_NEGLIGIBLE], float).reindex(scans)
    table[["noise", "size"]] /= table[["noise", "size"]].mean()
    varying = [name for name in table if table[name].std() > _NEGLIGIBLE[name]]
    return (table - table.mean())[varying].fillna(0)


def adjustment(
    design: Design, quality: Mapping[str, Mapping[str, Any]], settings: PermtestSettings
) -> tuple[pd.DataFrame, list[str]]:
    """Return the scans' measures to adjust for, and warnings of what could still mislead."""
    measures = technical_covariates(quality, design.table.index, settings.data)
    wanted = [name for name in measures if ("pose" if name in _POSE else name) in settings.nuisance]
    model = design.restrict(np.ones(len(design.table), bool), measures[wanted].to_numpy()).model
    used = wanted[: model.technical.shape[1]]
    return measures[used], list(_confounding(design, measures, model, used))


def noise_in_other_bundles(bundles: Iterable[BundleSequences], scans: pd.Index) -> dict[str, Array]:
    """Return by bundle each scan's log roughness in the others, as a stand-in for its noise.

    Noise roughens all of a scan's bundles. Disease can roughen a few, so a bundle needs
    `FEWEST_OTHERS` to get any. This is blind to labels.
    """
    logs = pd.DataFrame({b.name: pd.Series(screen(b).roughness, b.scans) for b in bundles})
    logs = np.log(logs.where(logs > 0)).reindex(scans).dropna(axis=1, how="all")
    if logs.shape[1] <= FEWEST_OTHERS:
        return {}
    means = {name: logs.drop(columns=name).mean(axis=1) for name in logs}
    return {name: (x - x.mean()).fillna(0).to_numpy()[:, None] for name, x in means.items()}


def _confounding(
    design: Design, measures: pd.DataFrame, model: LinearModel, used: list[str]
) -> Iterator[str]:
    group, everyone = design.spec.group, np.ones(len(design.table), bool)
    for name, p in unadjusted_differences(design).items():
        yield (
            f"Column '{name}' differs with '{group}' (p = {p:.2g}) and is not adjusted for. "
            f"Consider --covariates {name}."
        )
    for name in measures:
        values = model.average(measures[[name]].to_numpy()[design.restrict(everyone).scans])
        p = association(model.as_named, values, np.ones(len(values), dtype=bool))
        differs = f"The scans' {name} differs with '{group}' (p = {p:.2g})"
        if p < 0.05 and name not in used:
            yield f"{differs} and is not adjusted for."
        elif p < 0.05 and model.information_kept < 0.75:
            yield (
                f"{differs}. Adjusting leaves {model.information_kept:.0%} of the information on "
                f"'{group}', so real differences may be missed."
            )

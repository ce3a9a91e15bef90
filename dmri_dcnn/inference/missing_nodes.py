"""The rule for nodes that are missing from a bundle's sequences. It never sees the groups."""

from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from dmri_dcnn.diffusion.scalars import Array
from dmri_dcnn.diffusion.sequences import BundleSequences
from dmri_dcnn.kinds import KINDS

FEWEST_NODES = 4
MOST_MISSING = 0.25
_MOST_FILLED = 0.1


def _fill(values: Array, measured: NDArray[np.bool_], nodes: NDArray[np.intp]) -> Array:
    """Interpolate each scan's deviation from the cohort's mean across its gaps."""
    flat = np.where(measured[..., None], values.reshape(*measured.shape, -1), 0)
    mean = flat.sum(0) / np.maximum(measured.sum(0), 1)[:, None]
    for row in np.flatnonzero(~measured.all(1) & measured.any(1)):
        known = measured[row]
        hats = [np.interp(nodes[~known], nodes[known], unit) for unit in np.eye(known.sum())]
        flat[row, ~known] = mean[~known] + np.transpose(hats) @ (flat[row] - mean)[known]
    flat[~measured.any(1)] = np.nan
    return flat.reshape(values.shape)


def fill_missing(bundle: BundleSequences, cause: str) -> BundleSequences:
    """Apply the rule for points that are NaN.

    1. A node that over half of the scans lack is dropped.
    2. A scan that lacks over a quarter of the remaining nodes is left out; ``cause`` says why.
    3. A node that many of the scans kept still lack is dropped too, as they could be one group.
    4. In other gaps, the scan's deviation from the cohort's mean is interpolated linearly, and
       held constant beyond the scan's first and last measured node.
    """
    measured = bundle.finite
    present = measured[measured.any(1)]
    columns = np.flatnonzero((2 * present.sum(0) >= len(present)) & present.any(0))
    if len(columns) < FEWEST_NODES:
        reason = f"the bundle has fewer than {FEWEST_NODES} usable nodes"
        left_out = bundle.left_out | dict.fromkeys(bundle.scans, reason)
        return replace(bundle.select(np.arange(0)), measured=measured[:0], left_out=left_out)
    missing = 1 - measured[:, columns].mean(1)
    left_out = bundle.left_out | {
        scan: f"{share:.0%} of its nodes {cause}"
        for scan, share in zip(bundle.scans, missing, strict=True)
        if share > MOST_MISSING
    }
    kept = replace(bundle, measured=measured).select(np.flatnonzero(missing <= MOST_MISSING))
    measured = measured[missing <= MOST_MISSING]
    lacking = (~measured[:, columns]).sum(0)
    tolerated = max(1, _MOST_FILLED * len(measured), 2 * float(np.median(lacking)))
    columns = columns[(lacking <= tolerated) & (lacking < max(len(measured), 1))]
    measured, nodes = measured[:, columns], bundle.nodes[columns]
    measures = {}
    for name, values in kept.measures.items():
        known = np.isfinite(values[:, columns])
        filled = _fill(values[:, columns], known, nodes) if known.size else values[:, columns]
        measures[name] = np.where(known.any(0), filled, np.nan)
    points = kept.points[:, columns]
    if not measured.all():
        points = points.copy()
        filler = partial(_fill, measured=measured, nodes=nodes)
        points[~measured] = KINDS[bundle.kind].fill(points, measured, filler)
    return replace(
        kept,
        nodes=nodes,
        points=points,
        measures=measures,
        coordinates=None if bundle.coordinates is None else bundle.coordinates[columns],
        measured=measured,
        left_out=left_out,
    )

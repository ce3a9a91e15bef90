"""A bundle's sequences over a cohort, and the rule for nodes that are missing from them."""

from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from dmri_dcnn.diffusion.scalars import Array, compose

FEWEST_NODES = 4
_MOST_MISSING = 0.25
_MOST_FILLED = 0.1


@dataclass(frozen=True)
class BundleSequences:
    """One point per scan and node.

    Attributes
    ----------
    kind
        ``tensor``: points are (scans, nodes, 3, 3) in mm²/s. ``odf``: (scans, nodes, 362), the
        unit half of a square-root ODF. ``scalar``: (scans, nodes, 1), holding FA.
    nodes
        Each node's number along the bundle, from 0.
    fa
        (scans, nodes): the mean FA of the voxels, which the mean tensor does not give.
    coordinates
        (nodes, 3), in mm in the common frame.
    measured
        (scans, nodes): False where the point was filled in.
    left_out
        Why each of the other scans is absent.
    """

    name: str
    kind: str
    scans: list[str]
    nodes: NDArray[np.intp]
    points: Array
    fa: Array | None = None
    coordinates: Array | None = None
    measured: NDArray[np.bool_] | None = None
    left_out: dict[str, str] = field(default_factory=dict)

    def select(self, rows: NDArray[np.intp]) -> "BundleSequences":
        return replace(
            self,
            scans=[self.scans[row] for row in rows],
            points=self.points[rows],
            fa=None if self.fa is None else self.fa[rows],
            measured=None if self.measured is None else self.measured[rows],
        )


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


def _fill_points(
    kind: str, points: Array, measured: NDArray[np.bool_], nodes: NDArray[np.intp]
) -> Array:
    if measured.all():
        return points
    if kind == "tensor":
        values, vectors = np.linalg.eigh(np.where(measured[..., None, None], points, np.eye(3)))
        logs = _fill(compose(np.log(values), vectors), measured, nodes)
        values, vectors = np.linalg.eigh(logs[~measured])
        filled = compose(np.exp(values), vectors)
    else:
        filled = _fill(points, measured, nodes)[~measured]
        if kind == "odf":
            filled = np.maximum(filled, 0)
            filled /= np.linalg.norm(filled, axis=-1, keepdims=True)
    points = points.copy()
    points[~measured] = filled
    return points


def fill_missing(bundle: BundleSequences, cause: str) -> BundleSequences:
    """Apply the rule for points that are NaN. It never sees the groups.

    1. A node that over half of the scans lack is dropped.
    2. A scan that lacks over a quarter of the remaining nodes is left out; ``cause`` says why.
    3. A node that many of the scans kept still lack is dropped too, as they could be one group.
    4. In other gaps, the scan's deviation from the cohort's mean is interpolated linearly, and
       held constant beyond the scan's first and last measured node.
    """
    measured = np.asarray(np.isfinite(bundle.points).all(tuple(range(2, bundle.points.ndim))))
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
        if share > _MOST_MISSING
    }
    kept = replace(bundle, measured=measured).select(np.flatnonzero(missing <= _MOST_MISSING))
    measured = measured[missing <= _MOST_MISSING]
    lacking = (~measured[:, columns]).sum(0)
    tolerated = max(1, _MOST_FILLED * len(measured), 2 * float(np.median(lacking)))
    columns = columns[(lacking <= tolerated) & (lacking < max(len(measured), 1))]
    measured, nodes = measured[:, columns], bundle.nodes[columns]
    fa = None if kept.fa is None or not len(measured) else kept.fa[:, columns]
    if fa is not None:
        known = np.isfinite(fa)
        fa = _fill(fa, known, nodes)
        fa[:, ~known.any(0)] = np.nan
    return replace(
        kept,
        nodes=nodes,
        points=_fill_points(bundle.kind, kept.points[:, columns], measured, nodes),
        fa=fa,
        coordinates=None if bundle.coordinates is None else bundle.coordinates[columns],
        measured=measured,
        left_out=left_out,
    )

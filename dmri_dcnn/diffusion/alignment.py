"""The cohort's common frame, from the centre lines of its bundles."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from dmri_dcnn.diffusion.bundles import runs_backwards
from dmri_dcnn.diffusion.scalars import Array

_ITERATIONS = 8
_SCANNER_PRIOR = 1e-4
"""A slight pull towards no rotation, which settles the roll about a single straight bundle."""

_ENDS = (("left", "right"), ("posterior", "anterior"), ("inferior", "superior"))


@dataclass(frozen=True)
class Pose:
    """The pose of one scan in the common frame.

    Attributes
    ----------
    rotation
        From the scan's world axes to the common ones.
    size
        Its bundles' linear size, relative to the cohort's.
    reversed
        The bundles that run the other way in this scan.
    misfit
        Each bundle's root mean square distance from the template, in mm.
    """

    rotation: Array
    size: float
    reversed: frozenset[str]
    misfit: dict[str, float]


def _nearest_rotation(matrices: Array) -> Array:
    left, _, right = np.linalg.svd(matrices)
    left[..., 2] *= np.linalg.det(left @ right)[..., None]
    return left @ right


@dataclass(frozen=True)
class _Similarity:
    """For each scan, the map x -> rotation (x - source) / size + target."""

    rotation: Array
    size: Array
    source: Array
    target: Array

    def move(self, rows: NDArray[np.bool_], points: Array) -> Array:
        """Map points (scans, count, 3) of the scans in ``rows`` into the common frame."""
        linear = self.rotation[rows].mT / self.size[rows, None, None]
        return (points - self.source[rows]) @ linear + self.target[rows]


def _fit(lines: list[Array], has: NDArray[np.bool_], template: Array) -> _Similarity:
    """Fit each scan's similarity transform to a template (bundles, points, 3).

    ``lines`` holds, by bundle, those of the scans that have it; ``has`` is (scans, bundles).
    Bundles that fit much worse than the others count less, so that one failed tract does not
    turn all of a subject's tensors. Their first and second moments are all that this takes.
    """
    middles = template.mean(1)
    shapes, points = template - middles[:, None], template.shape[1]
    shape_spread = np.square(shapes).sum(2).mean(1)
    means, spread, products = (np.zeros((*has.shape, *more)) for more in ((3,), (), (3, 3)))
    for index, (line, rows) in enumerate(zip(lines, has.T, strict=True)):
        means[rows, index] = mean = np.full(points, 1 / points) @ line
        spread[rows, index] = np.square(line - mean[:, None]).sum((1, 2)) / points
        products[rows, index] = shapes[index].T @ line / points
    weights = has.astype(float)
    for _ in range(6):
        shares = weights / weights.sum(1, keepdims=True)
        source, target = shares[:, None] @ means, shares[:, None] @ middles
        offsets, targets = means - source, middles - target
        crosses = products + targets[..., None] * offsets[..., None, :]
        energies = spread + np.square(offsets).sum(2), shape_spread + np.square(targets).sum(2)
        cross = np.einsum("sb,sbij->sij", shares, crosses)
        prior = _SCANNER_PRIOR * np.linalg.norm(cross, axis=(1, 2), keepdims=True) * np.eye(3)
        rotation = _nearest_rotation(cross + prior)
        size = np.sqrt((shares * energies[0]).sum(1) / (shares * energies[1]).sum(1))[:, None]
        agreement = np.einsum("sij,sbij->sb", rotation, crosses)
        errors = energies[0] / size**2 - 2 * agreement / size + energies[1]
        typical = np.nanmedian(np.where(has, errors, np.nan), axis=1, keepdims=True)
        weights = has * np.maximum(errors, 2 * typical + 1e-6) ** -2
    return _Similarity(rotation, size[:, 0], source, target)


def align(
    centres: Mapping[str, Mapping[str, Array]], onto: Mapping[str, Array] | None = None
) -> tuple[dict[str, Pose], dict[str, Array]]:
    """Align centre lines, given by scan and bundle, by generalised Procrustes analysis.

    Returns each scan's pose, and each bundle's mean line in mm. The common frame has the
    cohort's mean position, orientation and size, and bundles run as they do in most scans.

    ``onto`` is the mean lines of an earlier frame, which must hold every bundle. That frame is
    then kept, and no scan's pose depends on another's.
    """
    scans = [scan for scan, bundles in centres.items() if bundles]
    names = sorted({name for bundles in centres.values() for name in bundles})
    has = np.array([[name in centres[scan] for name in names] for scan in scans])
    lines, flipped = [], np.zeros_like(has)
    for index, name in enumerate(names):
        arcs = np.array([centres[scan][name] for scan in scans if name in centres[scan]])
        backwards = np.asarray(
            ((arcs - arcs[:, ::-1]) * onto[name]).sum((1, 2)) < 0 if onto else runs_backwards(arcs)
        )
        flipped[has[:, index], index] = backwards
        arcs[backwards] = arcs[backwards, ::-1]
        lines.append(arcs)

    template = np.array([onto[name] for name in names] if onto else [c.mean(0) for c in lines])
    misfits = np.zeros(has.shape)
    for _ in range(1 if onto else _ITERATIONS):
        fit = _fit(lines, has, template)
        for index, (line, rows) in enumerate(zip(lines, has.T, strict=True)):
            moved = fit.move(rows, line)
            misfits[rows, index] = np.sqrt(3 * np.square(moved - template[index]).mean((1, 2)))
            template[index] = moved.mean(0)
        # Undo the drift that averaging brings, in orientation and in size.
        drift, middle = _nearest_rotation(fit.rotation.mean(0)), template.mean((0, 1))
        template = (template - middle) @ drift * fit.size.mean() + middle

    poses = {
        scan: Pose(
            fit.rotation[row],
            float(fit.size[row]),
            frozenset(compress(names, flipped[row])),
            dict(compress(zip(names, misfits[row].tolist(), strict=True), has[row])),
        )
        for row, scan in enumerate(scans)
    }
    return poses, dict(onto or zip(names, template, strict=True))


def end_names(line: Array) -> tuple[str, str]:
    """Name a line's first and last point anatomically, by the axis they differ most in."""
    step = line[-1] - line[0]
    axis = int(np.abs(step).argmax())
    low, high = _ENDS[axis]
    return (low, high) if step[axis] > 0 else (high, low)

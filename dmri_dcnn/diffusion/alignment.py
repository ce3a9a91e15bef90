"""The cohort's common frame, from the centre lines of its bundles."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from dmri_dcnn.diffusion.bundles import runs_backwards
from dmri_dcnn.diffusion.scalars import Array

_ITERATIONS = 8
_SCANNER_PRIOR = 1e-4
"""A slight pull towards no rotation, which settles the roll about a single straight bundle."""

_ENDS = (("left", "right"), ("posterior", "anterior"), ("inferior", "superior"))


@dataclass(frozen=True)
class Pose:
    """How one scan lies in the common frame.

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


def _nearest_rotation(matrix: Array) -> Array:
    left, _, right = np.linalg.svd(matrix)
    return (left * [1, 1, np.linalg.det(left @ right)]) @ right


def _fit(lines: Array, template: Array) -> tuple[Array, float, Array]:
    """Rotation, size and moved lines of the best similarity between (bundles, points, 3).

    Bundles that fit much worse than the others count less, so that one failed tract does not
    turn all of a subject's tensors.
    """
    weights = np.ones(len(lines))
    for _ in range(6):
        shares = (weights / weights.sum())[:, None, None]
        source_mean, target_mean = ((shares * part).sum(0).mean(0) for part in (lines, template))
        source, target = lines - source_mean, template - target_mean
        cross = (shares * target).reshape(-1, 3).T @ source.reshape(-1, 3)
        rotation = _nearest_rotation(cross + _SCANNER_PRIOR * np.linalg.norm(cross) * np.eye(3))
        size = np.sqrt((shares * source**2).sum() / (shares * target**2).sum())
        moved = source @ rotation.T / size + target_mean
        errors = np.square(moved - template).sum(2).mean(1)
        weights = np.maximum(errors, 2 * np.median(errors) + 1e-6) ** -2
    return rotation, float(size), moved


def align(centres: Mapping[str, Mapping[str, Array]]) -> tuple[dict[str, Pose], dict[str, Array]]:
    """Generalised Procrustes analysis of centre lines, given by scan and then by bundle.

    Returns each scan's pose, and each bundle's mean line in mm. The common frame has the
    cohort's mean position, orientation and size, and bundles run as they do in most scans.
    """
    lines = {scan: dict(bundles) for scan, bundles in centres.items() if bundles}
    names = sorted({name for bundles in lines.values() for name in bundles})
    owners = {name: [scan for scan in lines if name in lines[scan]] for name in names}
    flipped: dict[str, set[str]] = {scan: set() for scan in lines}
    for name, scans in owners.items():
        backwards = runs_backwards(np.array([lines[scan][name] for scan in scans]))
        for scan in np.array(scans)[backwards]:
            lines[scan][name] = lines[scan][name][::-1]
            flipped[scan].add(name)

    def mean_lines(placed: Mapping[str, Mapping[str, Array]]) -> dict[str, Array]:
        return {name: np.mean([placed[s][name] for s in owners[name]], 0) for name in names}

    template = mean_lines(lines)
    for _ in range(_ITERATIONS):
        fits = {
            scan: _fit(np.array(list(own.values())), np.array([template[name] for name in own]))
            for scan, own in lines.items()
        }
        moved = {scan: dict(zip(lines[scan], fits[scan][2], strict=True)) for scan in lines}
        # Undo the drift that averaging brings, in orientation and in size.
        drift = _nearest_rotation(np.mean([rotation for rotation, _, _ in fits.values()], 0))
        growth = np.mean([size for _, size, _ in fits.values()])
        previous, template = template, mean_lines(moved)
        middle = np.mean(list(template.values()), (0, 1))
        template = {
            name: (line - middle) @ drift * growth + middle for name, line in template.items()
        }

    def misfit(scan: str, name: str) -> float:
        return float(np.sqrt(np.square(moved[scan][name] - previous[name]).sum(1).mean()))

    poses = {
        scan: Pose(
            rotation,
            size,
            frozenset(flipped[scan]),
            {name: misfit(scan, name) for name in lines[scan]},
        )
        for scan, (rotation, size, _) in fits.items()
    }
    return poses, template


def end_names(line: Array) -> tuple[str, str]:
    """The anatomical names of a line's first and last point, by the axis they differ most in."""
    step = line[-1] - line[0]
    axis = int(np.abs(step).argmax())
    low, high = _ENDS[axis]
    return (low, high) if step[axis] > 0 else (high, low)

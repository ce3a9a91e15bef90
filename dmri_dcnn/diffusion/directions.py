"""Check that fitted fibres follow the bundles, and whether the gradient table is at fault."""

from itertools import permutations

import numpy as np

from dmri_dcnn.diffusion.bundles import STATIONS, interpolation
from dmri_dcnn.diffusion.gradients import voxel_to_world
from dmri_dcnn.diffusion.scalars import Array

UNCHANGED = "no change"

_AXES = "xyz"
_LEAST_GAIN_DEGREES = 5.0
_LEAST_GAIN_RATIO = 1.3
_AS_GOOD_DEGREES = 1.0


def _corrections() -> dict[str, Array]:
    """Return the 24 ways to reorder and negate a table's axes.

    Negating two is negating the third.
    """
    matrices: dict[str, Array] = {}
    for order in permutations(range(3)):
        moved = [_AXES[place] for place, axis in enumerate(order) if place != axis]
        reordering = {
            0: [],
            2: [f"swapping {' and '.join(moved)}"],
            3: [f"reordering to {', '.join(_AXES[axis] for axis in order)}"],
        }[len(moved)]
        for negated in (None, 0, 1, 2):
            steps = reordering + ([] if negated is None else [f"negating {_AXES[negated]}"])
            signs = np.where(np.arange(3) == negated, -1, 1)
            matrices[" and then ".join(steps) or UNCHANGED] = signs[:, None] * np.eye(3)[[*order]]
    return matrices


CORRECTIONS = _corrections()


def tangent_angles(
    moments: Array, rotation: Array, centre: Array, affine: Array
) -> dict[str, float] | None:
    """Return the mean angle in degrees between fibres and bundle, under each of `CORRECTIONS`.

    Parameters
    ----------
    moments : shape (nodes, 3, 3)
        Tensors, or second moments of ODFs, in the common frame; NaN at missing nodes.
    rotation
        From the scan's world axes to the common frame.
    centre : shape (STATIONS, 3)
        The bundle's centre line in world axes, running as the nodes do.
    affine
        The image's. Gradient tables go wrong along its axes, not the world's.
    """
    known = np.isfinite(moments).all((1, 2))
    sizes, axes = np.linalg.eigh(moments[known])
    # Where fibres cross, the principal direction says little.
    linearity = 1 - sizes[:, 1] / sizes[:, 2]
    if not linearity.sum() > 0:
        return None
    to_image = voxel_to_world(np.eye(3), affine, fsl=True).T
    fibres = axes[..., 2] @ rotation @ to_image
    tangents = (interpolation(STATIONS, len(moments)) @ np.gradient(centre, axis=0))[known]
    tangents = tangents @ to_image / (np.linalg.norm(tangents, axis=1, keepdims=True) + 1e-12)
    cosines = np.einsum("ni,kij,nj->kn", tangents, np.array([*CORRECTIONS.values()]), fibres)
    angles = np.degrees(np.arccos(np.minimum(np.abs(cosines), 1))) @ linearity / linearity.sum()
    return dict(zip(CORRECTIONS, angles.tolist(), strict=True))


def likely_corrections(angles: dict[str, float]) -> list[str]:
    """Return the corrections that fit clearly better than the table as it is, the best first.

    Bundles that lie in one plane cannot tell some corrections apart, so there may be several.
    Those that reorder axes are rarer faults, and are named only if negating one will not do.
    """
    best = min(angles.values())
    if angles[UNCHANGED] < max(best + _LEAST_GAIN_DEGREES, best * _LEAST_GAIN_RATIO):
        return []
    good = sorted(
        (name for name in angles if angles[name] <= best + _AS_GOOD_DEGREES), key=angles.__getitem__
    )
    return [name for name in good if name.startswith("negating")] or good

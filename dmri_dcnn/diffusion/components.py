"""Split deviations from a template into kinds of change that can be tested and named apart."""

import numpy as np

from dmri_dcnn.diffusion.scalars import Array


def fibre_frames(template: Array) -> Array:
    """Frames (nodes, 3, 3) whose first column is the principal direction.

    The other two turn as little as they can from node to node. Eigenvectors would jump about
    wherever the two small eigenvalues are close.
    """
    frames = np.linalg.eigh(template)[1][..., ::-1].copy()
    for node in range(1, len(frames)):
        previous, axis = frames[node - 1], frames[node, :, 0]
        axis = np.copysign(1, axis @ previous[:, 0]) * axis
        halfway = (axis + previous[:, 0]) / (1 + axis @ previous[:, 0])
        frames[node] = previous - np.outer(halfway, axis @ previous)
        frames[node, :, 0] = axis
    return frames


def tensor_components(template: Array, tangents: Array) -> dict[str, Array]:
    """Three pairs of coordinates, each of the shape (subjects, nodes, 2).

    ``diffusivity`` is the change in (log AD, log RD); ``direction`` the tilt of the principal
    axis; ``planarity`` the change in shape across it.
    """
    frames = fibre_frames(template)
    local = frames.swapaxes(-1, -2) @ tangents.reshape(*tangents.shape[:2], 3, 3) @ frames
    radial = (local[..., 1, 1] + local[..., 2, 2]) / 2
    diffusivity = np.stack([local[..., 0, 0], radial], axis=-1)
    direction = local[..., 0, 1:]
    planarity = np.stack([local[..., 1, 1] - radial, local[..., 1, 2]], axis=-1)
    return {
        "diffusivity": _without_tilt(diffusivity, direction),
        "direction": direction,
        "planarity": planarity,
    }


def _without_tilt(diffusivity: Array, direction: Array) -> Array:
    """Remove what follows from the squared tilt, by one slope for the whole bundle.

    Seen along the template's axis, a tilted tensor has less AD and more RD. Left in, that would
    turn a group with more variable directions into a group with other diffusivities.
    """
    tilt = np.square(direction).sum(-1)
    tilt -= tilt.mean(0)
    slope = np.tensordot(tilt, diffusivity, 2) / (np.square(tilt).sum() + 1e-12)
    return diffusivity - tilt[..., None] * slope


def tilt_degrees(template: Array, principal: Array) -> Array:
    """Principal axes (subjects, nodes, 3) as two angles from the template's."""
    local = np.einsum("snx,nxk->snk", principal, fibre_frames(template))
    local *= np.copysign(1, local[..., :1])
    angle = np.arccos(np.minimum(local[..., :1], 1))
    return np.degrees(local[..., 1:] / np.sinc(angle / np.pi))


def generalised_anisotropy(roots: Array) -> Array:
    """GFA (Tuch 2004) over all 724 directions, from unit half-vectors of square-root ODFs."""
    half = roots.shape[-1]
    squares = np.square(np.square(roots)).sum(-1, dtype=float)
    return np.sqrt(np.maximum(1 - 1 / (half * squares), 0) * 2 * half / (2 * half - 1))


def leading_components(tangents: Array, count: int) -> Array:
    """Tangents (subjects, nodes, coordinates) along the bundle's leading principal axes."""
    flat = tangents.swapaxes(0, 1).reshape(-1, tangents.shape[-1])
    axes = np.linalg.eigh((flat.T @ flat).astype(float))[1][:, : -count - 1 : -1]
    return (tangents @ axes.astype(tangents.dtype)).astype(float)

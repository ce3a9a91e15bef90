"""Split deviations from a template into kinds of change that can be tested and named apart."""

import numpy as np

from dmri_dcnn.diffusion.scalars import Array, anisotropy, compose, diffusivities


def fibre_frames(template: Array) -> Array:
    """Return frames (nodes, 3, 3) whose first column is the principal direction.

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


def tensor_components(template: Array, tangents: Array) -> dict[str, list[Array]]:
    """Split tangents into three kinds of change, each in one or two views (subjects, nodes, 2).

    ``diffusivity`` is the change in (log AD, log RD); ``direction`` the tilt of the principal
    axis; ``planarity`` the change in shape across it.

    The first view is along the template's axes, the second along each subject's own. A group
    that is merely more variable shifts the mean of one of them: scattered axes blur the first,
    and scattered components push the eigenvalues of the second apart. A real change is in both.
    """
    frames = fibre_frames(template)
    local = frames.mT @ tangents.reshape(*tangents.shape[:2], 3, 3) @ frames
    radial = (local[..., 1, 1] + local[..., 2, 2]) / 2
    planarity = _planarity(local)
    values, vectors = np.linalg.eigh(template)
    typical = _planarity(frames.mT @ compose(np.log(values), vectors) @ frames)
    return {
        "diffusivity": [np.stack([local[..., 0, 0], radial], axis=-1)],
        "direction": [local[..., 0, 1:]],
        "planarity": [planarity, _unrolled(planarity, typical)],
    }


def measures_along(template: Array, changes: Array) -> dict[str, Array]:
    """Return FA, MD, AD and RD along the template's axes, from changes in (log AD, log RD)."""
    typical = np.linalg.eigvalsh(template)
    eigenvalues = typical * np.exp(changes[..., [1, 1, 0]])
    return {"fa": anisotropy(eigenvalues[..., None] * np.eye(3))} | diffusivities(eigenvalues)


def _planarity(local: Array) -> Array:
    return np.stack([(local[..., 1, 1] - local[..., 2, 2]) / 2, local[..., 1, 2]], axis=-1)


def _unrolled(deviations: Array, typical: Array) -> Array:
    """Restore the planarity that a roll about the principal axis hides.

    This fades out where the template is too round to have an axis to roll away from.
    """
    size = np.linalg.norm(typical, axis=-1, keepdims=True)
    axis, whole = typical / (size + 1e-12), typical + deviations
    hidden = np.linalg.norm(whole, axis=-1, keepdims=True) - (whole * axis).sum(-1, keepdims=True)
    scatter = np.square(deviations).sum(-1, keepdims=True).mean(0)
    return deviations + np.minimum(size**2 / (scatter + 1e-12), 1) * hidden * axis


def tilt_degrees(template: Array, principal: Array) -> Array:
    """Return principal axes (subjects, nodes, 3) as two angles from the template's."""
    local = np.einsum("snx,nxk->snk", principal, fibre_frames(template))
    local *= np.copysign(1, local[..., :1])
    angle = np.arccos(np.minimum(local[..., :1], 1))
    return np.degrees(local[..., 1:] / np.sinc(angle / np.pi))


def generalised_anisotropy(roots: Array) -> Array:
    """Return the GFA (Tuch 2004) over all 724 directions.

    ``roots`` holds the unit half-vectors of square-root ODFs.
    """
    half = roots.shape[-1]
    squares = np.square(np.square(roots)).sum(-1, dtype=float)
    return np.sqrt(np.maximum(1 - 1 / (half * squares), 0) * 2 * half / (2 * half - 1))


def leading_components(tangents: Array, count: int) -> Array:
    """Project tangents (subjects, nodes, coordinates) on the bundle's leading principal axes."""
    flat = tangents.swapaxes(0, 1).reshape(-1, tangents.shape[-1])
    axes = np.linalg.eigh((flat.T @ flat).astype(float))[1][:, : -count - 1 : -1]
    return (tangents @ axes.astype(tangents.dtype)).astype(float)

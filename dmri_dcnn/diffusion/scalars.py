"""Tensor layouts, and the scalar measures of a tensor."""

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.floating]

ROWS, COLUMNS = np.tril_indices(3)
"""The NIfTI order of the six components: xx xy yy xz yz zz."""


def to_matrices(components: Array) -> Array:
    """Convert components (..., 6) in NIfTI order to matrices (..., 3, 3)."""
    return components[..., [[0, 1, 3], [1, 2, 4], [3, 4, 5]]]


def to_components(matrices: Array) -> Array:
    """Convert matrices (..., 3, 3) to components (..., 6) in NIfTI order."""
    return matrices[..., ROWS, COLUMNS]


def compose(eigenvalues: Array, eigenvectors: Array) -> Array:
    """Return symmetric matrices from their eigenvalues, and eigenvectors in columns."""
    return (eigenvectors * eigenvalues[..., None, :]) @ eigenvectors.swapaxes(-1, -2)


def principal_axes(components: Array) -> tuple[Array, Array]:
    """Return the ascending eigenvalues and the principal unit vector of components (voxels, 6).

    The roots of the cubic are taken in closed form, several times faster than by LAPACK.
    """
    xx, xy, yy, xz, yz, zz = np.ascontiguousarray(components.T, dtype=float)
    mean = (xx + yy + zz) / 3
    xx, yy, zz = xx - mean, yy - mean, zz - mean
    radius = np.sqrt((xx**2 + yy**2 + zz**2 + 2 * (xy**2 + xz**2 + yz**2)) / 6)
    determinant = xx * (yy * zz - yz**2) - xy * (xy * zz - xz * yz) + xz * (xy * yz - xz * yy)
    angle = np.arccos(np.clip(determinant / (2 * radius**3 + 1e-300), -1, 1)) / 3
    smallest, largest = 2 * radius * np.cos([angle + 2 * np.pi / 3, angle])
    eigenvalues = (mean + np.array([smallest, -smallest - largest, largest])).T

    # Every column of the adjugate of D - largest lies along the axis; take the longest.
    xx, yy, zz = xx - largest, yy - largest, zz - largest
    minors = [yy * zz - yz**2, xz * yz - xy * zz, xx * zz - xz**2]
    minors += [xy * yz - xz * yy, xy * xz - xx * yz, xx * yy - xy**2]
    longest = np.argmax([minors[0], minors[2], minors[5]], axis=0)
    axes = to_matrices(np.array(minors).T)[np.arange(len(mean)), longest]
    lengths = np.sqrt(np.square(axes).sum(1))
    tied = lengths <= 1e-4 * radius**2 + 1e-12 * mean**2
    axes[tied], lengths[tied] = np.linalg.eigh(to_matrices(components[tied]))[1][..., 2], 1
    return eigenvalues, axes / lengths[:, None]


def anisotropy(matrices: Array) -> Array:
    """Return FA, from the size of the traceless part; 0 for a zero tensor."""
    total = np.square(matrices).sum((-2, -1))
    isotropic = np.square(np.trace(matrices, axis1=-2, axis2=-1)) / 3
    return np.sqrt(1.5 * np.maximum(total - isotropic, 0) / np.where(total > 0, total, 1))


def diffusivities(eigenvalues: Array) -> dict[str, Array]:
    """Return MD, AD and RD from eigenvalues in ascending order."""
    return {
        "md": eigenvalues.mean(-1),
        "ad": eigenvalues[..., 2],
        "rd": eigenvalues[..., :2].mean(-1),
    }

"""Tensor layouts, and the scalar measures of a tensor."""

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.floating]

ROWS, COLUMNS = np.tril_indices(3)
"""The NIfTI order of the six components: xx xy yy xz yz zz."""


def to_matrices(components: Array) -> Array:
    """(..., 6) in NIfTI order to (..., 3, 3)."""
    return components[..., [[0, 1, 3], [1, 2, 4], [3, 4, 5]]]


def to_components(matrices: Array) -> Array:
    """(..., 3, 3) to (..., 6) in NIfTI order."""
    return matrices[..., ROWS, COLUMNS]


def compose(eigenvalues: Array, eigenvectors: Array) -> Array:
    """Symmetric matrices from their eigenvalues, and eigenvectors in columns."""
    return (eigenvectors * eigenvalues[..., None, :]) @ eigenvectors.swapaxes(-1, -2)


def anisotropy(matrices: Array) -> Array:
    """FA, from the size of the traceless part; 0 for a zero tensor."""
    total = np.square(matrices).sum((-2, -1))
    isotropic = np.square(np.trace(matrices, axis1=-2, axis2=-1)) / 3
    return np.sqrt(1.5 * np.maximum(total - isotropic, 0) / np.where(total > 0, total, 1))


def diffusivities(eigenvalues: Array) -> dict[str, Array]:
    """MD, AD and RD from eigenvalues in ascending order."""
    return {
        "md": eigenvalues.mean(-1),
        "ad": eigenvalues[..., 2],
        "rd": eigenvalues[..., :2].mean(-1),
    }

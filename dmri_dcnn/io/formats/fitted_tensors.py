"""Tensors that another program has fitted."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dmri_dcnn.conventions import TENSOR_FORMATS
from dmri_dcnn.diffusion.gradients import to_world
from dmri_dcnn.diffusion.scalars import Array, anisotropy, to_components, to_matrices
from dmri_dcnn.diffusion.tensors import EIGENVALUE_FLOOR
from dmri_dcnn.diffusion.units import unit_factor
from dmri_dcnn.errors import InputError
from dmri_dcnn.io.formats.images import Grid, grid_of, open_image, read_mask, read_voxels

_NIFTI_ORDER = TENSOR_FORMATS["dmri-dcnn"][0]


@dataclass(frozen=True)
class TensorFile:
    """An image of fitted tensors, and the program that wrote it.

    ``convention`` is that of the bvecs that FSL or DIPY was given, if the user has named it.
    """

    tensor: Path
    format: str
    mask: Path | None = None
    convention: str | None = None

    @property
    def paths(self) -> dict[str, Path]:
        return {"tensor": self.tensor} | ({"mask": self.mask} if self.mask else {})

    @property
    def axes(self) -> str:
        usual = TENSOR_FORMATS[self.format][1]
        return (self.convention or usual) if usual == "fsl" else usual

    @property
    def options(self) -> dict[str, str]:
        """Return what a result depends on, besides the content of `paths`."""
        return {"tensor_format": self.format, "tensor_axes": self.axes}


def _matrices(stored: Array, order: str) -> Array:
    return to_matrices(stored[:, [order.split().index(name) for name in _NIFTI_ORDER.split()]])


def _is_tissue(tensors: Array) -> NDArray[np.bool_]:
    """Return which tensors are positive definite and anisotropic.

    DIPY writes an isotropic floor into empty voxels.
    """
    minors = np.array([np.linalg.det(tensors[:, :size, :size]) for size in (1, 2, 3)])
    return np.asarray((minors > 0).all(0) & (anisotropy(tensors) > 1e-3))


def read_tensors(file: TensorFile, dwi: Path | None = None) -> tuple[Array, NDArray[np.intp], Grid]:
    """Read components (voxels, 6) in NIfTI order, world axes and mm²/s; their voxels; the grid.

    Empty voxels are zero. Eigenvalues are as they were fitted, so some may be negative.
    """
    image = open_image(file.tensor)
    if image.shape[3:] not in ((6,), (1, 6)):
        raise InputError(
            f"{file.tensor} has shape {image.shape}. Give a tensor image, which has six volumes."
        )
    grid = grid_of(image)
    if dwi and not grid.matches(grid_of(open_image(dwi))):
        raise InputError(
            f"{file.tensor} is not stored on the grid of {dwi}. Give only one of them."
        )
    voxels = read_mask(file.mask, grid)
    stored = read_voxels(file.tensor, voxels).T.astype(float)
    filled = np.isfinite(stored).all(1) & stored.any(1)
    if file.mask is None:
        stored, voxels = stored[filled], voxels[filled]
    else:
        stored[~filled] = 0

    # In a wrong order, off-diagonal entries land on the diagonal, and few tensors stay positive.
    order = TENSOR_FORMATS[file.format][0]
    tissue = {axes: _is_tissue(_matrices(stored, axes)) for axes, _ in TENSOR_FORMATS.values()}
    best = max(tissue, key=lambda axes: tissue[axes].sum())
    if 2 * tissue[order].sum() < tissue[best].sum():
        writers = " or ".join(name for name, (axes, _) in TENSOR_FORMATS.items() if axes == best)
        raise InputError(
            f"{file.tensor}: {tissue[order].sum()} tensors are positive definite in the order of "
            f"'{file.format}' ({order}), but {tissue[best].sum()} in the order {best}. Set the "
            f"tensor format to {writers}, whichever wrote the file."
        )
    if not tissue[order].any():
        raise InputError(f"{file.tensor} holds no positive definite tensor. Fit it again.")

    tensors = _matrices(stored, order)
    tensors *= unit_factor(np.median(np.trace(tensors[tissue[order]], axis1=1, axis2=2)) / 3)
    tensors[np.abs(tensors).max((1, 2)) < EIGENVALUE_FLOOR] = 0
    rotation = to_world(file.axes, grid.affine)
    return to_components(rotation @ tensors @ rotation.T), voxels, grid

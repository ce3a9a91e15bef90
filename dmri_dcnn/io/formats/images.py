"""NIfTI images."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from isal import igzip, isal_zlib
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError
from numpy.typing import NDArray

from dmri_dcnn import limits
from dmri_dcnn.diffusion.scalars import Array
from dmri_dcnn.errors import InputError

_DAMAGE: tuple[Any, ...] = (
    OSError,
    EOFError,
    ValueError,
    ImageFileError,
    HeaderDataError,
    isal_zlib.error,
)


@dataclass(frozen=True)
class Grid:
    """A voxel grid. Voxels are numbered flat, with the first axis fastest."""

    shape: tuple[int, ...]
    affine: Array

    @property
    def voxel_mm(self) -> float:
        """Return the edge of a cube of one voxel's volume."""
        return float(np.cbrt(abs(np.linalg.det(self.affine))))

    def matches(self, other: "Grid") -> bool:
        return self.shape == other.shape and np.allclose(self.affine, other.affine, atol=0.05)


def _damaged(path: Path, error: Exception) -> InputError:
    cause = str(error).splitlines()[0] if str(error) else type(error).__name__
    return InputError(f"{path} is truncated or is no NIfTI image ({cause}). Copy it again.")


def open_image(path: Path) -> nib.Nifti1Image:
    """Open and check an image, reading only its header."""
    if not path.is_file():
        raise InputError(f"{path} does not exist. Restore the file.")
    if path.name.endswith((".mif", ".mif.gz", ".mih")):
        raise InputError(f"{path} is in MRtrix's own format. Convert it to .nii.gz with mrconvert.")
    try:
        image = nib.load(path)
    except _DAMAGE as error:
        raise _damaged(path, error) from error
    if not isinstance(image, nib.Nifti1Image) or len(image.shape) < 3 or min(image.shape) < 1:
        raise InputError(f"{path} is no NIfTI volume. Convert it to .nii or .nii.gz.")
    if not np.isfinite(image.affine).all() or abs(np.linalg.det(image.affine)) < 1e-12:
        raise InputError(f"{path} has no usable orientation in its header. Convert it again.")
    if image.get_data_dtype().kind not in "iuf":
        raise InputError(f"{path} holds complex numbers or colours. Give the magnitude image.")
    limits.VOXELS.check(math.prod(image.shape[:3]), path)
    limits.VOLUMES.check(math.prod(image.shape[3:]), path)
    limits.IMAGE_BYTES.check(math.prod(image.shape) * image.get_data_dtype().itemsize, path)
    return image


def grid_of(image: nib.Nifti1Image) -> Grid:
    return Grid(image.shape[:3], image.affine)


def _stored_volumes(path: Path, stored: Any) -> Iterator[NDArray]:
    """Yield each flat, unscaled volume of an image's ``dataobj``, in one reused buffer."""
    volume = np.empty(math.prod(stored.shape[:3]), stored.dtype)
    try:
        with igzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            file.seek(stored.offset)
            for _ in range(math.prod(stored.shape[3:])):
                if file.readinto(volume.view(np.uint8).data) < volume.nbytes:
                    raise EOFError("it holds fewer voxels than its header says")
                yield volume
            while file.read(2**20):  # The checksum comes last.
                pass
    except _DAMAGE as error:
        raise _damaged(path, error) from error


def read_voxels(
    path: Path, voxels: NDArray[np.intp] | slice, volumes: NDArray[np.intp] | None = None
) -> Array:
    """Read values (volumes, voxels) at flat voxel numbers; by default, of every volume.

    The rest of the image is verified, but is never in memory at once.
    """
    stored: Any = open_image(path).dataobj
    volumes = np.arange(math.prod(stored.shape[3:])) if volumes is None else volumes
    for number, volume in enumerate(_stored_volumes(path, stored)):
        chosen = volume[voxels]
        if number == 0:
            values = np.empty((len(volumes), len(chosen)), np.float32)
        values[volumes == number] = chosen
    unscaled = (stored.slope, stored.inter) == (1, 0)
    return values if unscaled else values * stored.slope + stored.inter


def read_mask(path: Path | None, grid: Grid) -> NDArray[np.intp]:
    """Read the flat numbers of a mask's voxels, whichever way its axes are stored.

    Without a mask, every voxel is returned.
    """
    if path is None:
        return np.arange(np.prod(grid.shape))
    image = open_image(path)
    inside = (read_voxels(path, slice(None)) > 0).view(np.uint8).T.reshape(image.shape, order="F")
    image = nib.squeeze_image(nib.Nifti1Image(inside, image.affine))
    orientations = (nib.io_orientation(affine) for affine in (image.affine, grid.affine))
    image = image.as_reoriented(nib.orientations.ornt_transform(*orientations))
    if not grid.matches(Grid(image.shape, image.affine)):
        raise InputError(
            f"The mask {path} (shape {image.shape}) does not lie on the grid of the scan "
            f"(shape {grid.shape}). Resample it to the scan."
        )
    voxels = np.flatnonzero(np.asanyarray(image.dataobj).ravel(order="F") > 0)
    if not len(voxels):
        raise InputError(f"The mask {path} is empty. Make it again.")
    return voxels


def write_image(path: Path, data: NDArray, affine: Array, *, tensor: bool = False) -> None:
    """Write a .nii.gz whose bytes depend on its content alone."""
    image = nib.Nifti1Image(data, affine)
    image.header.set_xyzt_units("mm")
    if tensor:
        image.header.set_intent("symmetric matrix", (3,))
    path.write_bytes(igzip.compress(image.to_bytes(), 1, mtime=0))


def write_voxels(
    path: Path, values: Array, voxels: NDArray[np.intp], grid: Grid, *, tensor: bool = False
) -> None:
    """Write values (voxels, ...) into an image that is 0 elsewhere."""
    flat = np.zeros((np.prod(grid.shape), *values.shape[1:]), dtype=np.float32, order="F")
    flat[voxels] = values
    shape = (*grid.shape, 1, 6) if tensor else (*grid.shape, *values.shape[1:])
    write_image(path, flat.reshape(shape, order="F"), grid.affine, tensor=tensor)

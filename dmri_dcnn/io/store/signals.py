"""Resampled scans on disk, and the volumes that go with them."""

import zipfile
from collections.abc import Iterable
from pathlib import Path

import nibabel as nib
import numpy as np
from isal import igzip
from numpy.typing import NDArray

from dmri_dcnn.diffusion.scalars import Array
from dmri_dcnn.diffusion.volumes import MaskedSignal, Volume
from dmri_dcnn.errors import InputError
from dmri_dcnn.io.formats.images import grid_of, open_image, read_voxels
from dmri_dcnn.io.store.sidecars import (
    FORMAT_VERSION,
    Fingerprint,
    require_known_format,
    require_unchanged,
)

STORED_TYPE = np.float16


def write_signal(path: Path, signal: MaskedSignal, amplitudes: MaskedSignal) -> None:
    """Write only the brain, at half precision and not compressed, as it is read in every epoch."""
    np.savez(
        path,
        format_version=FORMAT_VERSION,
        mask=signal.mask,
        coefficients=signal.coefficients.astype(STORED_TYPE),
        amplitudes=amplitudes.coefficients.astype(STORED_TYPE),
    )


def read_signal(stored: Fingerprint, part: str = "coefficients") -> MaskedSignal:
    """Read the ``coefficients`` or the far smaller ``amplitudes``, unless the file has changed."""
    path = Path(stored["path"])
    try:
        with path.open("rb") as stream, np.load(stream) as file:
            require_known_format(int(file["format_version"]), path)
            return MaskedSignal(file[part], file["mask"])
    except (OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is missing or damaged. Delete it, and run again.") from error
    finally:
        require_unchanged(stored)


def read_volume(path: Path) -> Volume:
    """Read one volume, with 0 for values that are negative or not finite."""
    image = open_image(path)
    if np.prod(image.shape[3:]) > 1:
        raise InputError(f"{path} has shape {image.shape}. Give a single 3-D volume.")
    grid = grid_of(image)
    values = read_voxels(path, slice(None)).reshape(grid.shape, order="F")
    values = np.nan_to_num(values, posinf=0).clip(0).astype(np.float32, order="C")
    if not values.any():
        raise InputError(f"{path} holds no positive value. Give an image of a brain.")
    return Volume(values, grid.affine)


def write_series(
    path: Path, volumes: Iterable[NDArray], shape: tuple[int, ...], affine: Array
) -> None:
    """Write a 4-D .nii or .nii.gz a volume at a time, so that it need not fit in memory."""
    header = nib.Nifti1Image(np.broadcast_to(np.float32(0), shape), affine).header
    header.set_xyzt_units("mm")
    compressed = path.suffix == ".gz"
    with igzip.IGzipFile(path, "wb", 1, mtime=0) if compressed else path.open("wb") as file:
        header.write_to(file)
        for volume in volumes:
            file.write(volume.astype(np.float32).tobytes(order="F"))

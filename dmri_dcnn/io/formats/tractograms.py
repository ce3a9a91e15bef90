"""Read .trk, .tck and .trx files, and TRACULA's best path, into world millimetres."""

import errno
import shutil
import struct
import tempfile
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

import nibabel as nib
import numpy as np
from isal import igzip, isal_zlib
from nibabel.affines import apply_affine, voxel_sizes
from nibabel.openers import Opener
from nibabel.orientations import axcodes2ornt, inv_ornt_aff, io_orientation, ornt_transform
from nibabel.streamlines.tractogram_file import DataError, HeaderError
from nibabel.streamlines.trk import get_affine_trackvis_to_rasmm
from numpy.typing import NDArray

from dmri_dcnn import limits
from dmri_dcnn.diffusion.scalars import Array
from dmri_dcnn.errors import InputError, UnusableBundleError
from dmri_dcnn.io.formats.images import Grid
from dmri_dcnn.io.formats.text import read_text, unzipped_size

BEST_PATH = "path.map.txt"

Streamlines = tuple[Array, NDArray[np.intp]]

_DAMAGE: tuple[Any, ...] = (
    *(OSError, EOFError, ValueError, TypeError, LookupError),
    *(struct.error, zlib.error, isal_zlib.error, zipfile.BadZipFile, DataError, HeaderError),
)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    if not path.is_file():
        raise UnusableBundleError(f"{path} does not exist, or is a broken link")
    try:
        yield
    except MemoryError as error:
        raise InputError(
            f"Memory ran out on reading {path}. Use fewer --jobs; or, if the file is damaged, "
            f"list it under exclude_bundles."
        ) from error
    except _DAMAGE as error:
        # A disk or network error may be temporary, so the bundle is not recorded as unusable.
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL, errno.EACCES):
            raise OSError(error.errno, error.strerror, error.filename or str(path)) from error
        raise UnusableBundleError(f"{path} is truncated or damaged ({error})") from error


def _check(limit: limits.Limit, count: int, source: object) -> None:
    try:
        limit.check(count, source)
    except InputError as error:
        raise UnusableBundleError(str(error).removesuffix(".")) from error


def _check_size(path: Path) -> None:
    limit = limits.TRACTOGRAM_BYTES
    _check(limit, path.stat().st_size, path)
    if path.suffix.lower() == ".trx":
        _check(limit, unzipped_size(path), path)
    elif path.suffix.lower() == ".gz":
        with igzip.open(path) as file:
            _check(limit, file.seek(limit.most + 1), f"{path}, as far as it was unpacked,")


def _flat(path: Path, lines: nib.streamlines.ArraySequence) -> Streamlines:
    _check(limits.STREAMLINES, len(lines), path)
    parts = [line for line in lines if len(line)]
    points = np.concatenate(parts) if parts else np.empty((0, 3))
    return points, np.array([*map(len, parts)], dtype=np.intp)


def trx_groups(path: Path) -> list[str]:
    """Return the names of the bundles that one .trx holds; none if it is a single bundle."""
    with _reading(path), zipfile.ZipFile(path) as archive:
        members = map(PurePosixPath, archive.namelist())
        return sorted(member.stem for member in members if member.parent.name == "groups")


def _read_trx(path: Path, name: str | None) -> Streamlines:
    from trx import trx_file_memmap  # It imports DIPY, which is slow.

    # trx-python opens its file for writing, which shared or archived data do not allow.
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copyfile(path, Path(folder) / "copy.trx")
        with closing(trx_file_memmap.load(str(copy))) as trx:
            if name in trx.groups:
                return _flat(path, trx.streamlines[np.array(trx.groups[name], dtype=np.intp)])
            return _flat(path, trx.streamlines)


def _placed_by_image(path: Path, stored: Array, header: dict[str, Any], grid: Grid) -> Array:
    """Place an old .trk on the scan's grid, since it gives only the order of its axes."""
    order = axcodes2ornt(header["voxel_order"].decode().upper())
    turn = ornt_transform(io_orientation(grid.affine), order)
    affine = grid.affine @ inv_ornt_aff(turn, grid.shape)
    shape = np.array(grid.shape)[np.argsort(turn[:, 0])]
    if (shape != header["dimensions"]).any() or not np.allclose(
        voxel_sizes(affine), header["voxel_sizes"], atol=0.01
    ):
        raise UnusableBundleError(
            f"{path} does not say where in space it lies, and its grid "
            f"{tuple(header['dimensions'].tolist())} is not the scan's; convert it to .tck with "
            f"the image that it was tracked on"
        )
    return apply_affine(affine, stored / header["voxel_sizes"] - 0.5)


def _is_tractseg_legacy(header: dict[str, Any], grid: Grid) -> bool:
    """Return whether a header is TractSeg's trk_legacy, which lacks the half-voxel shift.

    Its affine has no signs and no offset.
    """
    stripped = np.abs(grid.affine)
    stripped[:3, 3] = 0
    return (
        tuple(header["dimensions"]) == tuple(grid.shape)
        and np.allclose(header["voxel_to_rasmm"], stripped, atol=1e-3)
        and not np.allclose(grid.affine, stripped, atol=1e-3)
    )


def _stored_trk(path: Path, header: dict[str, Any]) -> Streamlines:
    """Read the points as the file has them; nibabel's loop over streamlines is far slower.

    Each record is a number of points, those points with their scalars, and its properties.
    """
    with Opener(str(path)) as file:
        body = file.read()[nib.streamlines.TrkFile.HEADER_SIZE :]
    words = np.frombuffer(body, f"{header['endianness']}i4", len(body) // 4)
    words = words.astype(np.int32, copy=False)
    width = 3 + int(header["nb_scalars_per_point"])
    properties = int(header["nb_properties_per_streamline"])
    promised, native = int(header["nb_streamlines"]), words.data
    starts, at = [], 0
    for _ in range(promised or limits.STREAMLINES.most + 1):
        if at >= len(native) or min(native[at], properties, width - 3) < 0:
            break
        starts.append(at)
        at += 1 + native[at] * width + properties
    _check(limits.STREAMLINES, len(starts), f"{path}, as far as it was read,")
    if at > len(words) or len(starts) < promised or (not promised and 4 * at < len(body)):
        raise EOFError(f"it breaks off at streamline {len(starts)} of {promised or 'unknown'}")
    is_point, counts = np.ones(at, dtype=bool), words[starts].astype(np.intp)
    is_point[np.add.outer(np.array(starts, dtype=np.intp), np.arange(-properties, 1))] = False
    return words[:at][is_point].view(np.float32).reshape(-1, width)[:, :3], counts[counts > 0]


def _read_trk_or_tck(path: Path, grid: Grid | None) -> Streamlines:
    # nibabel only warns of what a header lacks, and goes on with a guess.
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        file = nib.streamlines.load(path, lazy_load=True)
        header = file.header
        _check(limits.STREAMLINES, int(header.get("nb_streamlines") or 0), path)
        if not isinstance(file, nib.streamlines.TrkFile):
            return _flat(path, nib.streamlines.load(path).streamlines)
    guesses = " ".join(str(warning.message) for warning in caught)
    stored, counts = _stored_trk(path, header)
    unplaced = "vox_to_ras" in guesses
    if unplaced and (grid is None or "Voxel order" in guesses):
        raise UnusableBundleError(
            f"{path} does not say where in space it lies; convert it to .tck with the image that "
            f"it was tracked on"
        )
    if grid and unplaced:
        return _placed_by_image(path, stored, header, grid), counts
    to_world = get_affine_trackvis_to_rasmm(header)
    points = (to_world[:3, :3] @ stored.T + to_world[:3, 3:]).T
    if grid and _is_tractseg_legacy(header, grid):
        points = points + header["voxel_to_rasmm"][:3, :3].sum(1) / 2
    return points, counts


def read_best_path(path: Path) -> Array:
    """Read voxel indices (points, 3) in the scan.

    A longitudinal run adds three columns of the base.
    """
    with _reading(path), warnings.catch_warnings(action="ignore"):
        try:
            return np.loadtxt(read_text(path).splitlines(), usecols=(0, 1, 2), ndmin=2)
        except InputError as error:
            # `_reading` decides whether the file or the machine is at fault.
            raise error.__cause__ or ValueError(error) from None


def read_streamlines(path: Path, grid: Grid | None = None, name: str | None = None) -> Streamlines:
    """Read all points in world mm, one streamline after another, and each streamline's size.

    The scan's ``grid`` places files that do not place themselves; ``name`` picks a .trx's group.
    """
    with _reading(path):
        _check_size(path)
        if path.name == BEST_PATH and grid:
            indices = read_best_path(path)
            return apply_affine(grid.affine, indices), np.array([len(indices)])
        if path.suffix.lower() == ".trx":
            return _read_trx(path, name)
        return _read_trk_or_tck(path, grid)

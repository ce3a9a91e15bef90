"""Streamline files, and the traces made from them."""

import struct
import warnings
from collections.abc import Mapping
from pathlib import Path

import nibabel as nib
import numpy as np
from nibabel.streamlines.tractogram_file import DataError, HeaderError, HeaderWarning
from numpy.typing import NDArray
from scipy import sparse

from dmri_dcnn.diffusion.bundles import STATIONS, Trace
from dmri_dcnn.diffusion.scalars import Array
from dmri_dcnn.errors import UnusableBundleError
from dmri_dcnn.io.images import Grid

_DAMAGE = (OSError, ValueError, TypeError, struct.error, DataError, HeaderError)


def read_streamlines(path: Path) -> tuple[Array, NDArray[np.intp]]:
    """All points in world mm, one streamline after another, and each streamline's size."""
    try:
        with warnings.catch_warnings():
            # nibabel would go on with a guess, and put the bundle in the wrong place.
            warnings.filterwarnings("error", ".*vox_to_ras", HeaderWarning)
            promised = nib.streamlines.load(path, lazy_load=True).header.get("nb_streamlines")
            lines = nib.streamlines.load(path).streamlines
    except HeaderWarning as error:
        raise UnusableBundleError(f"{path} does not say where in space it lies") from error
    except _DAMAGE as error:
        raise UnusableBundleError(f"{path} is truncated or damaged ({error})") from error
    if len(lines) < (promised or 0):
        raise UnusableBundleError(f"{path} is truncated: {len(lines)} of {promised} streamlines")
    return lines.get_data(), np.array([len(line) for line in lines], dtype=np.intp)


def write_trk(path: Path, paths: list[NDArray[np.intp]], grid: Grid) -> None:
    """Write paths of voxel indices as TRACULA does."""
    header = {
        "voxel_to_rasmm": grid.affine,
        "dimensions": grid.shape,
        "voxel_sizes": nib.affines.voxel_sizes(grid.affine),
        "voxel_order": "".join(nib.aff2axcodes(grid.affine)),
    }
    lines = [indices.astype(np.float32) for indices in paths]
    tractogram = nib.streamlines.Tractogram(lines, affine_to_rasmm=grid.affine)
    nib.streamlines.save(tractogram.to_world(), path, header=header)


def write_traces(path: Path, traces: Mapping[str, Trace]) -> None:
    arrays: dict[str, NDArray] = {"names": np.array(list(traces), dtype=str)}
    arrays["centres"] = np.array([trace.centre for trace in traces.values()])
    for index, trace in enumerate(traces.values()):
        weights = trace.weights
        arrays[f"voxels{index}"] = trace.voxels.astype(np.int32)
        arrays[f"values{index}"] = weights.data.astype(np.float32)
        arrays[f"layout{index}"] = np.concatenate([weights.indptr, weights.indices], dtype=np.int32)
    arrays["counts"] = np.array([(trace.streamlines, trace.distinct) for trace in traces.values()])
    np.savez(path, allow_pickle=False, **arrays)


def read_centres(path: Path) -> dict[str, Array]:
    with np.load(path) as stored:
        return dict(zip(stored["names"].tolist(), stored["centres"], strict=True))


def read_traces(path: Path) -> dict[str, Trace]:
    traces = {}
    with np.load(path) as stored:
        for index, (name, centre) in enumerate(read_centres(path).items()):
            voxels = stored[f"voxels{index}"]
            starts, columns = np.split(stored[f"layout{index}"], [STATIONS + 1])
            parts = stored[f"values{index}"], columns, starts
            weights = sparse.csr_array(parts, shape=(STATIONS, len(voxels)))
            traces[name] = Trace(centre, voxels, weights, *stored["counts"][index].tolist())
    return traces

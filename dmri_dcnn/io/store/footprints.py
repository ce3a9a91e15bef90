"""The footprints made from streamlines, and the .trk files of simulated subjects."""

import json
from collections.abc import Mapping
from pathlib import Path

import nibabel as nib
import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from dmri_dcnn.diffusion.bundles import STATIONS, Footprint
from dmri_dcnn.diffusion.scalars import Array
from dmri_dcnn.io.formats.arrays import open_arrays, write_arrays
from dmri_dcnn.io.formats.images import Grid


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


def write_footprints(path: Path, footprints: Mapping[str, Footprint]) -> None:
    arrays: dict[str, NDArray] = {
        "names": np.frombuffer(json.dumps([*footprints]).encode(), np.uint8)
    }
    arrays["centres"] = np.array([footprint.centre for footprint in footprints.values()])
    for index, footprint in enumerate(footprints.values()):
        weights = footprint.weights
        arrays[f"voxels{index}"] = footprint.voxels.astype(np.int32)
        arrays[f"values{index}"] = weights.data.astype(np.float32)
        arrays[f"layout{index}"] = np.concatenate([weights.indptr, weights.indices], dtype=np.int32)
    arrays["counts"] = np.array(
        [(footprint.streamlines, footprint.distinct) for footprint in footprints.values()]
    )
    write_arrays(path, arrays)


def read_centres(path: Path) -> dict[str, Array]:
    with open_arrays(path) as stored:
        names = json.loads(stored.get_tensor("names").tobytes())
        return dict(zip(names, stored.get_tensor("centres"), strict=True))


def read_footprints(path: Path) -> dict[str, Footprint]:
    footprints = {}
    with open_arrays(path) as stored:
        read = stored.get_tensor
        for index, (name, centre) in enumerate(read_centres(path).items()):
            voxels = read(f"voxels{index}")
            starts, columns = np.split(read(f"layout{index}"), [STATIONS + 1])
            parts = read(f"values{index}"), columns, starts
            weights = sparse.csr_array(parts, shape=(STATIONS, len(voxels)))
            weights.check_format()  # SciPy's products would follow any index, unchecked.
            footprints[name] = Footprint(centre, voxels, weights, *read("counts")[index].tolist())
    return footprints

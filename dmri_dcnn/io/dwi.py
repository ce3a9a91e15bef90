"""A diffusion-weighted series with its gradient table."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dmri_dcnn.diffusion.gradients import Gradients, make_gradients, voxel_to_world
from dmri_dcnn.diffusion.scalars import Array
from dmri_dcnn.errors import InputError
from dmri_dcnn.io.images import Grid, grid_of, open_image
from dmri_dcnn.io.text import read_text


@dataclass(frozen=True)
class DwiFiles:
    """``bvec`` follows FSL's convention."""

    dwi: Path
    bval: Path
    bvec: Path
    mask: Path | None = None

    @property
    def paths(self) -> dict[str, Path]:
        return {role: path for role, path in vars(self).items() if isinstance(path, Path)}


def _read_numbers(path: Path) -> Array:
    """A table of numbers. A comma is a decimal mark if blanks or semicolons part the numbers."""
    rows = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        line = line.partition("#")[0].replace('"', "").strip().strip(",;")
        decimal_comma = "." not in line and re.search(r"[^,\s][\s;]+[^,\s]", line)
        cells = line.replace(",", "." if decimal_comma else " ").replace(";", " ").split()
        try:
            rows += [[float(cell) for cell in cells]] if cells else []
        except ValueError as error:
            raise InputError(f"{path}, line {number}: {error}. Keep only numbers.") from error
    if len({len(row) for row in rows}) != 1:
        raise InputError(f"{path} is empty, or its lines differ in length. Export it again.")
    return np.array(rows)


def read_gradients(
    files: DwiFiles, *, b0_threshold: float, scale_b: bool
) -> tuple[Gradients, Grid]:
    """The checked gradient table in world axes, and the image's grid. No voxels are read."""
    image = open_image(files.dwi)
    if len(image.shape) != 4:
        raise InputError(f"{files.dwi} has shape {image.shape}. Give the 4-D diffusion series.")
    bvals, vectors = _read_numbers(files.bval), _read_numbers(files.bvec)
    if 1 not in bvals.shape:
        raise InputError(f"{files.bval} must be one row or column. Are bval and bvec swapped?")
    if 3 not in vectors.shape:
        raise InputError(f"{files.bvec} must have three rows or three columns. Export it again.")
    vectors = vectors.T if len(vectors) == 3 else vectors
    if not image.shape[3] == bvals.size == len(vectors):
        raise InputError(
            f"The counts disagree: {files.dwi} has {image.shape[3]} volumes, {files.bval} has "
            f"{bvals.size} b-values and {files.bvec} has {len(vectors)} vectors. Use the tables "
            f"that belong to this image."
        )
    world = voxel_to_world(np.nan_to_num(vectors), image.affine, fsl=True)
    try:
        gradients = make_gradients(bvals.ravel(), world, b0_threshold=b0_threshold, scale_b=scale_b)
    except InputError as error:
        raise InputError(f"{files.bval}, {files.bvec.name}: {error}") from error
    return gradients, grid_of(image)

"""A diffusion-weighted series with its gradient table."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dmri_dcnn.diffusion.gradients import Gradients, make_gradients, to_world
from dmri_dcnn.diffusion.scalars import Array
from dmri_dcnn.errors import InputError, concerning
from dmri_dcnn.io.formats import numerals
from dmri_dcnn.io.formats.images import Grid, grid_of, open_image
from dmri_dcnn.io.formats.qsiprep import is_from_qsiprep
from dmri_dcnn.io.formats.text import read_text
from dmri_dcnn.settings import GradientSettings


@dataclass(frozen=True)
class DwiFiles:
    """The paths of a diffusion series, its gradient table and its mask.

    An MRtrix table of ``x y z b`` is given as both ``bval`` and ``bvec``.

    ``convention`` is the one that the user has named for the vectors, if any.
    """

    dwi: Path
    bval: Path
    bvec: Path
    mask: Path | None = None
    convention: str | None = None

    @property
    def paths(self) -> dict[str, Path]:
        return {role: path for role, path in vars(self).items() if isinstance(path, Path)}

    @property
    def has_mrtrix_table(self) -> bool:
        return self.bval == self.bvec or self.bvec.suffix == ".b"

    @property
    def axes(self) -> str:
        """Return the convention that the vectors are read in."""
        if self.has_mrtrix_table:
            return "world"
        return self.convention or ("voxel" if is_from_qsiprep(self.bvec) else "fsl")

    @property
    def options(self) -> dict[str, str]:
        """Return what a result depends on, besides the content of `paths`."""
        return {"bvec_convention": self.axes}


def _cells(path: Path) -> dict[int, list[str]]:
    """Return a file's cells by line number.

    Commas separate the numbers only where nothing else does.
    """
    lines = [
        re.sub(r"#.*|[\[\]]", "", line).strip().strip(",;") for line in read_text(path).splitlines()
    ]
    text = "\n".join(lines).replace('"', "")
    parted_otherwise = re.search(r"\d(?:[^\S\n]|;)+[-+\u2212\d]", text)
    one_column = text.strip().count("\n") > 3 and all(line.count(",") < 2 for line in lines)
    cell = (
        r'[^\s;"]+' if parted_otherwise or one_column else r'(?<=")[^",]+,\d[^",]*(?=")|[^\s;,"]+'
    )
    rows = (re.findall(cell, line) for line in lines)
    return {number: row for number, row in enumerate(rows, 1) if row}


def _read_numbers(path: Path, *, thousands: bool = False) -> Array:
    """Read a table of numbers.

    Pass ``thousands`` if they can be large enough for 1,000 to be ambiguous.
    """
    rows = _cells(path)
    cells = [(line, cell) for line, row in rows.items() for cell in row]
    marks = numerals.decimal_marks({cell for _, cell in cells})
    numbers, mark = [], max(marks) if thousands and marks else "."
    for line, cell in cells:
        if thousands and len(marks) != 1 and numerals.is_two_faced(cell):
            raise InputError(
                f"{path}, line {line}: '{cell}' may or may not be thousands. Write b-values in "
                f"s/mm², without separators, such as 1000."
            )
        pointed = cell if thousands else numerals.comma_as_point(cell)
        try:
            numbers.append(float(numerals.with_decimal_point(pointed, mark)))
        except ValueError as error:
            raise InputError(
                f"{path}, line {line}: '{cell}' is no number. Keep only numbers."
            ) from error
    if len({len(row) for row in rows.values()}) != 1:
        raise InputError(f"{path} is empty, or its lines differ in length. Export it again.")
    return np.reshape(numbers, (len(rows), -1))


def _read_table(files: DwiFiles) -> tuple[Array, Array]:
    """Read the b-values, and the vectors of the shape (volumes, 3)."""
    vectors = _read_numbers(files.bvec)
    if files.has_mrtrix_table:
        if vectors.shape[1] != 4:
            raise InputError(
                f"{files.bvec} must have four columns, x y z b, as MRtrix writes them. For FSL's "
                f"tables, give a bval and a bvec file."
            )
        return vectors[:, 3], vectors[:, :3]
    if 3 not in vectors.shape:
        hint = (
            "Are bval and bvec swapped?"
            if 1 in vectors.shape
            else "If it is an MRtrix table, give it as grad; otherwise export it again."
        )
        raise InputError(f"{files.bvec} must have three rows or three columns. {hint}")
    bvals = _read_numbers(files.bval, thousands=True)
    if 1 not in bvals.shape:
        raise InputError(f"{files.bval} must be one row or column. Export it again.")
    return bvals.ravel(), vectors.T if len(vectors) == 3 else vectors


def read_gradients(files: DwiFiles, settings: GradientSettings) -> tuple[Gradients, Grid]:
    """Read the checked gradient table in world axes, and the image's grid. No voxels are read."""
    image = open_image(files.dwi)
    if len(image.shape) < 4 or np.prod(image.shape[3:]) != image.shape[-1]:
        raise InputError(f"{files.dwi} has shape {image.shape}. Give the 4-D diffusion series.")
    bvals, vectors = _read_table(files)
    if not image.shape[-1] == len(bvals) == len(vectors):
        raise InputError(
            f"The counts disagree: {files.dwi} has {image.shape[-1]} volumes, {files.bval} has "
            f"{len(bvals)} b-values and {files.bvec} has {len(vectors)} vectors. Use the tables "
            f"that belong to this image."
        )
    # Converters write NaN for a vector that is absent, but never for a part of one.
    vectors = np.where(np.isnan(vectors).all(1, keepdims=True), 0, vectors)
    if (broken := ~np.isfinite(vectors).all(1)).any():
        raise InputError(
            f"{files.bvec}: the vector of volume {broken.argmax()} is not finite. Export it again."
        )
    world = vectors @ to_world(files.axes, image.affine).T
    threshold, scale_b = settings.b0_threshold, settings.scale_b
    with concerning(f"{files.bval}, {files.bvec.name}"):
        return make_gradients(bvals, world, b0_threshold=threshold, scale_b=scale_b), grid_of(image)

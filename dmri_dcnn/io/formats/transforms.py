"""Affine transforms as registration programs write them."""

import io
import re
from pathlib import Path

import numpy as np
from scipy.io import loadmat
from scipy.io.matlab import MatReadError

from dmri_dcnn.diffusion.scalars import Array
from dmri_dcnn.errors import InputError
from dmri_dcnn.io.formats.images import Grid
from dmri_dcnn.io.formats.text import NotTextError, read_bytes, read_text

_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
_ITK_AFFINE = r"(AffineTransform|MatrixOffsetTransformBase)_(double|float)_3_3"


def _matrix(text: str) -> Array:
    rows = np.loadtxt(text.replace(",", " ").splitlines() or ["0"], ndmin=2)
    if rows.shape not in ((3, 4), (4, 4)) or not np.allclose(rows[3:], [0, 0, 0, 1]):
        raise ValueError("it is no affine 4x4 matrix")
    return np.vstack([rows[:3], [0, 0, 0, 1]])


def _itk(path: Path) -> Array:
    """Parse an ITK transform, text or binary, into a matrix in RAS coordinates.

    ITK maps the fixed image's LPS coordinates to the moving image's, about a centre.
    """
    if (data := read_bytes(path)).startswith(b"#Insight"):
        fields = re.findall(r"^(\w+): *(.*?)\s*$", read_text(path), re.MULTILINE)
        kinds = [text for name, text in fields if name == "Transform"]
        numbers = [text.split() for name, text in fields if name.endswith("Parameters")]
    else:
        stored = loadmat(io.BytesIO(data))
        kinds = [name for name in stored if name != "fixed"]
        numbers = [stored[name].ravel() for name in (*kinds, "fixed")]
    if len(kinds) != 1 or not re.fullmatch(_ITK_AFFINE, kinds[0]):
        raise ValueError(f"it holds {', '.join(kinds) or 'nothing'}, not one 3-D affine transform")
    parameters, centre = (np.array(part, float) for part in numbers)
    linear = parameters[:9].reshape(3, 3)
    offset = parameters[9:] + centre - linear @ centre
    return _LPS @ np.vstack([np.column_stack([linear, offset]), [0, 0, 0, 1]]) @ _LPS


def _world_to_fsl(grid: Grid) -> Array:
    """Return the matrix from world coordinates to FSL's.

    FSL's coordinates are voxel indices in mm, with x reversed if the axes are right-handed.
    """
    scaled = np.diag([*np.linalg.norm(grid.affine[:3, :3], axis=0), 1])
    if np.linalg.det(grid.affine) > 0:
        scaled[0] = scaled[0, 0] * np.array([-1, 0, 0, grid.shape[0] - 1])
    return scaled @ np.linalg.inv(grid.affine)


def read_transform(path: Path, writer: str, scan: Grid, template: Grid) -> Array:
    """Return the matrix from the template's world coordinates to the scan's.

    The file is what ``writer`` (fsl, itk or mrtrix) saves on registering the scan to the template.
    """
    try:
        matrix = _itk(path) if writer == "itk" else _matrix(read_text(path))
        if writer == "fsl":
            matrix = np.linalg.solve(matrix @ _world_to_fsl(scan), _world_to_fsl(template))
    except (ValueError, KeyError, TypeError, IndexError, MatReadError, NotTextError) as error:
        raise InputError(
            f"{path} is no affine transform in the format {writer} ({error}). Check "
            f"--transform-format."
        ) from error
    if not np.isfinite(matrix).all() or np.linalg.det(matrix) <= 0:
        raise InputError(f"{path} would mirror or flatten the brain. Check --transform-format.")
    return matrix

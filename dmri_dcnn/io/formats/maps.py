"""Images of one scalar measure, such as NODDI's or DKI's, in the space of a scan."""

from pathlib import Path

import numpy as np
from nibabel.affines import apply_affine
from numpy.typing import NDArray

from dmri_dcnn.diffusion.scalars import Array
from dmri_dcnn.errors import InputError
from dmri_dcnn.io.formats.images import Grid, grid_of, open_image, read_voxels

_MOST_OUTSIDE = 0.5


def read_map(path: Path, grid: Grid, voxels: NDArray[np.intp]) -> Array:
    """Return a map's values at these voxels of a scan, with NaN beyond its field of view.

    A map on another grid is interpolated trilinearly, through the world coordinates of both.
    """
    image = open_image(path)
    if np.prod(image.shape[3:]) > 1:
        raise InputError(f"{path} has shape {image.shape}. Give one number for each voxel.")
    if grid.matches(grid_of(image)):
        return read_voxels(path, voxels)[0]
    from scipy.ndimage import map_coordinates  # Slow to import, and few studies need it.

    indices = np.transpose(np.unravel_index(voxels, grid.shape, order="F"))
    places = apply_affine(np.linalg.solve(image.affine, grid.affine), indices)
    inside = ((places >= -0.5) & (places <= np.array(image.shape[:3]) - 0.5)).all(1)
    if (~inside).sum() > _MOST_OUTSIDE * len(inside):
        raise InputError(
            f"{path} does not cover the scan's bundles. Give a map in the scan's space."
        )
    volume = read_voxels(path, slice(None)).reshape(image.shape[:3], order="F")
    return np.where(inside, map_coordinates(volume, places.T, order=1, mode="nearest"), np.nan)

"""Images of one scalar measure, such as NODDI's or DKI's, in the space of a scan."""

from pathlib import Path

import numpy as np
from nibabel.affines import apply_affine
from numpy.typing import NDArray

from dmri_dcnn.diffusion.scalars import Array
from dmri_dcnn.errors import InputError
from dmri_dcnn.io.formats.images import Grid, grid_of, open_image, read_voxels

_MOST_OUTSIDE = 0.5
_LEAST_KNOWN = 0.5


def read_map(path: Path, grid: Grid, voxels: NDArray[np.intp], *, no_zeros: bool = False) -> Array:
    """Return a map's values at these voxels of a scan, with NaN beyond its field of view.

    A map on another grid is interpolated trilinearly, through the world coordinates of both.
    With ``no_zeros``, a 0 is missing, and is not blended into its neighbours.
    """
    image = open_image(path)
    if np.prod(image.shape[3:]) > 1:
        raise InputError(f"{path} has shape {image.shape}. Give one number for each voxel.")
    values = read_voxels(path, slice(None))[0]
    values[~np.isfinite(values) | (no_zeros & (values == 0))] = np.nan
    if grid.matches(grid_of(image)):
        return values[voxels]
    from scipy.ndimage import map_coordinates  # Slow to import, and few studies need it.

    indices = np.transpose(np.unravel_index(voxels, grid.shape, order="F"))
    places = apply_affine(np.linalg.solve(image.affine, grid.affine), indices)
    inside = ((places >= -0.5) & (places <= np.array(image.shape[:3]) - 0.5)).all(1)
    if (~inside).sum() > _MOST_OUTSIDE * len(inside):
        raise InputError(
            f"{path} does not cover the scan's bundles. Give a map in the scan's space."
        )
    volume = values.reshape(image.shape[:3], order="F")
    total, known = (
        map_coordinates(part, places.T, float, order=1, mode="nearest")
        for part in (np.nan_to_num(volume), np.isfinite(volume).astype(np.float32))
    )
    return total / np.where(inside & (known >= _LEAST_KNOWN), known, np.nan)

"""Gradient tables in world axes, and their shells."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from dmri_dcnn.diffusion.scalars import Array
from dmri_dcnn.errors import InputError

_SHELL_GAP = 80
_NORM_TOLERANCE = 0.03
_LARGEST_UNDIRECTED_B0 = 100


@dataclass(frozen=True)
class Gradients:
    """The acquisition of a scan.

    Attributes
    ----------
    bvals
        In s/mm², exactly 0 for the volumes that count as b=0.
    directions : shape (volumes, 3)
        Unit vectors in world (RAS) axes; zero where b is 0.
    volumes
        Where each row lies in the image, which may hold further, unused volumes.
    """

    bvals: Array
    directions: Array
    volumes: NDArray[np.intp]

    def select(self, rows: NDArray[np.bool_]) -> "Gradients":
        return Gradients(self.bvals[rows], self.directions[rows], self.volumes[rows])

    @cached_property
    def shell_of(self) -> Array:
        """Return each volume's shell, as the mean of its b-values."""
        ordered = np.unique(self.bvals)
        starts = ordered[1:][(np.diff(ordered) > _SHELL_GAP) | (ordered[:-1] == 0)]
        shell = np.searchsorted(starts, self.bvals, side="right")
        return np.round(np.bincount(shell, self.bvals) / np.bincount(shell))[shell]

    @property
    def shells(self) -> list[int]:
        """Return the b-values of the shells above 0."""
        return [int(shell) for shell in np.unique(self.shell_of) if shell > 0]

    @property
    def distinct_directions(self) -> int:
        """Count the directions more than 2° apart, taking opposite ones as one."""
        weighted = self.directions[self.bvals > 0]
        repeats = np.tril(np.abs(weighted @ weighted.T) > np.cos(np.radians(2)), -1)
        return int((~repeats.any(1)).sum())


def voxel_to_world(vectors: Array, affine: Array, *, fsl: bool) -> Array:
    """Rotate vectors (..., 3) from an image's axes to world axes.

    FSL's axes are always left-handed: x is reversed if the affine's determinant is positive.
    """
    left, _, right = np.linalg.svd(affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0))
    rotation = left @ right
    if fsl and np.linalg.det(rotation) > 0:
        rotation = rotation * [-1, 1, 1]
    return vectors @ rotation.T


def to_world(convention: str, affine: Array) -> Array:
    """Return the matrix from ``fsl``, ``voxel`` or ``world`` axes to world axes.

    It acts on column vectors.
    """
    if convention == "world":
        return np.eye(3)
    return voxel_to_world(np.eye(3), affine, fsl=convention == "fsl").T


def make_gradients(
    bvals: Array, vectors: Array, *, b0_threshold: float, scale_b: bool = False
) -> Gradients:
    """Check a table whose vectors are in world axes.

    Weighted volumes without a direction are the trace images that scanners append; they are
    left out. With ``scale_b``, each b-value is multiplied by its vector's squared length.
    """
    if not np.isfinite(bvals).all() or bvals.min() < 0:
        raise InputError("The b-values must be finite and not negative. Export them again.")
    vectors = np.nan_to_num(vectors)
    norms = np.linalg.norm(vectors, axis=1)
    if scale_b:
        bvals = np.where(norms > 0, bvals * norms**2, bvals)
    unweighted = (bvals <= b0_threshold) | ((norms == 0) & (bvals <= _LARGEST_UNDIRECTED_B0))
    if unweighted.all() or bvals.max() > 1e5:
        raise InputError(f"The largest b-value is {bvals.max():g}. Give b-values in s/mm².")
    if not unweighted.any():
        raise InputError(
            f"There is no b=0 volume: the smallest b-value is {bvals.min():g}. Include the b=0 "
            f"volumes, or raise --b0-threshold from {b0_threshold:g}."
        )
    weighted = ~unweighted & (norms > 0)
    scaled = np.flatnonzero(weighted & (np.abs(norms - 1) > _NORM_TOLERANCE))
    if len(scaled) and not scale_b:
        raise InputError(
            f"The vectors of volumes {', '.join(map(str, scaled[:8]))}"
            f"{' and more' if len(scaled) > 8 else ''} are not of unit length "
            f"({norms[scaled[0]]:.3f}). If their lengths encode lower b-values, pass --scale-b; "
            f"otherwise normalise them."
        )
    directions = vectors / np.where(weighted, norms, np.inf)[:, None]
    table = Gradients(np.where(unweighted, 0.0, bvals), directions, np.arange(len(bvals)))
    return table.select(unweighted | weighted)

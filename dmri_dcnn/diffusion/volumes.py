"""Volumes that lie somewhere in the world: masking, cropping and resampling them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from dmri_dcnn.diffusion.scalars import Array

Mask = NDArray[np.bool_]

_MARGIN = 2
_FWHM_TO_SIGMA = 1 / np.sqrt(8 * np.log(2))


@dataclass(frozen=True)
class Volume:
    """Values (X, Y, Z) that are positive in the brain and 0 around it."""

    values: NDArray
    affine: Array

    @property
    def spacing(self) -> Array:
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    @property
    def points(self) -> Array:
        """Return world coordinates (voxels, 3) of the brain."""
        return np.argwhere(self.values > 0) @ self.affine[:3, :3].T + self.affine[:3, 3]

    @property
    def brain_mm3(self) -> float:
        return float((self.values > 0).sum() * abs(np.linalg.det(self.affine)))

    def cropped(self) -> "Volume":
        """Cut to the brain and a margin of two voxels."""
        (box,) = ndimage.find_objects((self.values > 0).astype(np.uint8))
        box = tuple(slice(max(side.start - _MARGIN, 0), side.stop + _MARGIN) for side in box)
        return Volume(self.values[box], self.affine @ shift([side.start for side in box]))


@dataclass(frozen=True)
class MaskedSignal:
    """Coefficients (harmonics, voxels) at the voxels of ``mask`` (X, Y, Z), in C order."""

    coefficients: NDArray
    mask: Mask

    def dense(self) -> NDArray[np.float32]:
        """Return the coefficients as volumes (harmonics, X, Y, Z), with 0 outside the mask."""
        volumes = np.zeros((len(self.coefficients), *self.mask.shape), np.float32)
        for volume, values in zip(volumes, self.coefficients, strict=True):
            volume[self.mask] = values
        return volumes


def shift(by: Array | list[int]) -> Array:
    """Return the 4x4 matrix of a translation."""
    matrix = np.eye(4)
    matrix[:3, 3] = by
    return matrix


def find_brain(values: NDArray) -> Mask:
    """Return a mask of the largest bright body, with its holes filled.

    This works well on a mean of diffusion-weighted volumes.
    """
    from dipy.segment.threshold import otsu  # DIPY is slow to import

    # The root keeps a dim centre or a bright rim from being taken for a class of its own.
    root = np.sqrt(values.clip(0, np.percentile(values[values > 0], 98)))
    bright = ndimage.gaussian_filter(root, 0.7) > otsu(root)
    # Opening cuts the thin bridges to the scalp and the eyes.
    core = ndimage.binary_erosion(bright, iterations=2, border_value=1)
    labels, count = ndimage.label(core)
    if count:
        largest = labels == 1 + np.bincount(labels.ravel())[1:].argmax()
        bright &= ndimage.binary_dilation(largest, iterations=3)
    # In planes, since a ventricle may open onto the edge of the field of view.
    for axis in range(3):
        plane = ndimage.generate_binary_structure(3, 1)
        np.moveaxis(plane, axis, 0)[[0, 2]] = False
        bright = ndimage.binary_fill_holes(bright, plane)
    return bright


def grid_around(points: Array, voxel_mm: float) -> tuple[tuple[int, ...], Array]:
    """Return the shape and affine of a grid along the world's axes that holds points (count, 3)."""
    first = np.floor(points.min(0) / voxel_mm) - _MARGIN
    last = np.ceil(points.max(0) / voxel_mm) + _MARGIN
    affine = np.diag([voxel_mm, voxel_mm, voxel_mm, 1.0]) @ shift(first)
    return tuple(int(size) for size in last - first + 1), affine


def resample(
    signal: MaskedSignal, to_source: Array, shape: tuple[int, ...]
) -> tuple[MaskedSignal, Mask]:
    """Resample a signal to another grid, and return it with the voxels that the source covers.

    ``to_source`` maps the new voxel indices to the old. Weights are trilinear and ignore voxels
    outside the mask, so the brain's rim keeps its level. A finer source is first smoothed.
    """
    places = np.indices(shape).reshape(3, -1).T @ to_source[:3, :3].T + to_source[:3, 3]
    covered = ((places >= -0.5) & (places <= np.subtract(signal.mask.shape, 0.5))).all(1)
    steps = np.linalg.norm(to_source[:3, :3], axis=1)
    blur = _FWHM_TO_SIGMA * np.sqrt(np.maximum(steps**2 - 1, 0))

    def sample(values: NDArray | float, at: Array) -> Array:
        volume = np.zeros(signal.mask.shape, np.float32)
        volume[signal.mask] = values
        volume = ndimage.gaussian_filter(volume, blur, mode="nearest")
        return ndimage.map_coordinates(volume, at, order=1, mode="nearest")

    weights = sample(1.0, places.T)
    inside = covered & (weights >= 0.5)
    at, weights = np.ascontiguousarray(places[inside].T), weights[inside]
    values = np.stack([sample(row, at) / weights for row in signal.coefficients])
    return MaskedSignal(values, inside.reshape(shape)), np.reshape(covered, shape)


def resample_volume(
    volume: Volume, shape: tuple[int, ...], affine: Array, transform: Array | None = None
) -> tuple[Volume, Mask]:
    """Resample a volume, as `resample` does a signal.

    ``transform`` maps the new grid's world coordinates to the volume's.
    """
    brain = volume.values > 0
    placed = affine if transform is None else transform @ affine
    moved, covered = resample(
        MaskedSignal(volume.values[brain][None], brain),
        np.linalg.solve(volume.affine, placed),
        shape,
    )
    return Volume(moved.dense()[0], affine), covered

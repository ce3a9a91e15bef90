"""Average the voxels of each node of a bundle into one point."""

import numpy as np

from dmri_dcnn.diffusion.bundles import STATIONS, Footprint, interpolation
from dmri_dcnn.diffusion.scalars import Array, anisotropy, to_matrices

_LEAST_COVERAGE = 0.5
_MEAN_ITERATIONS = 3


def node_weights(
    trace: Footprint, nodes: int, values: Array, *, reverse: bool
) -> tuple[Array, Array]:
    """Return weights (nodes, usable voxels) whose rows sum to 1, and those voxels' values.

    ``values`` (voxels, ...) is zero where a voxel is unusable. A node with under half of its
    weight on usable voxels gets NaN.
    """
    usable = values.any(1)
    weights = (interpolation(STATIONS, nodes, reverse=reverse) @ trace.weights)[:, usable]
    coverage = weights.sum(1, keepdims=True)
    return weights / np.where(coverage >= _LEAST_COVERAGE, coverage, np.nan), values[usable]


def mean_tensors(weights: Array, components: Array, rotation: Array) -> tuple[Array, Array]:
    """Return each node's rotated mean tensor, and its mean FA.

    The mean is arithmetic: noise biases a mean of logarithms, and more so in a noisier scan.
    """
    tensors = to_matrices(components.astype(float))
    return rotation @ np.tensordot(weights, tensors, 1) @ rotation.T, weights @ anisotropy(tensors)


def mean_on_sphere(weights: Array, points: Array) -> Array:
    """Return weighted Fréchet means (nodes, coordinates) of unit vectors (voxels, coordinates)."""
    pulls = weights = weights.astype(points.dtype)
    for _ in range(_MEAN_ITERATIONS):
        mean = pulls @ points
        mean /= np.linalg.norm(mean, axis=1, keepdims=True)
        pulls = weights / np.sinc(np.arccos(np.minimum(mean @ points.T, 1)) / np.pi)
    return mean

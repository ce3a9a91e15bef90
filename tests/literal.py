"""The paper's network, written out point by point in NumPy: slow, and plain to check."""

import numpy as np
from scipy.linalg import eigh


def _apply(function, matrix):
    values, vectors = eigh(matrix)
    return (vectors * function(values)) @ vectors.T


def affine_geodesic(a, b, t):
    root, inverse_root = _apply(np.sqrt, a), _apply(lambda values: values**-0.5, a)
    return root @ _apply(lambda values: values**t, inverse_root @ b @ inverse_root) @ root


def log_euclidean_geodesic(a, b, t):
    return _apply(np.exp, (1 - t) * _apply(np.log, a) + t * _apply(np.log, b))


def sphere_geodesic(a, b, t):
    across = b - (a @ b) * a
    if np.linalg.norm(across) < 1e-14:
        return a
    angle = np.arctan2(np.linalg.norm(across), a @ b)
    return np.cos(t * angle) * a + np.sin(t * angle) * across / np.linalg.norm(across)


def _mean(geodesic, points, roots):
    weights = roots**2 / (roots**2).sum()
    mean = points[0]
    for n in range(1, len(points)):
        mean = geodesic(mean, points[n], weights[n] / weights[: n + 1].sum())
    return mean


def _convolve(geodesic, channels, layer):
    def window(node):
        sources = (max(node - tap * layer.dilation, 0) for tap in range(layer.taps))
        return [channel[source] for source in sources for channel in channels]

    return [
        [_mean(geodesic, window(node), roots) for node in range(len(channels[0]))]
        for roots in layer.roots.detach().numpy()[..., 0].T
    ]


def network_output(geodesic, network, sequence):
    channels = [list(sequence)]
    for block in network.blocks:
        hidden = _convolve(geodesic, _convolve(geodesic, channels, block.first), block.second)
        channels = _convolve(geodesic, channels + hidden, block.merge)
    return np.array(_convolve(geodesic, channels, network.readout)[0])

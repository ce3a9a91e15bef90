"""Small raw scans in four classes, which only angular and spatial structure together tell apart."""

from itertools import product

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation

from dmri_dcnn.geometry.healpix import Array

B_VALUE = 2000
CROSSING_DEGREES = {"narrow": (45, 60), "wide": (65, 80)}
TEXTURE_AXES = {"x": 0, "y": 1}
CLASSES = tuple(map("-".join, product(CROSSING_DEGREES, TEXTURE_AXES)))

_AXIAL, _RADIAL = 1.7e-3, 0.3e-3
_CONTRAST, _NOISE = 0.25, 0.05


def _profile(directions: Array, degrees: tuple[int, int], rng: np.random.Generator) -> Array:
    """Return the ranks of two crossing fibres' signal, so that all profiles share a histogram."""
    angle, share = np.radians(rng.uniform(*degrees)), rng.uniform(0.35, 0.65)
    fibres = Rotation.random(rng=rng).apply([[1, 0, 0], [np.cos(angle), np.sin(angle), 0]])
    decay = B_VALUE * (_RADIAL + (_AXIAL - _RADIAL) * (directions @ fibres.T) ** 2)
    signal = np.exp(-decay) @ [share, 1 - share]
    return np.linspace(0.5, 1.5, len(signal))[signal.argsort().argsort()]


def simulate_signal(name: str, side: int, directions: Array, rng: np.random.Generator) -> Array:
    """Simulate a scan of one of the `CLASSES`: (side, side, side, 1 + directions), b = 0 first.

    All voxels hold the same pair of fibres, turned at random, whose angle is narrow or wide. A
    random texture, smooth along x or along y, scales the signal: every voxel has the same
    distribution either way, and only products of neighbours differ. The noise is Rician.
    """
    crossing, axis = name.split("-")
    texture = gaussian_filter1d(rng.normal(size=(side,) * 3), 1, TEXTURE_AXES[axis], mode="wrap")
    level = rng.uniform(0.15, 0.45) * (1 + _CONTRAST * (texture - texture.mean()) / texture.std())
    weighted = level[..., None] * _profile(directions, CROSSING_DEGREES[crossing], rng)
    signal = np.concatenate([np.ones_like(weighted[..., :1]), weighted], axis=-1)
    real, imaginary = rng.normal(0, _NOISE, (2, *signal.shape))
    return np.hypot(signal + real, imaginary)

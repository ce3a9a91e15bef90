"""The 192-pixel HEALPix grid (Górski et al. 2005), and real spherical harmonics. No torch."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import sph_harm_y

Array = NDArray[np.float64]

NSIDE = 4
PIXELS = 12 * NSIDE**2


def pixel_directions() -> Array:
    """Unit vectors (192, 3) in RING order. The first 96 hold one of each antipodal pair."""
    rings = []
    for ring in range(1, 4 * NSIDE):
        from_pole = min(ring, 4 * NSIDE - ring)
        quarter = min(from_pole, NSIDE)
        if from_pole < NSIDE:
            height, offset = np.copysign(1 - from_pole**2 / (3 * NSIDE**2), 2 * NSIDE - ring), 0.5
        else:
            height, offset = (4 - 2 * ring / NSIDE) / 3, (ring - NSIDE + 1) % 2 / 2
        around = np.sqrt(1 - height**2) * np.exp(
            0.5j * np.pi * (np.arange(4 * quarter) + offset) / quarter
        )
        rings.append(np.column_stack([around.real, around.imag, np.full(len(around), height)]))
    return np.concatenate(rings)


def harmonic_degrees(order: int, *, even: bool = True) -> NDArray[np.intp]:
    """The degree l of each column of `harmonics`."""
    degrees = np.arange(0, order + 1, 2 if even else 1)
    return np.repeat(degrees, 2 * degrees + 1)


def harmonics(directions: Array, order: int, *, even: bool = True) -> Array:
    """Real orthonormal harmonics (directions, columns), in MRtrix3's order and signs."""
    degree = harmonic_degrees(order, even=even)
    m = np.arange(len(degree)) - np.searchsorted(degree, degree) - degree
    x, y, z = directions.T[..., None]
    values = sph_harm_y(degree, np.abs(m), np.arctan2(np.hypot(x, y), z), np.arctan2(y, x))
    return np.where(m < 0, values.imag, values.real) * np.where(m == 0, 1, np.sqrt(2))

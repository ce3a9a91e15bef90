"""The 192-pixel HEALPix grid (Górski et al. 2005), and real spherical harmonics. No torch."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import sph_harm_y

Array = NDArray[np.float64]

NSIDE = 4
PIXELS = 12 * NSIDE**2
# The highest degree that the pixels resolve well: at 12 the harmonics are nearly dependent.
BAND_LIMIT = 10


def pixel_directions() -> Array:
    """Return unit vectors (192, 3) in RING order. The first 96 hold one of each antipodal pair."""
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
    """Return the degree l of each column of `harmonics`."""
    degrees = np.arange(0, order + 1, 2 if even else 1)
    return np.repeat(degrees, 2 * degrees + 1)


def _angles(directions: Array) -> tuple[Array, Array]:
    x, y, z = directions.T[..., None]
    return np.arctan2(np.hypot(x, y), z), np.arctan2(y, x)


def _indices(order: int, even: bool) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    degree = harmonic_degrees(order, even=even)
    return degree, np.arange(len(degree)) - np.searchsorted(degree, degree) - degree


def _real(values: NDArray[np.complex128], m: NDArray[np.intp]) -> Array:
    return np.where(m < 0, values.imag, values.real) * np.where(m == 0, 1, np.sqrt(2))


def harmonics(directions: Array, order: int, *, even: bool = True) -> Array:
    """Return real orthonormal harmonics (directions, columns), in MRtrix3's order and signs.

    Parameters
    ----------
    directions : shape (directions, 3)
        Unit vectors.
    order
        The highest degree.
    even
        Keep only the even degrees, which describe antipodally symmetric functions.
    """
    degree, m = _indices(order, even)
    return _real(sph_harm_y(degree, np.abs(m), *_angles(directions)), m)


def harmonic_gradients(directions: Array, order: int) -> NDArray[np.complex128]:
    """Return the gradients of the harmonics of every degree, as southward + i eastward.

    They are not defined at the poles.
    """
    degree, m = _indices(order, even=False)
    polar, azimuth = _angles(directions)
    slopes = sph_harm_y(degree, np.abs(m), polar, azimuth, diff_n=1)[1]
    return _real(slopes[..., 0], m) + 1j * _real(slopes[..., 1], m) / np.sin(polar)


def quadrature_weights() -> Array:
    """Return weights of the pixels that give a function's exact mean, up to `BAND_LIMIT`."""
    weights = np.linalg.pinv(harmonics(pixel_directions(), BAND_LIMIT, even=False))[0]
    return weights / weights.sum()


def adjacency() -> NDArray[np.bool_]:
    """Return which pixels (192, 192) share an edge or a corner. Each has 7 or 8 such neighbours."""
    import healpy  # Slow to load, and only the plain stencil needs it.

    # healpy pads with -1, which matches no pixel here.
    neighbours = healpy.get_all_neighbours(NSIDE, np.arange(PIXELS))
    return (neighbours[..., None] == np.arange(PIXELS)).any(0)

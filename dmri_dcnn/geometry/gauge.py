"""The steerable kernels of a convolution on the HEALPix grid, as fixed matrices. No torch.

A tangent vector is the complex number z = v·e1 + i v·e2. The frame (e1, e2) points south and east,
turned at each pixel by the angle ``gauge``; turning it by t multiplies z by exp(-it).
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import eval_jacobi, eval_legendre

from dmri_dcnn.geometry.healpix import (
    BAND_LIMIT,
    PIXELS,
    Array,
    adjacency,
    harmonic_degrees,
    harmonic_gradients,
    harmonics,
    pixel_directions,
)

Complex = NDArray[np.complex128]

# One and two pixel widths, in radians.
RING_RADII = np.sqrt(4 * np.pi / PIXELS) * np.array([1, 2])


@dataclass(frozen=True)
class Stencil:
    """The five responses of a stencil, each (2 radial profiles, output pixel, input pixel).

    Each sums over neighbours with weight w and bearing θ, after parallel transport of z to the
    output pixel. Their real and imaginary parts span all steerable kernels between scalars s and
    vectors z.
    """

    average: Array  # Σ w s, a scalar
    gradient: Complex  # Σ w exp(iθ) s, a vector
    divergence: Complex  # Σ w exp(-iθ) z, two scalars: divergence + i curl
    transport: Complex  # Σ w z, a vector
    reflection: Complex  # Σ w exp(2iθ) conj(z), a vector; it multiplies conj(z)


def frames(gauge: Array | float = 0.0) -> Complex:
    """Return e1 + i e2 at every pixel, shape (192, 3).

    Its product with a vector in space is z.
    """
    directions = pixel_directions()
    east = np.cross([0, 0, 1], directions)
    east /= np.linalg.norm(east, axis=1, keepdims=True)
    return (np.cross(east, directions) + 1j * east) * np.exp(-1j * np.reshape(gauge, (-1, 1)))


def plain_stencil(gauge: Array | float = 0.0) -> Stencil:
    """Return the stencil of a pixel and its neighbours, with falling and rising linear profiles.

    The neighbours lie unevenly, so the responses depend on how the signal is turned on the grid.
    """
    directions, around, centre = pixel_directions(), adjacency(), np.eye(PIXELS, dtype=bool)
    distance = np.arccos(np.clip(directions @ directions.T, -1, 1)) * around
    rising = distance / distance.max()
    weights = np.stack([1 - rising, rising]) * (around | centre) / (around.sum(1)[:, None] + 1)
    # The centre has no bearing, so it drops out of the responses that need one.
    bearing = np.exp(1j * np.angle(frames(gauge) @ directions.T)) * around
    # A geodesic keeps its own direction, and that leaves q opposite to the bearing of p.
    carried = centre - bearing * bearing.T.conj()
    return Stencil(
        average=weights,
        gradient=weights * bearing,
        divergence=weights * bearing.conj() * carried,
        transport=weights * carried,
        reflection=weights * bearing**2 * carried.conj(),
    )


def spectral_stencil(gauge: Array | float = 0.0) -> Stencil:
    """Return the stencil of exact means over two rings around each pixel, up to degree 10.

    A ring's mean commutes with rotations, so it only scales each degree of the harmonics (for
    scalars) or of their gradients (for vectors).
    """
    directions, degree = pixel_directions(), harmonic_degrees(BAND_LIMIT, even=False)
    scalars = harmonics(directions, BAND_LIMIT, even=False)
    # The constant harmonic has no gradient, and so no part in what involves vectors.
    n = degree[1:]
    vectors = harmonic_gradients(directions, BAND_LIMIT)[:, 1:] / np.sqrt(n * (n + 1))
    vectors *= np.exp(-1j * np.reshape(gauge, (-1, 1)))
    from_scalars, from_vectors = np.linalg.pinv(scalars), np.linalg.pinv(vectors)
    x, sine = np.cos(RING_RADII)[:, None, None], np.sin(RING_RADII)[:, None, None]
    slope = sine / 2 * np.sqrt((n + 1) / n) * eval_jacobi(n - 1, 1, 1, x)
    return Stencil(
        average=scalars * eval_legendre(degree, x) @ from_scalars,
        gradient=vectors * slope @ from_scalars[1:],
        divergence=-scalars[:, 1:] * slope @ from_vectors,
        transport=vectors * (1 + x) / 2 * eval_jacobi(n - 1, 0, 2, x) @ from_vectors,
        reflection=vectors * (x - 1) / 2 * eval_jacobi(n - 1, 2, 0, x) @ from_vectors.conj(),
    )

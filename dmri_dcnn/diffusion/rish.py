"""Harmonise sites by rotation-invariant spherical harmonic (RISH) features.

After Mirzaalian et al. 2016 and Cetin Karayumak et al. 2019: each site's harmonics are scaled,
per degree and voxel, so that its reference subjects come to match the mean of all sites'.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from dmri_dcnn.diffusion.scalars import Array
from dmri_dcnn.diffusion.volumes import Mask, MaskedSignal
from dmri_dcnn.geometry.healpix import harmonic_degrees

_WIDTHS_MM = (16, 6, 2, 0)
_MOST_SCALING = 3


def _bands(order: int) -> NDArray[np.intp]:
    """Which of the features each harmonic belongs to."""
    return harmonic_degrees(order) // 2


def amplitudes(signal: MaskedSignal, order: int) -> MaskedSignal:
    """The roots of the RISH features: the norm of each even degree's coefficients."""
    squares = np.square(signal.coefficients, dtype=np.float32)
    sums = [squares[_bands(order) == band].sum(0) for band in range(order // 2 + 1)]
    return MaskedSignal(np.sqrt(sums), signal.mask)


def rescale(signal: MaskedSignal, scales: NDArray, order: int) -> MaskedSignal:
    """Apply one site's scales (degrees, X, Y, Z)."""
    factors = scales[:, signal.mask].astype(np.float32)[_bands(order)]
    return MaskedSignal(np.multiply(factors, signal.coefficients, out=factors), signal.mask)


@dataclass(frozen=True)
class SiteMeans:
    """Amplitudes (degrees, X, Y, Z) of a site's references, where both halves of them have data.

    ``error`` is the scaled difference between the halves, which is as large as the mean's error.
    """

    mean: Array
    error: Array
    known: Mask


def site_means(people: Iterable[Iterable[MaskedSignal]]) -> SiteMeans:
    """From the amplitudes of each person's scans. A person counts once, however often scanned."""
    sums: list = [0, 0]
    counts: list = [0, 0]
    for index, scans in enumerate(people):
        total, seen = np.float32(0), np.float32(0)
        for scan in scans:
            total, seen = total + scan.dense(), seen + scan.mask
        sums[index % 2] += total / np.maximum(seen, 1)
        counts[index % 2] += np.minimum(seen, 1)
    first, second = (own / np.maximum(count, 1) for own, count in zip(sums, counts, strict=True))
    both, product = np.maximum(sum(counts), 1), counts[0] * counts[1]
    return SiteMeans(sum(sums) / both, (first - second) * np.sqrt(product) / both, product > 0)


def _relative_layers(difference: Array, levels: Sequence[Array], sigmas: Sequence[Array]) -> Array:
    """A relative difference as its mean, and the detail that each narrower kernel adds to it."""
    views = [np.full_like(difference, difference.sum() / max(levels[-1].sum(), 1e-12))]
    for level, sigma in zip(levels, sigmas, strict=True):
        smooth = ndimage.gaussian_filter(difference, sigma, mode="constant", truncate=3)
        views.append(np.divide(smooth, level, out=views[-1].copy(), where=level > 1e-12))
    return np.diff(views, axis=0, prepend=np.float32(0))


def learn_scales(sites: Sequence[SiteMeans], spacing: Array) -> NDArray[np.float16]:
    """Factors (sites, degrees, X, Y, Z) that take each site to the mean of the sites.

    Voxel by voxel, a ratio of means is mostly the references' own anatomy and noise, which it
    would stamp on every other scan of the site. So it is split into layers from coarse to fine,
    and each is shrunk by the share of it that the two halves of the references do not agree on.
    """
    known = np.logical_and.reduce([site.known for site in sites])
    sigmas = [width / spacing for width in _WIDTHS_MM]
    scales = np.empty((len(sites), *sites[0].mean.shape), np.float16)
    for degree in range(scales.shape[1]):
        means = np.stack([site.mean[degree] * known for site in sites])
        errors = np.stack([site.error[degree] * known for site in sites])
        target = means.mean(0)
        levels = [
            ndimage.gaussian_filter(target, own, mode="constant", truncate=3) for own in sigmas
        ]
        noise = np.stack([_power(_relative_layers(own, levels, sigmas), known) for own in errors])
        for index, mean in enumerate(means):
            layers = _relative_layers(mean - target, levels, sigmas)
            # Each site's error enters the difference from the mean of the sites with this weight.
            share = (np.eye(len(sites))[index] - 1 / len(sites)) ** 2
            trust = (1 - share @ noise / np.maximum(_power(layers, known), 1e-20)).clip(0, 1)
            trust[0] = 1
            ratio = 1 + np.tensordot(trust, layers, 1)
            scales[index, degree] = 1 / ratio.clip(1 / _MOST_SCALING, _MOST_SCALING)
    return scales


def _power(layers: Array, known: Mask) -> Array:
    return np.square(layers[:, known]).mean(1)

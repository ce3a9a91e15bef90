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
from dmri_dcnn.errors import InputError
from dmri_dcnn.geometry.healpix import harmonic_degrees

_NESTED_TRENDS = (1, 4, 7, 13)
_WIDTHS_MM = (16, 6, 2, 0)
_TISSUE_CONTRAST = 2
_EXTREME = 4
_LEAST_TRUST = 0.2
_MOST_SCALING = 3


def _bands(order: int) -> NDArray[np.intp]:
    """Return which of the features each harmonic belongs to."""
    return harmonic_degrees(order) // 2


def amplitudes(signal: MaskedSignal, order: int) -> MaskedSignal:
    """Return the roots of the RISH features: the norm of each even degree's coefficients."""
    squares = np.square(signal.coefficients, dtype=np.float32)
    sums = [squares[_bands(order) == band].sum(0) for band in range(order // 2 + 1)]
    return MaskedSignal(np.sqrt(sums), signal.mask)


def rescale(signal: MaskedSignal, scales: NDArray, order: int) -> MaskedSignal:
    """Apply one site's scales (degrees, X, Y, Z)."""
    factors = scales[:, signal.mask].astype(np.float32)[_bands(order)]
    return MaskedSignal(np.multiply(factors, signal.coefficients, out=factors), signal.mask)


@dataclass(frozen=True)
class SiteMeans:
    """RISH features (degrees, X, Y, Z) of a site's references, where both halves of them have data.

    ``error`` is the scaled difference between the halves, which is as large as the mean's error.
    """

    mean: Array
    error: Array
    known: Mask


def site_means(people: Iterable[Iterable[MaskedSignal]]) -> SiteMeans:
    """Average the RISH features of a site, from the amplitudes of each person's scans.

    A person counts once, however often scanned.
    """
    sums: list = [0, 0]
    counts: list = [0, 0]
    for index, scans in enumerate(people):
        total: Array = np.zeros((), np.float32)
        seen = total
        for scan in scans:
            total, seen = total + scan.dense() ** 2, seen + scan.mask
        sums[index % 2] += total / np.maximum(seen, 1)
        counts[index % 2] += np.minimum(seen, 1)
    first, second = (half / np.maximum(count, 1) for half, count in zip(sums, counts, strict=True))
    both, product = np.maximum(sum(counts), 1), counts[0] * counts[1]
    return SiteMeans(sum(sums) / both, (first - second) * np.sqrt(product) / both, product > 0)


def _trends(mean_signal: Array, error: Array, known: Mask) -> Array:
    """Return maps (13, X, Y, Z): a cubic in tissue type, then spatial slopes that vary with it.

    A scanner changes fluid and white matter by different factors, which no smoothing can follow.
    """
    logs = np.log(mean_signal[known].clip(1e-12))
    tissue = np.zeros(known.shape, np.float32)
    # Where tissues hardly differ, this would be a map of the references' noise.
    if logs.std() > _TISSUE_CONTRAST * np.sqrt(np.square(error[known] / np.exp(logs)).mean()):
        tissue[known] = ((logs - logs.mean()) / logs.std()).clip(-_EXTREME, _EXTREME)
    places = np.meshgrid(*(np.linspace(-1, 1, size) for size in known.shape), indexing="ij")
    powers = [tissue**power for power in range(4)]
    slopes = (power * place for power in powers[:3] for place in places)
    return np.stack([*powers, *slopes], dtype=np.float32)


class _Layers:
    """A splitter of a difference, relative to ``level``, into what each finer model of it adds."""

    def __init__(self, level: Array, trends: Array, known: Mask, spacing: Array) -> None:
        self._level, self._trends, self._known = level, trends, known
        self._inside = trends[:, known].astype(float)
        self._gram = (self._inside * level[known]) @ self._inside.T
        self._sigmas = [width / spacing for width in _WIDTHS_MM]
        self._levels = self._smoothed(level)

    def _smoothed(self, volume: Array) -> list[Array]:
        return [
            ndimage.gaussian_filter(volume, sigma, mode="constant", truncate=3)
            for sigma in self._sigmas
        ]

    def __call__(self, difference: Array) -> Array:
        moments, views = self._inside @ difference[self._known], []
        for count in _NESTED_TRENDS:
            weights = np.linalg.lstsq(self._gram[:count, :count], moments[:count], rcond=1e-9)[0]
            views.append(np.tensordot(weights.astype(np.float32), self._trends[:count], 1))
        trend, detail = views[-1], np.zeros_like(views[-1])
        rests = self._smoothed(difference - trend * self._level)
        for rest, level in zip(rests, self._levels, strict=True):
            views.append(trend + np.divide(rest, level, out=detail, where=level > 1e-12))
        return np.diff(views, axis=0, prepend=np.float32(0))

    def power(self, layers: Array) -> Array:
        return np.square(layers[:, self._known]).mean(1)


def learn_scales(sites: Sequence[SiteMeans], spacing: Array) -> NDArray[np.float16]:
    """Return factors (sites, degrees, X, Y, Z) that take each site to the mean of the sites.

    Voxel by voxel, a ratio of means is mostly the references' own anatomy and noise, which it
    would stamp on every other scan of the site. So it is split into layers from coarse to fine,
    and each is shrunk by the share of it that the two halves of the references do not agree on.
    """
    known = np.logical_and.reduce([site.known for site in sites])
    if not known.any():
        raise InputError("The references' brains have no voxel in common. Check their masks.")
    target = sum(site.mean for site in sites) * known / len(sites)
    trends = _trends(target[0], np.mean([site.error[0] for site in sites], 0), known)
    # With these weights, each site's error enters a site's difference from the mean of the sites.
    shares = (np.eye(len(sites)) - 1 / len(sites)) ** 2
    scales = np.empty((len(sites), *target.shape), np.float16)
    for degree, level in enumerate(target):
        split = _Layers(level, trends, known, spacing)
        noises = shares @ [split.power(split(site.error[degree] * known)) for site in sites]
        for index, (site, noise) in enumerate(zip(sites, noises, strict=True)):
            layers = split(site.mean[degree] * known - level)
            trust = 1 - noise / np.maximum(split.power(layers), 1e-20)
            # The noise is itself estimated, so a little trust comes about by chance.
            trust[trust < _LEAST_TRUST] = 0
            trust[0] = 1
            ratio = 1 + np.tensordot(trust, layers, 1)
            scales[index, degree] = ratio.clip(_MOST_SCALING**-2, _MOST_SCALING**2) ** -0.5
    return scales

"""Scans that stand out from their cohort. Nothing here sees the groups."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dmri_dcnn.diffusion.scalars import Array
from dmri_dcnn.diffusion.sequences import BundleSequences
from dmri_dcnn.kinds import kind_of

FEWEST_SCANS = 6
_DEVIATIONS = 4


def unusually_high(values: Array, ratio: float) -> NDArray[np.bool_]:
    """Find values over ``ratio`` times the median, and four robust deviations above its log.

    The deviations spare a varied cohort, and the ratio a uniform one. NaN is never high.
    """
    known = np.isfinite(values)
    if known.sum() < FEWEST_SCANS or not np.median(values[known]) > 0:
        return np.zeros(len(values), dtype=bool)
    logs = np.log(np.maximum(values, 1e-30) / np.median(values[known]))
    deviation = 1.4826 * np.median(np.abs(logs[known]))
    return logs > max(np.log(ratio), _DEVIATIONS * deviation)


@dataclass(frozen=True)
class Screening:
    """One value per scan of a bundle.

    Attributes
    ----------
    distance
        The root mean square deviation from the cohort's mean sequence, over the median scan's.
    roughness
        The same for that deviation's second differences along the bundle.
    """

    distance: Array
    roughness: Array


def _sizes(deviations: Array) -> Array:
    return np.sqrt(np.einsum("snk,snk->s", deviations, deviations), dtype=float)


def _relative_size(deviations: Array) -> Array:
    sizes = _sizes(deviations)
    typical = np.median(sizes)
    return sizes / typical if typical > 1e-5 else np.full(len(sizes), np.nan)


def screen(bundle: BundleSequences) -> Screening:
    features = kind_of(bundle).screening_features(bundle.points)
    # One wild scan would drag the mean away from all the others.
    wild = _relative_size(features - features.mean(0)) > 3
    deviations = features - features[~wild].mean(0)
    return Screening(_relative_size(deviations), _relative_size(np.diff(deviations, 2, axis=1)))


def seems_reversed(bundle: BundleSequences) -> NDArray[np.bool_]:
    """Find profiles that fit the cohort's badly as they are, and much better from the other end."""
    features = kind_of(bundle).screening_features(bundle.points)
    typical = np.median(features, axis=0)
    forwards, backwards = (_sizes(features[:, ::step] - typical) for step in (1, -1))
    fits_badly = forwards > 1.5 * np.median(forwards)
    return fits_badly & (backwards < 0.6 * forwards) & (len(features) >= FEWEST_SCANS)

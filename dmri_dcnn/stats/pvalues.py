"""P-values from statistics whose first entry is the observed one and the rest permuted."""

from collections.abc import Iterable, Sequence

import numpy as np
from scipy.special import betaincinv

from dmri_dcnn.stats.linear_model import Array

_TIE = 1e-9
"""Statistics this close, relative to their size, differ by rounding only and count as equal."""


def exceedance(null: Array, values: Array) -> Array:
    """Return the share of ``null`` that reaches each value.

    ``null`` includes the observed statistic, so this is (b + 1) / (m + 1).
    """
    below = np.searchsorted(np.sort(null), values - _TIE * (1 + np.abs(values)))
    return (len(null) - below) / len(null)


def p_value(statistics: Array) -> float:
    """Return the permutation p-value of ``statistics[0]``, given the shape (permutations,)."""
    return float(exceedance(statistics, statistics[:1])[0])


def neg_log_p(statistics: Array) -> Array:
    """Return -log p of every entry, continued by an exponential tail over the largest 1%.

    Ranks alone would tie the top permutation of every part and bundle, so that no corrected p
    could fall below their number over m. The tail only orders those; it treats all entries alike,
    so p-values that count on this scale stay exact.
    """
    result = -np.log(exceedance(statistics, statistics))
    count = min(max(20, len(statistics) // 100), len(statistics) // 2)
    threshold = np.sort(statistics)[-count - 1]
    tail = statistics > threshold + _TIE * (1 + abs(threshold))
    if tail.any():
        excess = statistics[tail] - threshold
        result[tail] = excess / excess.mean() - np.log(tail.mean())
    return result


def harmonic_mean(evidence: Sequence[Array], weights: Iterable[float]) -> Array:
    """Return -log of the weighted harmonic mean of p-values (Wilson 2019), for each permutation.

    Parameters
    ----------
    evidence : each of the shape (permutations,)
        -log p of parts that share their permutations, as `neg_log_p` gives it.
    weights
        One for each part; only their ratios count.
    """
    shares = np.fromiter(weights, float)
    return np.logaddexp.reduce(np.log(shares / shares.sum())[:, None] + evidence)


def _step_down(evidence: Array, observed: Array) -> Array:
    weakest_first = np.argsort(observed, kind="stable")
    largest = np.maximum.accumulate(evidence[weakest_first])
    reached = largest[:, 1:] >= observed[weakest_first, None] - _TIE * (1 + np.abs(largest[:, :1]))
    corrected, raw = np.empty(len(observed)), (1 + reached.sum(1)) / evidence.shape[1]
    corrected[weakest_first] = np.maximum.accumulate(raw[::-1])[::-1]
    return corrected


def westfall_young(family: Sequence[Array]) -> Array:
    """Return family-wise corrected p-values, by Westfall and Young's step-down smallest p.

    Parameters
    ----------
    family : each of the shape (permutations,)
        Each test's statistics under the same permutations, the observed one first.

    Returns
    -------
    shape (tests,)
    """
    evidence = np.array([neg_log_p(statistics) for statistics in family])
    return _step_down(evidence, evidence[:, 0])


def westfall_young_interval(family: Sequence[Array]) -> Array:
    """Return 95% Monte Carlo intervals (tests, 2) for `westfall_young`.

    A corrected p errs more than a count would, as the test's own p is uncertain too and the
    correction multiplies that. So the interval of the count is widened to take in the corrected
    ends of the uncorrected p's interval.
    """
    evidence, draws = np.array([neg_log_p(row) for row in family]), len(family[0]) - 1
    uncorrected = np.array([monte_carlo_interval(p_value(row), draws) for row in family])
    low, high = (_step_down(evidence, -np.log(end + 1e-300)) for end in uncorrected.T)
    counted = np.array(
        [monte_carlo_interval(p, draws) for p in _step_down(evidence, evidence[:, 0])]
    )
    low = np.minimum(low - 1 / (draws + 1), counted[:, 0])
    return np.column_stack([low, np.maximum(high, counted[:, 1])])


def benjamini_hochberg(p_values: Array) -> Array:
    """Return Benjamini and Hochberg's adjusted p-values."""
    # scipy.stats has this too, but importing it would add half a second to every test.
    order = np.argsort(p_values)[::-1]
    adjusted = np.empty(len(order))
    scaled = p_values[order] * len(order) / np.arange(len(order), 0, -1)
    adjusted[order] = np.minimum.accumulate(scaled)
    return adjusted


def monte_carlo_interval(p: float, draws: int) -> tuple[float, float]:
    """Return the Clopper-Pearson 95% interval for the p that all permutations would give."""
    reached = round(p * (draws + 1)) - 1
    low = betaincinv(reached, draws - reached + 1, 0.025) if reached else 0.0
    high = betaincinv(reached + 1, draws - reached, 0.975) if reached < draws else 1.0
    return float(low), float(high)

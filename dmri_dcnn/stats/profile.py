"""The profile test: does the mean deviation from the template differ anywhere along a bundle?

It looks for a broad change in plain means over wide windows, and for a focal one in narrow windows
that are whitened along the bundle. Each is a likelihood ratio, averaged over the windows.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, reduce

import numpy as np
from scipy.special import chdtrc

from dmri_dcnn.stats.linear_model import Array, LinearModel, Responses, residualize
from dmri_dcnn.stats.pvalues import harmonic_mean, neg_log_p

_BROAD = {np.inf: 1, 0.32: 1, 0.16: 2, 0.08: 2}
_FOCAL = {0.16: 1, 0.08: 1, 0.04: 1, 0.02: 1}
"""The priors of Gaussian windows, by their standard deviation in bundle lengths."""
BROAD_SHRINKAGE, _FOCAL_SHRINKAGE = 0.4, 0.9
"""g / (1 + g) of Zellner's prior. A low value rewards agreement among windows and measures."""
_LARGEST_DEVIATION = 1.5
"""In a broad window, a node lies at most this many deviations from the subject's mean."""
_TAPER, _RIDGE = 0.2, 0.5


@dataclass(frozen=True)
class ChangeKind:
    """One kind of change to look for.

    Attributes
    ----------
    views : each of the shape (units, nodes, components)
        Ways of measuring the change. A window counts by the view that shows it least.
    weight
        Its share of the profile test.
    measures
        The name and prior of each component, if they are scalar measures to be tested one by one.
        Otherwise the components are one vector.
    rank
        Test only this many leading principal components of the vector in each window.
    focal
        The focal windows' share of the kind's test in a large sample.
    pair
        Two of the measures that share their noise, and are also whitened together.
    """

    name: str
    views: list[Array]
    weight: float
    measures: Mapping[str, float] | None = None
    rank: int | None = None
    focal: float = 0.2
    pair: tuple[str, ...] = ()

    def averaged(self, model: LinearModel) -> "ChangeKind":
        """Return the kind with values per unit in place of values per scan."""
        return replace(self, views=[model.average(view) for view in self.views])


def for_sample(share: float, units: int) -> float:
    """Cut a share by up to nine tenths in a small sample, which can only show broad changes."""
    return share * (1 - 0.9 / (1 + (units / 34) ** 6))


@cache
def _windows(nodes: int, focal: bool) -> tuple[Array, Array, Array]:
    """Return windows (count, nodes), their log priors, and their centres (NaN for the even one)."""
    along, windows, priors, centres = np.linspace(0, 1, nodes), [], [], []
    for width, prior in (_FOCAL if focal else _BROAD).items():
        middles = np.linspace(0, 1, min(int(1 / width) + 1, nodes))
        windows.append(np.exp(-0.5 * ((along - middles[:, None]) / width) ** 2))
        priors += [prior / len(middles)] * len(middles)
        centres += [*middles * (nodes - 1)] if len(middles) > 1 else [np.nan]
    return np.vstack(windows), np.log(priors) - np.log(sum(priors)), np.array(centres)


def _at_unit_variance(values: Array, over: tuple[int, ...] = (0, 3)) -> Array:
    """Scale values (units, measures, nodes, components) at each node, or over all of them."""
    spread = np.sqrt(np.square(values).mean(over, keepdims=True))
    usual = spread.mean(2, keepdims=True)
    # What is left at a node that is the same in everyone is rounding error, and must not be tested.
    return values / np.where(spread > 1e-7 * usual, spread + 1e-6 * usual, np.inf)


def _winsorised(values: Array) -> Array:
    """Limit each node's distance from the subject's mean, so that a stray node weighs less."""
    level = values.mean(2, keepdims=True)
    distance = np.sqrt(np.square(values - level).mean(3, keepdims=True))
    return level + (values - level) / np.maximum(distance / _LARGEST_DEVIATION, 1)


def _whitened(values: Array) -> Array:
    """Multiply each measure's profiles by the inverse of their shrunken covariance.

    Half is the sample covariance, tapered with distance, and half its stationary average. A
    window then takes its flanks as a reference, which is what brings out focal changes.
    """
    units, measures, nodes, components = values.shape
    profiles = values.transpose(1, 2, 0, 3).reshape(measures, nodes, -1)
    sample = profiles @ profiles.mT / profiles.shape[2]
    lag = np.abs(np.arange(nodes) - np.arange(nodes)[:, None])
    by_lag = np.array([np.bincount(lag.ravel(), part.ravel()) for part in sample]) / (2 * nodes)
    by_lag[:, 0] *= 2
    covariance = (np.exp(-0.5 * (lag / (_TAPER * nodes)) ** 2) * sample + by_lag[:, lag]) / 2
    solved = np.linalg.solve(covariance + _RIDGE * np.eye(nodes), profiles)
    return solved.reshape(measures, nodes, units, components).transpose(2, 0, 1, 3)


def _sum_and_difference(pair: Array) -> Array:
    """Turn two like measures into two uncorrelated ones, or back."""
    return np.stack([pair[:, 0] + pair[:, 1], pair[:, 0] - pair[:, 1]], 1) / np.sqrt(2)


def _as_tests(means: Array, rank: int | None) -> Array:
    """Turn (units, measures, windows, components) into tests of uncorrelated components."""
    means = means.reshape(len(means), -1, means.shape[-1]).swapaxes(0, 1)
    variances, axes = np.linalg.eigh(means.mT @ means)
    variances = variances + 0.05 * variances.mean(1, keepdims=True) + 1e-12 * variances.max()
    return (means @ (axes / np.sqrt(variances)[:, None])[..., ::-1][..., :rank]).swapaxes(0, 1)


def deviance(scores: Array, units: int, components: int = 1) -> Array:
    """Stretch scores, which level off at the number of units, to a chi-squared scale."""
    return -units * components * np.log1p(-np.minimum(scores / units, 1 - 1e-6))


def log_sum_exp(values: Array) -> Array:
    """Return the log of the sum of exponentials over the last axis. SciPy's is far slower."""
    largest = values.max(-1)
    return largest + np.log(np.exp(values - largest[..., None]).sum(-1))


def _weakest(views: list[Responses], contrasts: Array) -> Array:
    return reduce(np.minimum, (view.scores(contrasts) for view in views))


class ProfileTest:
    """Broad and focal windows over one kind of change.

    Attributes
    ----------
    model
        The model whose contrasts the methods take. It is weighted if a small group is the wider.
    names
        The measures that vary; or for a vector, the kind's name.
    levels : shape (units, measures)
        Each unit's standardised mean along the bundle, for scalar measures.
    """

    def __init__(self, kind: ChangeKind, model: LinearModel) -> None:
        self.kind, measures = kind, kind.measures or {kind.name: 1}
        stacked = [v.mT[..., None] if kind.measures else v[:, None] for v in kind.views]
        residuals = residualize(model.nuisance, stacked[0])
        sizes = np.abs(stacked[0]).max((0, 2, 3)) if kind.measures else 1
        varies = residuals.std((0, 2, 3)) > 1e-7 * sizes
        self.names = [name for name, kept in zip(measures, varies, strict=True) if kept]
        if not self.names:
            return
        self.priors = np.array([*measures.values()], float)[varies]
        standardised = _at_unit_variance(residuals[:, varies])
        self.levels = _winsorised(standardised).mean(2)[..., 0]
        self.model = model = model.weighted_for(standardised)
        first, *others = (model.residuals(view[:, varies]) for view in stacked)
        views = [first, *(view for view in others if not np.allclose(view, first))]
        by_node = [_at_unit_variance(view) for view in views]
        overall = [_at_unit_variance(view, (0, 2, 3)) for view in views]
        profiles = [[*map(_winsorised, by_node)], [*map(_whitened, overall)]]
        self._pair = [index for index, name in enumerate(self.names) if name in kind.pair]
        if len(self._pair) == 2:
            turned = (_sum_and_difference(view[:, self._pair]) for view in overall)
            profiles.append([_sum_and_difference(_whitened(view)) for view in turned])
        self._units, _, nodes, _ = first.shape
        self._windows = [_windows(nodes, part > 0) for part in range(len(profiles))]
        self._at_nodes = [model.responses(_as_tests(view, kind.rank)) for view in by_node]
        self._means = [
            [model.responses(_as_tests(windows @ view, kind.rank)) for view in part]
            for (windows, _, _), part in zip(self._windows, profiles, strict=True)
        ]
        self._components = len(self._at_nodes[0].residuals)

    def _deviances(self, contrasts: Array, part: int) -> Array:
        """Return (permutations, measures, windows) of the broad, focal or paired part."""
        scores = _weakest(self._means[part], contrasts)
        scores = scores.reshape(len(contrasts), -1, len(self._windows[part][0]))
        return deviance(scores, self._units, self._components)

    def evidence(self, contrasts: Array) -> Array:
        """Return log likelihood ratios (permutations, broad and focal, each measure and then all).

        Whitening a pair together lets one's change show in the other, so it only counts for all.
        """
        broad, focal, *paired = (
            log_sum_exp(
                (_FOCAL_SHRINKAGE if part else BROAD_SHRINKAGE)
                / 2
                * self._deviances(contrasts, part)
                + log_priors
            )
            for part, (_, log_priors, _) in enumerate(self._windows)
        )
        any_focal = np.hstack([np.delete(focal, self._pair, 1), *paired]) if paired else focal
        pooled = log_sum_exp(broad + np.log(self.priors)), log_sum_exp(any_focal)
        return np.dstack([np.stack([broad, focal], 1), np.stack(pooled, 1)])

    def statistics(self, evidence: Array) -> list[Array]:
        """Join the `evidence` of all permutations into a statistic for each measure, then all."""
        focal = for_sample(self.kind.focal, self._units)
        return [harmonic_mean([*map(neg_log_p, both)], [1 - focal, focal]) for both in evidence.T]

    def best_window(self, observed: Array, measures: Sequence[int]) -> tuple[str, float]:
        """Return which of these measures fits best, and its central node (NaN if everywhere)."""
        windows = []
        for part, (_, _, centres) in enumerate(self._windows):
            tested = self._pair if part == 2 else range(len(self.names))
            for measure, row in zip(tested, self._deviances(observed, part)[0], strict=True):
                if measure in measures:
                    windows.append((row.max(), self.names[measure], centres[row.argmax()]))
        return max(windows, key=lambda window: window[0])[1:]

    def _nominal_neg_log_p(self, scores: Array, contrasts: Array) -> Array:
        """Return -log of a nominal p, which puts all kinds and bundles on one scale."""
        degrees = self._components * (contrasts.shape[1] - 1)
        return -np.log(chdtrc(degrees, deviance(scores, self._units, self._components)) + 1e-300)

    def at_nodes(self, observed: Array) -> Array:
        """Return each node's statistic, from that node's data alone."""
        scores = _weakest(self._at_nodes, observed).reshape(len(self.names), -1)
        return self._nominal_neg_log_p(scores.max(0), observed)

    def largest_at_nodes(self, contrasts: Array) -> Array:
        """Return the largest of `at_nodes`, for each permutation."""
        return self._nominal_neg_log_p(_weakest(self._at_nodes, contrasts).max(1), contrasts)

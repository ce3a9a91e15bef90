"""The profile test: is the mean deviation from the template different anywhere along a bundle?

Everything before `ProfileTest.statistic` is blind to labels.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
from scipy.special import chdtrc

from dmri_dcnn.stats.linear_model import (
    Array,
    LinearModel,
    Responses,
    block_basis,
    extend_basis,
    residualize,
)

_WIDTHS = (0.02, 0.04, 0.08, 0.16, 0.32)
"""Standard deviations of the Gaussian windows, in bundle lengths; one more covers it evenly."""
_PLAIN_SHARE = 0.25
"""Prior weight of the plain window means, against those whitened along the bundle."""
_TAPER = 0.2
_RIDGE = 0.5


@dataclass(frozen=True)
class ChangeKind:
    """One kind of change to scan for.

    Attributes
    ----------
    views : each of the shape (units, nodes, components)
        Ways of measuring the change. A window counts by the view that shows it least.
    weight
        Its share of the profile test.
    axes
        Named directions to test one by one. Without them, components are tested together.
    rank
        Test only this many leading principal components of each window.
    """

    name: str
    views: list[Array]
    weight: float
    axes: Mapping[str, tuple[float, ...]] | None = None
    rank: int | None = None

    def averaged(self, model: LinearModel) -> "ChangeKind":
        """Return the same change with values per unit in place of values per scan."""
        return replace(self, views=[model.average(view) for view in self.views])


def _windows(nodes: int) -> tuple[Array, Array, Array]:
    """Return windows (count, nodes), their prior weights and centres (NaN for the even one)."""
    along = np.linspace(0, 1, nodes)
    windows, priors, centres = [np.ones((1, nodes))], [np.ones(1)], [np.array([np.nan])]
    for width in _WIDTHS:
        middles = np.linspace(0, 1, min(int(1 / width) + 1, nodes))
        windows.append(np.exp(-0.5 * ((along - middles[:, None]) / width) ** 2))
        priors.append(np.full(len(middles), len(middles) ** -0.5))
        centres.append(middles * (nodes - 1))
    return np.vstack(windows), np.concatenate(priors), np.concatenate(centres)


def _equalise_subjects(values: Array, model: LinearModel) -> Array:
    """Scale residuals to one size per subject, so that outliers and wide groups weigh less."""
    residuals = values.reshape(len(values), -1)
    for _ in range(3):
        sizes = np.sqrt(np.square(residuals).mean(1) / model.residual_scale)
        weights = 1 / np.maximum(sizes, 0.5 * sizes.mean())[:, None]
        roots = np.sqrt(weights)
        basis = extend_basis(block_basis(model.blocks, roots[:, 0]), roots * model.adjusted)
        residuals = residualize(basis, roots * residuals) / roots
    residuals *= weights
    return residuals.reshape(values.shape) / residuals.std()


def _whiten_along(values: Array) -> Array:
    """Multiply (rows, nodes, components) by the inverse of a shrunken covariance.

    Half is the sample covariance, tapered with distance, and half its stationary average. A
    window then takes its flanks as a reference, which is what brings out focal changes.
    """
    rows, nodes, components = values.shape
    flat = values.reshape(rows, -1)
    sample = (flat.T @ flat / rows).reshape(nodes, components, nodes, components).swapaxes(1, 2)
    lag = np.arange(nodes) - np.arange(nodes)[:, None]
    by_lag = np.array([sample.trace(offset) for offset in range(1 - nodes, nodes)]) / nodes
    taper = np.exp(-0.5 * (lag / (_TAPER * nodes)) ** 2)[..., None, None]
    covariance = ((taper * sample + by_lag[lag + nodes - 1]) / 2).swapaxes(1, 2)
    covariance = covariance.reshape(flat.shape[1], -1) + _RIDGE * np.eye(flat.shape[1])
    return np.linalg.solve(covariance, flat.T).T.reshape(values.shape)


def _principal_axes(means: Array) -> tuple[Array, Array]:
    """Return principal variances and axes of means (units, windows, components).

    The variances are slightly shrunken, and the largest comes first.
    """
    variances, axes = np.linalg.eigh(means.transpose(1, 2, 0) @ means.transpose(1, 0, 2))
    variances = variances + 0.05 * variances.mean(1, keepdims=True) + 1e-12 * variances.max()
    return variances[:, ::-1], axes[..., ::-1]


def _standardise(means: Array, rank: int | None) -> Array:
    """Return each window's leading principal components, at equal variance."""
    variances, axes = _principal_axes(means)
    return (means.swapaxes(0, 1) @ (axes / np.sqrt(variances)[:, None])[..., :rank]).swapaxes(0, 1)


def _deviance(scores: Array, units: int, components: int) -> Array:
    """Stretch scores, which level off at the number of units, to a chi-squared scale."""
    return -units * components * np.log1p(-np.minimum(scores / units, 1 - 1e-6))


def _window_means(residuals: Array, windows: Array, kind: ChangeKind, model: LinearModel) -> Array:
    """Return the plain and then the whitened means, shape (units, tests, components)."""
    units, nodes, components = residuals.shape
    if kind.axes is None:
        values = _equalise_subjects(residuals, model)
        separate = values.swapaxes(1, 2).reshape(-1, nodes, 1)
        whitened = _whiten_along(separate).reshape(-1, components, nodes).swapaxes(1, 2)
        return _standardise(np.hstack([windows @ values, windows @ whitened]), kind.rank)
    spread = residuals.std((0, 1)) + 1e-6 * residuals.std()
    values = _equalise_subjects(residuals / spread, model)
    plain = windows @ values
    variances, axes = _principal_axes(plain)
    plain = np.einsum("uwi,wij->uwj", plain, (axes / variances[:, None]) @ axes.mT)
    # The best test of a change along an axis weighs it by the inverse covariance.
    directions = np.array(list(kind.axes.values())) / spread
    means = np.hstack([plain, windows @ _whiten_along(values)]) @ directions.T
    means = means.reshape(units, -1, 1)
    return means / (means.std(0) + 1e-100)


def _weakest(views: list[Responses], contrasts: Array) -> Array:
    return reduce(np.minimum, (view.scores(contrasts) for view in views))


class ProfileTest:
    """A test of one kind of change, over windows of every width and position."""

    def __init__(self, kind: ChangeKind, model: LinearModel) -> None:
        self.kind = kind
        first, *others = (residualize(model.nuisance, view) for view in kind.views)
        views = [first, *(view for view in others if not np.allclose(view, first))]
        self._units, nodes, _ = first.shape
        windows, priors, centres = _windows(nodes)
        self._nodes = [model.responses(_standardise(view, kind.rank)) for view in views]
        self._windows = [
            model.responses(_window_means(view, windows, kind, model)) for view in views
        ]
        self._names = list(kind.axes or [kind.name])
        priors = np.outer([_PLAIN_SHARE, 1 - _PLAIN_SHARE], priors)
        self._log_priors = np.log(priors / priors.sum()).repeat(len(self._names))
        self._centres = np.tile(centres, 2).repeat(len(self._names))

    def _evidence(self, contrasts: Array) -> Array:
        components = len(self._windows[0].residuals)
        return _deviance(_weakest(self._windows, contrasts), self._units, components) / 2

    def statistic(self, contrasts: Array) -> Array:
        """Return the log of the likelihood ratio averaged over windows, for each permutation.

        Parameters
        ----------
        contrasts : shape (permutations, columns, units)
            As `LinearModel.contrasts` returns them.
        """
        evidence = self._evidence(contrasts) + self._log_priors
        largest = evidence.max(1)
        return largest + np.log(np.exp(evidence - largest[:, None]).sum(1))

    def best_window(self, observed: Array) -> tuple[str, float]:
        """Return the best-fitting change's name and central node (NaN if it is everywhere)."""
        best = self._evidence(observed)[0].argmax()
        return self._names[best % len(self._names)], self._centres[best]

    def _nominal_neg_log_p(self, scores: Array, contrasts: Array) -> Array:
        """Return -log of a nominal p, which puts all kinds and bundles on one scale."""
        components = len(self._nodes[0].residuals)
        degrees = components * (contrasts.shape[1] - 1)
        return -np.log(chdtrc(degrees, _deviance(scores, self._units, components)) + 1e-300)

    def at_nodes(self, observed: Array) -> Array:
        """Return each node's statistic, from that node's data alone."""
        return self._nominal_neg_log_p(_weakest(self._nodes, observed)[0], observed)

    def largest_at_nodes(self, contrasts: Array) -> Array:
        """Return the largest of `at_nodes`, for each permutation."""
        return self._nominal_neg_log_p(_weakest(self._nodes, contrasts).max(1), contrasts)

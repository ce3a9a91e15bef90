"""Adjusted means and effect sizes, with 95% intervals that allow for unequal variances."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import fdtri, stdtrit

from dmri_dcnn.stats.linear_model import Array, LinearModel, basis_of, extend_basis, residualize


@dataclass(frozen=True)
class Estimate:
    """An estimate with the bounds of its 95% interval."""

    value: Array
    low: Array
    high: Array


class Effects:
    """Least-squares effects of the predictor on responses of the shape (units, ...).

    The first axis of every result is the contrast: each level against the first, or one
    standard deviation of a continuous predictor.
    """

    def __init__(self, model: LinearModel) -> None:
        self._model = model
        columns = residualize(model.nuisance, model.predictor[:, 1:])
        self._estimator = np.linalg.pinv(columns)
        self._full = extend_basis(model.nuisance, columns)
        # A person's visits are one cluster; otherwise each unit is its own.
        clusters = model.blocks if model.within_person else np.arange(len(columns))
        cells = np.unique(clusters, return_inverse=True)[1], np.arange(len(columns))
        corrected = [self._unbiased(sparse.csr_array((row, cells))) for row in self._estimator]
        self._sums = [sums for sums, _ in corrected]
        self._degrees = np.array([degrees for _, degrees in corrected])

    def _unbiased(self, sums: sparse.csr_array) -> tuple[sparse.csr_array, float]:
        """Return cluster sums rescaled for leverage (HC2), and their degrees of freedom.

        The degrees of freedom are Bell and McCaffrey's.
        """
        fitted, total = sums @ self._full, sums.power(2).sum(1)
        kept = total - fitted.power(2).sum(1)
        scale = np.sqrt(total / np.maximum(kept, 1e-9 * total.max()))
        diagonal, rescale = kept * scale**2, sparse.diags_array(scale)
        # The degrees are tr(G)² / tr(G²), for G = diag(total) - fitted fittedᵀ after rescaling.
        squares = diagonal @ diagonal + _off_diagonal_squares(rescale @ fitted, scale > 10)
        return rescale @ sums, diagonal.sum() ** 2 / squares

    def _variances(self, residuals: Array) -> Array:
        """Return the variance of each contrast's estimate, summed over axes after the second."""
        flat = residuals.reshape(len(residuals), -1)
        squares = np.array(
            [np.square(sums.astype(flat.dtype) @ flat).sum(0) for sums in self._sums]
        )
        return squares.reshape(len(squares), residuals.shape[1], -1).sum(2)

    def means(self, values: Array) -> Array:
        """Return the mean of each level, with the covariates at their averages over all units."""
        differences = np.tensordot(self._estimator, values, 1)
        reference = values.mean(0) - np.tensordot(self._model.shares[1:], differences, 1)
        return np.concatenate([reference[None], reference + differences])

    def difference(self, values: Array) -> Estimate:
        """Estimate each contrast in the unit of ``values``, which is (units, columns)."""
        value = self._estimator @ values
        error = np.sqrt(self._variances(residualize(self._full, values)))
        margin = stdtrit(self._degrees, 0.975)[:, None] * error
        return Estimate(value, value - margin, value + margin)

    def standardised(self, values: Array) -> Estimate:
        """Return Cohen's d: the difference over the residual standard deviation.

        That includes the differences between people, also when visits are compared within them.
        The interval allows for the uncertainty of that deviation. NaN where nothing varies.
        """
        model, fitted = self._model, self._full
        degrees = model.residual_degrees
        if model.within_person:
            terms = np.ones(len(values)), model.predictor, model.covariates, model.technical
            fitted, degrees = basis_of(np.column_stack(terms)), len(np.unique(model.blocks)) - 1
        squares = np.square(residualize(fitted, values)).sum(0)
        deviation = np.sqrt(squares / (len(values) - fitted.shape[1]))
        deviation[deviation <= 1e-9 * np.abs(values).max(0)] = np.nan
        raw = self.difference(values)
        d = raw.value / deviation
        margin = np.hypot((raw.high - raw.value) / deviation, 1.96 * d / np.sqrt(2 * degrees))
        return Estimate(d, d - margin, d + margin)

    def lengths(self, vectors: Array) -> Estimate:
        """Estimate the lengths of the difference in vectors (units, nodes, components).

        The first column is their root mean square, and the rest are the nodes. An interval is the
        length plus or minus the radius of a confidence ball, by Satterthwaite's approximation. It
        is conservative, and holds where the true length is 0.
        """
        squared = np.square(np.tensordot(self._estimator, vectors, 1)).sum(-1)
        residuals = residualize(self._full.astype(vectors.dtype), vectors)
        variance = self._variances(residuals)
        squared, variance = (np.column_stack([part.mean(1), part]) for part in (squared, variance))
        samples = [residuals.reshape(len(vectors), -1), *residuals.swapaxes(0, 1)]
        dimension = np.array([_effective_dimension(sample) for sample in samples])
        radius = np.sqrt(variance * fdtri(dimension, dimension * self._degrees[:, None], 0.95))
        value = np.sqrt(squared)
        return Estimate(value, np.maximum(value - radius, 0), value + radius)


def _off_diagonal_squares(rows: sparse.csr_array, long: NDArray[np.bool_]) -> float:
    """Return the sum of (rowᵢ · rowⱼ)² over i ≠ j, without forming every pair.

    That takes a difference, which the few ``long`` rows would drown in rounding error.
    """
    many, few = rows[~long], rows[long]
    among_many = (many.T @ many).power(2).sum() - np.square(many.power(2).sum(1)).sum()
    with_few = sparse.hstack([few @ many.T, sparse.triu(few @ few.T, 1)])
    return among_many + 2 * with_few.power(2).sum()


def _effective_dimension(residuals: Array) -> float:
    """Return (Σλ)² / Σλ² of the covariance, from at most 100 of the rows."""
    rows = residuals[:: -(-len(residuals) // 100)]
    gram = (rows @ rows.T).astype(float)
    return max(gram.trace() ** 2 / (np.square(gram).sum() + 1e-100), 1)

"""The linear model of one bundle, and the studentised score that every test part uses."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Array = NDArray[np.floating]

_PRIOR_DEGREES = 4
"""Weight, in subjects, of the pooled variance against a group's own."""
_SMALL, _WIDER, _WIDEST = 0.8, 1.1, 10
"""A group is weighted down if it has at most this share of the largest's size, and is this wide."""


def _unit_columns(columns: Array) -> Array:
    norms = np.linalg.norm(columns, axis=0)
    return columns[:, norms > 0] / norms[norms > 0]


def _leading_axes(columns: Array) -> Array:
    """Return an orthonormal basis of columns of at most unit length, ignoring rounding error."""
    left, sizes, _ = np.linalg.svd(columns, full_matrices=False)
    return left[:, sizes > 1e-9]


def basis_of(columns: Array) -> Array:
    """Return an orthonormal basis of the columns' span, whatever their units."""
    return _leading_axes(_unit_columns(columns))


def residualize(basis: Array | sparse.csr_array, values: Array) -> Array:
    """Return ``values`` less their projection on an orthonormal basis.

    Parameters
    ----------
    basis : shape (rows, rank)
    values : shape (rows, ...)
    """
    flat = values.reshape(len(values), -1)
    return (flat - basis @ (basis.T @ flat)).reshape(values.shape)


def extend_basis(basis: sparse.csr_array, columns: Array) -> sparse.csr_array:
    """Return an orthonormal basis that also spans these columns."""
    # The second removal takes what rounding leaves of the first.
    added = _leading_axes(residualize(basis, residualize(basis, _unit_columns(columns))))
    return sparse.hstack([basis, sparse.csr_array(added)], format="csr") if added.size else basis


def block_basis(blocks: NDArray[np.intp], scale: Array | float = 1.0) -> sparse.csr_array:
    """Return an orthonormal basis of one intercept per block, with rows scaled by ``scale``.

    It is sparse because pairs or families make the blocks almost as many as the units.
    """
    column, scale = np.unique(blocks, return_inverse=True)[1], np.full(len(blocks), scale)
    values = scale / np.sqrt(np.bincount(column, scale**2))[column]
    return sparse.csr_array((values, column, np.arange(len(blocks) + 1)))


def averaging_by(unit: NDArray[np.intp]) -> sparse.coo_array:
    """Return the matrix (units, scans) that averages each unit's scans, ordered by unit code."""
    _, row, sizes = np.unique(unit, return_inverse=True, return_counts=True)
    return sparse.coo_array((1 / sizes[row], (row, np.arange(len(unit)))))


@dataclass(frozen=True)
class LinearModel:
    """The design for the scans that have one bundle.

    A *unit* is what is permuted: a scan, or a person whose scans are averaged.

    Attributes
    ----------
    averaging : shape (units, scans)
    predictor : shape (units, columns)
        One indicator per level; for a continuous predictor x, the columns -x and x.
    blocks : shape (units,)
        Integer codes. Units are permuted within blocks, and each block has its own intercept.
    covariates : shape (units, columns)
        Those the user named.
    technical : shape (units, columns)
        Measured properties of the scans. They are adjusted for, but do not shape the permutation.
    within_person
        Each block is one person. Visits need not be equally alike, so they are not shuffled: a
        permutation reverses the person's whole predictor or keeps it. For a pair that is a swap.
    weights : shape (units,)
        Each unit's row is multiplied by its weight, as in weighted least squares.
    """

    averaging: sparse.coo_array
    predictor: Array
    blocks: NDArray[np.intp]
    covariates: Array
    technical: Array
    within_person: bool = False
    weights: Array | float = 1.0

    def average(self, values: Array) -> Array:
        """Average values per scan (scans, ...) into values per unit (units, ...)."""
        units, scans = self.averaging.shape
        if units == scans:
            return values[self.averaging.col[self.averaging.row.argsort()]]
        return (self.averaging @ values.reshape(scans, -1)).reshape(units, *values.shape[1:])

    @cached_property
    def as_named(self) -> "LinearModel":
        """Return the model without its technical covariates."""
        return replace(self, technical=self.technical[:, :0]) if self.technical.size else self

    @cached_property
    def adjusted(self) -> Array:
        """Return the columns that are adjusted for, besides the blocks' intercepts."""
        return np.hstack([self.covariates, self.technical])

    @cached_property
    def nuisance(self) -> sparse.csr_array:
        """Return an orthonormal basis of everything that is adjusted for."""
        return extend_basis(block_basis(self.blocks, self.weights), self._weighted(self.adjusted))

    def _weighted(self, values: Array) -> Array:
        return (self.weights * values.T).T

    def residuals(self, values: Array) -> Array:
        """Return weighted values (units, ...) less what the nuisance explains."""
        return residualize(self.nuisance, self._weighted(values))

    def weighted_for(self, values: Array) -> "LinearModel":
        """Return the model in which small groups are no wider than the largest, in these values.

        Permuting would deal a small, wide group the narrow values of the others, and its mean would
        then seem surer than it is. With its rows scaled down, all are exchangeable again. Other
        designs need no weights, and keep their exact test.
        """
        sizes = self.predictor.sum(0)
        if self.within_person or self.predictor.min() < 0 or sizes.min() > _SMALL * sizes.max():
            return self
        full = extend_basis(self.nuisance, self.predictor[:, 1:])
        squares = np.square(residualize(full, values)).reshape(len(values), -1).sum(1)
        degrees = np.maximum((1 - full.power(2).sum(1)) @ self.predictor, 1e-9)
        spreads = np.sqrt(squares @ self.predictor / degrees)
        ratios = spreads / (spreads[sizes.argmax()] + 1e-100)
        wide = (ratios > _WIDER) & (sizes <= _SMALL * sizes.max())
        scales = np.where(wide, np.minimum(ratios, _WIDEST), 1)
        return replace(self, weights=1 / (self.predictor @ scales)) if wide.any() else self

    @cached_property
    def residual_scale(self) -> Array:
        """Return each unit's residual variance, relative to the mean.

        It is small in a rare level of a covariate.
        """
        kept = np.maximum(1 - self.nuisance.power(2).sum(1), 1e-8)
        return kept / kept.mean()

    @cached_property
    def first_pairs(self) -> NDArray[np.intp]:
        """Return the first two units of each unit's block, shape (2, units)."""
        ordered = np.argsort(self.blocks, kind="stable")
        starts = np.searchsorted(self.blocks[ordered], self.blocks)
        return ordered[[starts, starts + 1]]

    @property
    def residual_degrees(self) -> int:
        """Return degrees of freedom that the predictor and the nuisance leave."""
        return len(self.blocks) - self.nuisance.shape[1] - self.predictor.shape[1] + 1

    @property
    def information_kept(self) -> float:
        """Return the share of the predictor's variance that the technical covariates leave."""
        kept = self.residuals(self.predictor)
        return float(np.square(kept).sum() / np.square(self.exchangeable).sum())

    @cached_property
    def exchangeable(self) -> Array:
        """Return the rows that are permuted: the predictor less what the covariates explain."""
        return self.as_named.residuals(self.predictor)

    @cached_property
    def shares(self) -> Array:
        """Return the share of the units that each column of the predictor stands for."""
        continuous = self.predictor.min() < 0
        return np.array([0.5, 0.5]) if continuous else self.predictor.mean(0)

    def contrasts(self, orders: NDArray[np.intp]) -> Array:
        """Return the permuted predictors less the nuisance.

        This is the scheme of Dekker et al. (2007), which PALM has called Smith's.

        Parameters
        ----------
        orders : shape (permutations, units)

        Returns
        -------
        shape (permutations, columns, units)
        """
        if self.within_person:
            first, second = self.first_pairs
            shuffled = np.sign(orders[:, second] - orders[:, first])[:, None] * self.exchangeable.T
        else:
            shuffled = self.exchangeable.T[:, orders].swapaxes(0, 1)
        shuffled = np.ascontiguousarray(
            residualize(self.nuisance, shuffled.reshape(-1, len(self.blocks)).T).T
        )
        return shuffled.reshape(len(orders), -1, len(self.blocks))

    def memberships(self, contrasts: Array) -> Array:
        """Return weights over the units whose weighted sums are the groups' adjusted means.

        Without covariates they are 1/n within a group and 0 outside it. A continuous predictor
        gives one standard deviation below and above its mean. The shape is that of ``contrasts``.
        """
        units = len(self.blocks)
        lengths = np.sqrt((1 / self.shares - 1) / units)[:, None]
        norms = np.linalg.norm(contrasts, axis=2, keepdims=True)
        return 1 / units + lengths * contrasts / np.where(norms > 1e-9, norms, np.inf)

    def responses(self, values: Array) -> "Responses":
        """Prepare values of the shape (units, windows, components) for testing."""
        residuals = residualize(self.nuisance, values)
        energy = np.square(residuals).sum(2)
        pooled = energy.mean(0)
        squares = np.square(self.exchangeable)
        degrees = (squares.sum(0) ** 2 / np.square(squares).sum(0)).min()
        share = degrees / (degrees + _PRIOR_DEGREES)
        energy = share * energy / self.residual_scale[:, None] + (1 - share) * pooled
        # Rounding error in a response that the nuisance explains fully must not be tested.
        energy += 1e-16 * np.square(values).mean() + 1e-100
        return Responses(np.ascontiguousarray(residuals.transpose(2, 0, 1)), energy)


@dataclass(frozen=True)
class Responses:
    """Residuals (components, units, windows), and each unit's variance (units, windows)."""

    residuals: Array
    energy: Array

    def scores(self, contrasts: Array) -> Array:
        """Return heteroscedasticity-robust score statistics, shape (permutations, windows).

        For one contrast a this is ‖Σ aᵢrᵢ‖² / Σ aᵢ²‖rᵢ‖², whose null mean is about 1 however
        the groups' variances differ. Several contrasts are made orthogonal under that variance.

        Parameters
        ----------
        contrasts : shape (permutations, columns, units)
            As `LinearModel.contrasts` returns them.
        """
        columns = list(contrasts.swapaxes(0, 1)[1:])
        sums = [column @ self.residuals for column in columns]
        variance = [
            [(column * other) @ self.energy for other in columns[: row + 1]]
            for row, column in enumerate(columns)
        ]
        total = np.zeros(sums[0].shape[1:])
        for j in range(len(columns)):
            # A permutation that the nuisance explains fully has no contrast left, and scores 0.
            pivot = variance[j][j] + 1e-14 * self.energy.mean(0)
            total += np.einsum("cmw,cmw->mw", sums[j], sums[j]) / pivot
            for k in range(j + 1, len(columns)):
                slope = variance[k][j] / pivot
                sums[k] -= slope * sums[j]
                for i in range(j + 1, k + 1):
                    variance[k][i] -= slope * variance[i][j]
        return total

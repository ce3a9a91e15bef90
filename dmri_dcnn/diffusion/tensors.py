"""Fit diffusion tensors to many voxels at once."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dmri_dcnn.diffusion.gradients import Gradients
from dmri_dcnn.diffusion.noise import SAMPLE_VOXELS, signal_to_noise
from dmri_dcnn.diffusion.scalars import (
    COLUMNS,
    ROWS,
    Array,
    compose,
    principal_axes,
    to_components,
    to_matrices,
)
from dmri_dcnn.errors import InputError

EIGENVALUE_FLOOR = 1e-5
"""In mm²/s: about 1% of tissue's diffusivity."""

_B_UNIT = 1000
_MAX_B_SLACK = 1.03
_WORST_CONDITION = 100
_VOXELS_PER_PASS = 2048


@dataclass(frozen=True)
class TensorFit:
    """Tensors in mm²/s and in the gradients' axes; all zero at unusable voxels.

    Attributes
    ----------
    components : shape (voxels, 6), in NIfTI order
    eigenvalues : shape (voxels, 3), ascending
    floored
        The number of voxels with an eigenvalue that was raised to `EIGENVALUE_FLOOR`.
    """

    components: Array
    eigenvalues: Array
    principal: Array
    usable: NDArray[np.bool_]
    floored: int
    snr: float | None = None


def design_matrix(gradients: Gradients) -> Array:
    """Return the matrix that maps six components in µm²/ms, and log S0, to the log signal."""
    products = gradients.directions[:, ROWS] * gradients.directions[:, COLUMNS]
    weighting = -gradients.bvals[:, None] / _B_UNIT * products * np.where(ROWS == COLUMNS, 1, 2)
    return np.column_stack([weighting, np.ones(len(products))])


def low_shells(gradients: Gradients, max_b: float) -> Gradients:
    """Select the shells up to ``max_b``, and as few more as it takes to determine a tensor."""
    for shell in gradients.shells:
        chosen = gradients.select(gradients.shell_of <= max(shell, max_b * _MAX_B_SLACK))
        unit_b = Gradients(np.sign(chosen.bvals) * _B_UNIT, chosen.directions, chosen.volumes)
        if (
            chosen.distinct_directions >= 6
            and np.linalg.cond(design_matrix(unit_b)[:, :6]) < _WORST_CONDITION
        ):
            return chosen
    raise InputError(
        f"A tensor needs at least 6 directions spread over the sphere, and the "
        f"{gradients.distinct_directions} here do not determine one. Supply the whole series."
    )


def _solve(design: Array, weights: Array, values: Array) -> Array:
    """Solve weighted least squares for each column: (parameters, voxels), NaN where singular.

    Elimination runs over all voxels together: LAPACK would be called once for each.
    """
    size = design.shape[1]
    rows, columns = np.triu_indices(size)
    upper = (design[:, rows] * design[:, columns]).T @ weights
    normal = np.split(upper, np.cumsum(np.arange(size, 1, -1)))
    smallest = [1e-9 * row[0] for row in normal]
    right = design.T @ (weights * values)
    for j, row in enumerate(normal):
        row[0] = np.where(row[0] > smallest[j], row[0], np.nan)
        factors = row[1:] / row[0]
        for k, factor in enumerate(factors, 1):
            normal[j + k] -= factor * row[k:]
        right[j + 1 :] -= factors * right[j]
    for j in reversed(range(size)):
        right[j] = (right[j] - (normal[j][1:] * right[j + 1 :]).sum(0)) / normal[j][0]
    return right


def _weighted_fit(design: Array, inverse: Array, signal: Array) -> Array:
    """Fit the log signal by weighted least squares (Salvador et al. 2005).

    The weights are the squared signal that an unweighted fit predicts.
    """
    valid = np.isfinite(signal) & (signal > 0)
    gaps = np.flatnonzero(~valid.all(0))
    logs = np.log(np.where(valid, signal, 1) if len(gaps) else signal, dtype=float)
    first, valid = inverse @ logs, valid[:, gaps]
    if len(gaps):
        first[:, gaps] = _solve(design, valid.astype(float), logs[:, gaps])
    weights = 2 * design @ first
    weights -= weights.max(0)
    np.exp(weights, out=weights)
    weights[:, gaps] *= valid
    parameters = _solve(design, weights, logs)
    unweighted = ~design[:, :6].any(1)
    parameters[:, gaps[(valid.mean(0) < 0.5) | ~valid[unweighted].any(0)]] = np.nan
    return parameters


def _nonlinear_fit(signal: Array, gradients: Gradients, method: str, sigma: float | None) -> Array:
    """Fit each voxel's finite samples with DIPY, and return components (voxels, 6) in mm²/s."""
    from dipy.core.gradients import gradient_table
    from dipy.reconst.dti import TensorModel

    options = {"sigma": sigma} if method == "restore" and sigma else {}
    components = np.empty((signal.shape[1], 6))
    patterns, pattern_of = np.unique(np.isfinite(signal), axis=1, return_inverse=True)
    for index, rows in enumerate(patterns.T):
        table = gradient_table(gradients.bvals[rows], bvecs=gradients.directions[rows])
        model = TensorModel(table, fit_method=method.upper(), **options)
        voxels = pattern_of.ravel() == index
        components[voxels] = model.fit(signal[rows][:, voxels].T.astype(float)).lower_triangular()
    return components


def positive_definite(components: Array, snr: float | None = None) -> TensorFit:
    """Floor the eigenvalues of components (voxels, 6); rows of NaN or zeros are unusable."""
    usable = np.asarray(np.isfinite(components).all(1) & components.any(1))
    components = np.where(usable[:, None], components, 0)
    eigenvalues, principal = np.zeros((2, len(components), 3))
    eigenvalues[usable], principal[usable] = principal_axes(components[usable])
    low = usable & (eigenvalues[:, 0] < EIGENVALUE_FLOOR)
    values, vectors = np.linalg.eigh(to_matrices(components[low]))
    eigenvalues[low] = np.maximum(values, EIGENVALUE_FLOOR)
    components[low] = to_components(compose(eigenvalues[low], vectors))
    return TensorFit(components, eigenvalues, principal, usable, int(low.sum()), snr)


def fit_tensors(signal: Array, gradients: Gradients, method: str = "wls") -> TensorFit:
    """Fit a signal of the shape (volumes, voxels) by ``wls``, ``nlls`` or ``restore``.

    Samples that are not positive have no logarithm and are ignored. A voxel is unusable if that
    takes over half of its samples or all of its b=0, or leaves the tensor undetermined.
    """
    design = design_matrix(gradients)
    inverse = np.linalg.pinv(design)
    starts = range(0, signal.shape[1], _VOXELS_PER_PASS)
    parameters = np.hstack(
        [_weighted_fit(design, inverse, signal[:, at : at + _VOXELS_PER_PASS]) for at in starts]
    )
    usable = np.flatnonzero(np.isfinite(parameters).all(0))
    if not len(usable):
        raise InputError("No voxel holds a usable signal. Check the image and its mask.")
    sample = usable[:: -(-len(usable) // SAMPLE_VOXELS)]
    b0 = signal[np.ix_(gradients.bvals == 0, sample)].mean(0)
    predicted = np.exp(np.minimum(design @ parameters[:, sample], 80))
    snr = signal_to_noise(signal[:, sample] - predicted, design.shape[1], b0)
    components = parameters[:6].T / _B_UNIT
    if method != "wls":
        sigma = float(np.nanmedian(b0[b0 > 0.5 * np.nanmean(b0)])) / snr if snr else None
        components[usable] = _nonlinear_fit(signal[:, usable], gradients, method, sigma)
    return positive_definite(components, snr)

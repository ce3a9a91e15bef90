"""Orientation distribution functions (ODFs), as spherical harmonics in world axes."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import numpy as np
from dipy.core.gradients import gradient_table
from dipy.core.sphere import Sphere
from dipy.data import get_sphere
from dipy.reconst import shm, shore

from dmri_dcnn.diffusion.gradients import Gradients
from dmri_dcnn.diffusion.noise import signal_to_noise
from dmri_dcnn.diffusion.scalars import Array
from dmri_dcnn.errors import InputError
from dmri_dcnn.geometry.healpix import harmonics

BASIS = "tournier07, not legacy (MRtrix3)"
SPHERE = "repulsion724"
_SHORE_ZETA = 700
_SHORE_PENALTY = 1e-8
_SHORE_COEFFICIENTS = {4: 22, 6: 50}


@dataclass(frozen=True)
class OdfModel:
    """An ODF model, ``shore`` or ``csa`` (constant solid angle), and its top harmonic order."""

    name: str
    order: int

    def shortfall(self, gradients: Gradients) -> str | None:
        """Say what the gradients lack for this model, if anything."""
        directions = (self.order + 1) * (self.order + 2) // 2
        volumes = _SHORE_COEFFICIENTS[self.order] if self.name == "shore" else directions
        if gradients.distinct_directions >= directions and (gradients.bvals > 0).sum() >= volumes:
            return None
        return (
            f"{self.name.upper()} of order {self.order} needs {volumes} weighted volumes in "
            f"{directions} directions, but there are {(gradients.bvals > 0).sum()} in "
            f"{gradients.distinct_directions}. Analyse tensors, or supply the whole series."
        )


def choose_model(gradients: Gradients) -> OdfModel:
    """Choose SHORE for several shells and CSA for one.

    The order is 6 if there are enough directions, and otherwise 4.
    """
    model = OdfModel("shore" if len(gradients.shells) > 1 else "csa", 6)
    return OdfModel(model.name, 4) if model.shortfall(gradients) else model


@cache
def directions() -> Array:
    """Return one of each opposite pair among the 724 directions.

    The other half are their negatives, in the same order.
    """
    return get_sphere(name=SPHERE).vertices[:362]


@cache
def _to_stored(model: OdfModel) -> Array:
    """Return the matrix from DIPY's coefficients to the stored ones, the same for every scan."""
    with _dipy_basis():
        if model.name == "shore":
            on_sphere = shore.shore_matrix_odf(model.order, _SHORE_ZETA, directions())
        else:
            sphere = Sphere(xyz=directions())
            on_sphere = shm.real_sh_descoteaux(model.order, sphere.theta, sphere.phi)[0]
    return np.linalg.pinv(harmonics(directions().astype(float), model.order)) @ on_sphere


@contextmanager
def _dipy_basis() -> Iterator[None]:
    """Silence DIPY's warning about its legacy basis, which never leaves this module."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", PendingDeprecationWarning)
        yield


class OdfFitter:
    """A model's fixed matrices for one gradient table."""

    def __init__(self, model: OdfModel, gradients: Gradients) -> None:
        if shortfall := model.shortfall(gradients):
            raise InputError(shortfall)
        self._unweighted = gradients.bvals == 0
        table = gradient_table(gradients.bvals, bvecs=gradients.directions, b0_threshold=0)
        to_stored = _to_stored(model)
        self._csa = None
        with _dipy_basis():
            if model.name == "csa":
                self._csa = shm.CsaOdfModel(table, model.order)
                self._matrix = to_stored
                self._signal_basis = np.ones((len(gradients.bvals), len(to_stored) + 1))
                self._signal_basis[:, 1:] = 0
                self._signal_basis[~self._unweighted, 1:] = self._csa.B
            else:
                basis = self._signal_basis = shore.shore_matrix(model.order, _SHORE_ZETA, table)
                penalty = shore.n_shore(model.order) + shore.l_shore(model.order)
                solver = np.linalg.solve(basis.T @ basis + _SHORE_PENALTY * penalty, basis.T)
                self._matrix = to_stored @ solver
                self._fitted_b0 = basis[self._unweighted][0] @ solver

    def fit(self, signal: Array) -> Array:
        """Fit coefficients (voxels, count) to a signal (volumes, voxels); zero where unusable."""
        if self._csa is None:
            # One pass over the signal. A sample that is not finite spoils all of its voxel's rows.
            with np.errstate(invalid="ignore"):
                rows = np.vstack([self._matrix, self._fitted_b0, self._unweighted]) @ signal
            usable = np.isfinite(rows[-1]) & (rows[-2:] > 0).all(0)
            rows[:, ~usable] = 0
            rows[:-2] /= np.where(usable, rows[-2], 1)
            return rows[:-2].T
        usable = np.isfinite(signal).all(0) & (signal[self._unweighted].sum(0) > 0)
        coefficients = np.zeros((signal.shape[1], len(self._matrix)))
        if usable.any():
            fit = self._csa.fit(signal[:, usable].T.astype(float))
            coefficients[usable] = fit.shm_coeff @ self._matrix.T
        return coefficients

    def signal_to_noise(self, signal: Array) -> float | None:
        """Estimate the SNR from the residuals of a signal (volumes, voxels)."""
        basis = self._signal_basis
        residuals = signal - basis @ np.linalg.pinv(basis, rtol=1e-8) @ signal
        rank = int(np.linalg.matrix_rank(basis, rtol=1e-8))
        return signal_to_noise(residuals, rank, signal[self._unweighted].mean(0))


def square_root_odfs(coefficients: Array, rotation: Array) -> tuple[Array, Array]:
    """Return unit vectors (voxels, 362) of rotated ODFs, and each ODF's negative share.

    Negative values become 0 before the rest are scaled to sum to 1. An ODF is equal at opposite
    directions, so these half-vectors are as far apart as the full points of S^723.
    """
    order = round((np.sqrt(8 * coefficients.shape[1] + 1) - 3) / 2)
    values = coefficients @ harmonics(directions() @ rotation, order).T.astype(coefficients.dtype)
    negative = (values < 0).mean(1)
    np.maximum(values, 0, out=values)
    values /= values.sum(1, keepdims=True)
    return np.sqrt(values, out=values), negative

"""The paper's statistic (Zhen et al. 2019, section 4.2.2): the distance of the groups' weights."""

import time

import numpy as np
import torch

from dmri_dcnn.geometry.manifold import Manifold
from dmri_dcnn.settings import PermtestSettings
from dmri_dcnn.stats.linear_model import Array, LinearModel, basis_of, residualize
from dmri_dcnn.training.devices import resolve_device
from dmri_dcnn.training.group_fit import FITS


def principal_coordinates(rows: Array) -> Array:
    """Return ``rows`` with the same inner products, in as few columns as that takes.

    Only distances matter, and the weights move in far fewer directions than there are. The
    smaller side is diagonalised, so the cost is linear in the larger.
    """
    wide = len(rows) <= rows.shape[1]
    sizes, axes = np.linalg.eigh(rows @ rows.T if wide else rows.T @ rows)
    kept = sizes >= 1e-10 * sizes[-1]
    return axes[:, kept] * np.sqrt(sizes[kept]) if wide else rows @ axes[:, kept]


class WeightDistance:
    """The squared distance between the groups' weights, over its robust variance.

    The weights are those of the DCNN, or of the baseline that ``settings.model`` names.
    """

    def __init__(
        self,
        manifold: Manifold,
        tangents: Array,
        measured: np.ndarray,
        model: LinearModel,
        settings: PermtestSettings,
        *,
        start: int = 0,
    ) -> None:
        self._model, self._settings = model, settings
        self._device = resolve_device(settings.device)
        if model.covariates.size:
            # Losses are quadratic, so what a covariate does to the mean profile has to go first.
            per_scan = (model.averaging.T > 0) @ model.covariates
            basis = basis_of(per_scan - per_scan.mean(0)).astype(tangents.dtype)
            tangents = residualize(basis, tangents)
        inputs = (torch.from_numpy(array).to(self._device) for array in (tangents, measured))
        fit = FITS[settings.model]
        self._fit = fit(manifold, *inputs, steps=settings.steps, start=start)
        influences = model.average(self._fit.influences().cpu().numpy())
        self._influences = model.responses(principal_coordinates(influences)[:, None])

    def __call__(self, contrasts: Array) -> Array:
        """Return the statistic for each of the contrasts (permutations, columns, units)."""
        if self._settings.method == "linear":
            return self._influences.scores(contrasts)[:, 0]
        return self._refit(self._model.memberships(contrasts))

    def _fine_tune(self, memberships: Array, steps: int | None = None) -> Array:
        by_scan = (memberships @ self._model.averaging).reshape(-1, self._model.averaging.shape[1])
        weights = self._fit.fine_tune(torch.from_numpy(by_scan).to(self._device), steps)
        return weights.cpu().double().numpy().reshape(*memberships.shape[:2], -1)

    def _refit(self, memberships: Array) -> Array:
        shares, weights = self._model.shares, self._fine_tune(memberships)
        spread = np.square(weights - (shares @ weights)[:, None]).sum(2) @ shares
        energy = self._influences.energy[:, 0]
        variance = np.square(memberships - 1 / len(energy)) @ energy @ shares
        return (len(shares) - 1) * spread / (variance + 1e-14 * energy.mean())

    def seconds_per_refit(self) -> float:
        """Estimate the time that one permutation will take, from a few trial steps."""
        groups, units = len(self._model.shares), len(self._model.blocks)
        permutations = max(1, self._fit.models_per_pass // groups)
        steps = 5 if self._fit.collapsed else 1
        began = time.perf_counter()
        self._fine_tune(np.full((permutations, groups, units), 1 / units), steps)
        return (time.perf_counter() - began) * self._settings.steps / steps / permutations

"""Every test of one bundle, over one set of relabellings."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from dmri_dcnn.diffusion.sequences import BundleSequences
from dmri_dcnn.errors import InputError
from dmri_dcnn.inference.features import describe
from dmri_dcnn.inference.weight_distance import DcnnStatistic
from dmri_dcnn.settings import PermtestSettings
from dmri_dcnn.stats.linear_model import Array, LinearModel, residualize
from dmri_dcnn.stats.permutations import Permutations
from dmri_dcnn.stats.profile import ProfileTest
from dmri_dcnn.stats.pvalues import combine, neg_log_p

DCNN_SHARE = 0.15
"""The DCNN's part of the joint test's significance level; the profile test has the rest."""


@dataclass(frozen=True)
class Statistics:
    """Attributes
    ----------
    nulls
        One value per relabelling, the observed first, for ``joint`` and whichever of ``dcnn``,
        ``profile`` and ``fa`` were run; and under ``nodes``, the largest over nodes.
    at_nodes
        The observed statistic of each node.
    driver, peak
        The best-supported kind of change, and where it is (NaN if nowhere in particular).
    """

    nulls: dict[str, Array]
    at_nodes: Array
    driver: str
    peak: float


class BundleTest:
    """Does the label-blind work once; `run` then takes any relabellings."""

    def __init__(
        self, bundle: BundleSequences, model: LinearModel, settings: PermtestSettings
    ) -> None:
        self.model, self.settings = model, settings
        self.description = description = describe(bundle, settings.geometry)
        kinds = [kind.averaged(model) for kind in description.kinds]
        self.scans = [
            ProfileTest(kind, model)
            for kind in kinds
            if residualize(model.nuisance, kind.views[0]).std() > 1e-7
        ]
        if not self.scans:
            raise InputError("All subjects have the same values.")
        self.dcnn = None
        if settings.test != "profile":
            assert bundle.measured is not None
            self.dcnn = DcnnStatistic(description, bundle.measured, model, settings)
        self._fa = None
        if "fa" in description.scalars:
            fa = description.scalars["fa"]
            fa = fa[:, np.isfinite(fa).all(0)]
            if fa.size:
                self._fa = model.as_named.responses(model.average(fa.mean(1))[:, None, None])

    def _chunk(self, orders: Permutations, with_dcnn: bool) -> dict[str | int, Array]:
        contrasts = self.model.contrasts(orders)
        parts: dict[str | int, Array] = {}
        parts["nodes"] = np.max([scan.largest_at_nodes(contrasts) for scan in self.scans], axis=0)
        if self.settings.test != "dcnn":
            parts.update(enumerate(scan.statistic(contrasts) for scan in self.scans))
        if self.dcnn and with_dcnn:
            parts["dcnn"] = self.dcnn(contrasts)
        if self._fa:
            parts["fa"] = self._fa.scores(self.model.as_named.contrasts(orders))[:, 0]
        return parts

    def run(
        self, relabellings: Iterable[Permutations], refitted: Array | None = None
    ) -> Statistics:
        """``refitted`` is the DCNN's statistic for each relabelling, if it is already known."""
        chunks = [self._chunk(orders, refitted is None) for orders in relabellings]
        parts = {key: np.concatenate([chunk[key] for chunk in chunks]) for key in chunks[0]}
        if refitted is not None:
            parts["dcnn"] = refitted
        nulls = {key: values for key, values in parts.items() if isinstance(key, str)}
        weights: dict[str | int, float] = {}
        if self.settings.test != "dcnn":
            total = sum(scan.kind.weight for scan in self.scans)
            for index, scan in enumerate(self.scans):
                weights[index] = (1 - DCNN_SHARE) * scan.kind.weight / total
            nulls["profile"] = combine([parts[key] for key in weights], [*weights.values()])
        if self.dcnn:
            weights["dcnn"] = DCNN_SHARE
        nulls["joint"] = combine([parts[key] for key in weights], [*weights.values()])

        observed = self.model.contrasts(np.arange(len(self.model.blocks))[None])
        best = max(weights, key=lambda key: neg_log_p(parts[key])[0] + np.log(weights[key]))
        driver, peak = (
            ("smoothness", np.nan)
            if isinstance(best, str)
            else self.scans[best].best_window(observed)
        )
        at_nodes = np.max([scan.at_nodes(observed) for scan in self.scans], axis=0)
        return Statistics(nulls, at_nodes, driver, peak)

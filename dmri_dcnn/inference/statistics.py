"""Every statistic of one bundle, for any permutations, and how the parts join into p."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from dmri_dcnn.diffusion.sequences import BundleSequences
from dmri_dcnn.errors import UnusableBundleError
from dmri_dcnn.inference.adjusted_profile import adjusted_test
from dmri_dcnn.inference.weight_distance import WeightDistance
from dmri_dcnn.kinds import kind_of
from dmri_dcnn.settings import PermtestSettings
from dmri_dcnn.stats.linear_model import Array, LinearModel, Responses, residualize
from dmri_dcnn.stats.permutations import Permutations
from dmri_dcnn.stats.profile import ProfileTest, for_sample
from dmri_dcnn.stats.pvalues import harmonic_mean, neg_log_p

DCNN_SHARE = 0.12
"""The weight of the paper's statistic in a large sample; the profile test has the rest."""
_LEAKS = {"noise": 1, "spread": 0.05}
"""How much of a group difference in these could pass for one in the paper's statistic.

That share of their score is taken off it. As covariates, they are too inexact to remove it.
"""


@dataclass(frozen=True)
class Nulls:
    """Statistics with one value per permutation, the observed one first.

    Attributes
    ----------
    tests
        ``joint``; whichever of ``dcnn``, ``dcnn_unadjusted``, ``profile`` and ``fa`` were run; and
        under ``nodes``, the largest over nodes.
    measures
        The profile test of each scalar measure alone.
    best
        The best-supported kind of change and the indices of its best measures, or None if the
        paper's statistic is better.
    """

    tests: dict[str, Array]
    measures: dict[str, Array]
    best: tuple[ProfileTest, list[int]] | None


class BundleStatistics:
    """Prepares each part of the test once. ``noise`` is a stand-in for each scan's noise."""

    def __init__(
        self,
        bundle: BundleSequences,
        model: LinearModel,
        noise: Array | None,
        settings: PermtestSettings,
    ) -> None:
        self.bundle, self.model, self.settings = bundle, model, settings
        self.features = features = kind_of(bundle).features(bundle, settings.geometry)
        profiles = (adjusted_test(change.averaged(model), model) for change in features.changes)
        self.profiles = [test for test in profiles if test.names]
        if not self.profiles:
            names = ", ".join(features.scalars)
            raise UnusableBundleError(f"All subjects have the same values of {names}.")
        self.levels = {
            name: column
            for test in self.profiles
            for name, column in zip(test.names, test.levels.T, strict=True)
            if test.kind.measures and settings.test != "dcnn"
        }
        assert bundle.measured is not None
        self.networks = [
            WeightDistance(manifold, tangents, bundle.measured, model, settings)
            for manifold, tangents in (features.networks if settings.test != "profile" else ())
        ]
        self._single: dict[str, tuple[LinearModel, Responses]] = {}
        if noise is not None and self.networks:
            self._single["noise"] = model, model.responses(model.average(noise)[:, None])
        if self.networks and any(np.ndim(test.model.weights) for test in self.profiles):
            tangents = residualize(model.nuisance, model.average(features.networks[0][1]))
            spread = np.log(np.square(tangents).mean((1, 2), keepdims=True) + 1e-30)
            self._single["spread"] = model, model.responses(spread.astype(float))
        if (fa := features.scalars.get("fa")) is not None and np.isfinite(fa).all(0).any():
            mean_fa = model.average(fa[:, np.isfinite(fa).all(0)].mean(1))[:, None, None]
            plain = model.as_named.weighted_for(mean_fa)
            self._single["fa"] = plain, plain.responses(plain.residuals(mean_fa))

    def weight_distance(self, contrasts: Array) -> Array:
        """Return the paper's statistic. Measures beside a tensor have a network of their own."""
        return np.sum([network(contrasts) for network in self.networks], axis=0)

    def _chunk(self, orders: Permutations, with_dcnn: bool) -> dict[str | int, Array]:
        known: dict[int, Array] = {}

        def contrasts(model: LinearModel) -> Array:
            if id(model) not in known:
                known[id(model)] = model.contrasts(orders)
            return known[id(model)]

        pairs = [(test, contrasts(test.model)) for test in self.profiles]
        parts: dict[str | int, Array] = dict(enumerate(test.evidence(c) for test, c in pairs))
        parts["nodes"] = np.max([test.largest_at_nodes(c) for test, c in pairs], axis=0)
        if self.networks and with_dcnn:
            parts["dcnn"] = self.weight_distance(contrasts(self.model))
        for name, (model, responses) in self._single.items():
            parts[name] = responses.scores(contrasts(model))[:, 0]
        return parts

    def nulls(self, permutations: Iterable[Permutations], refitted: Array | None = None) -> Nulls:
        """Score the permutations. ``refitted`` is the paper's statistic, if it is already known."""
        chunks = [self._chunk(orders, refitted is None) for orders in permutations]
        parts = {key: np.concatenate([chunk[key] for chunk in chunks]) for key in chunks[0]}
        tests = {key: values for key, values in parts.items() if isinstance(key, str)}
        tests |= {} if refitted is None else {"dcnn": refitted}
        if leaks := [share * tests.pop(name) for name, share in _LEAKS.items() if name in tests]:
            tests["dcnn_unadjusted"] = tests["dcnn"]
            tests["dcnn"] = tests["dcnn"] - len(self.networks) * np.sum(leaks, axis=0)
        units, total = len(self.model.blocks), sum(test.kind.weight for test in self.profiles)
        dcnn_share, leaders = for_sample(DCNN_SHARE, units), {}
        measures: dict[str, Array] = {}
        evidence: dict[ProfileTest | None, Array] = {}
        weights: dict[ProfileTest | None, float] = {}
        for index, test in enumerate(self.profiles):
            *each, pooled = test.statistics(parts[index])
            measures |= dict(zip(test.names, each, strict=True)) if test.kind.measures else {}
            # The driver is among the measures whose own p is within twice the smallest.
            observed = -np.array([neg_log_p(alone)[0] for alone in each])
            leaders[test] = np.flatnonzero(observed <= observed.min() + np.log(2)).tolist()
            if self.settings.test != "dcnn":
                evidence[test], weights[test] = pooled, (1 - dcnn_share) * test.kind.weight / total
        if evidence:
            tests["profile"] = harmonic_mean([*evidence.values()], [*weights.values()])
        if self.networks:
            evidence[None], weights[None] = neg_log_p(tests["dcnn"]), dcnn_share
        tests["joint"] = harmonic_mean([*evidence.values()], [*weights.values()])
        best = max(weights, key=lambda key: evidence[key][0] + np.log(weights[key]))
        return Nulls(tests, measures, (best, leaders[best]) if best else None)

    def _observed(self, test: ProfileTest) -> Array:
        return test.model.contrasts(np.arange(len(self.model.blocks))[None])

    def best_window(self, best: tuple[ProfileTest, list[int]] | None) -> tuple[str, float]:
        """Return the name of the change that `Nulls.best` shows, and its central node or NaN."""
        if best is None:
            return "smoothness", np.nan
        test, measures = best
        return test.best_window(self._observed(test), measures)

    def at_nodes(self) -> Array:
        """Return the observed statistic of each node."""
        return np.max([test.at_nodes(self._observed(test)) for test in self.profiles], axis=0)

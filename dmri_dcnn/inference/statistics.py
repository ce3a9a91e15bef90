"""Every statistic of one bundle, for any permutations, and how the parts join into p."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from dmri_dcnn.diffusion.sequences import BundleSequences
from dmri_dcnn.errors import UnusableBundleError
from dmri_dcnn.inference.weight_distance import WeightDistance
from dmri_dcnn.kinds import kind_of
from dmri_dcnn.settings import PermtestSettings
from dmri_dcnn.stats.linear_model import Array, LinearModel
from dmri_dcnn.stats.permutations import Permutations
from dmri_dcnn.stats.profile import ProfileTest, focal_share
from dmri_dcnn.stats.pvalues import harmonic_mean, neg_log_p

DCNN_SHARE = 0.06
"""The weight of the paper's statistic in the joint test; the profile test has the rest."""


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
        The best-supported part of the profile test, or None if the paper's statistic is better.
    """

    tests: dict[str, Array]
    measures: dict[str, Array]
    best: ProfileTest | None


class BundleStatistics:
    """Prepares each part of the test once. ``smoothness`` is the model of the paper's statistic."""

    def __init__(
        self,
        bundle: BundleSequences,
        model: LinearModel,
        smoothness: LinearModel,
        settings: PermtestSettings,
    ) -> None:
        self.bundle, self.model, self.smoothness, self.settings = (
            bundle,
            model,
            smoothness,
            settings,
        )
        self.features = features = kind_of(bundle).features(bundle, settings.geometry)
        profiles = (ProfileTest(change.averaged(model), model) for change in features.changes)
        self.profiles = [test for test in profiles if test.names]
        if not self.profiles:
            names = ", ".join(features.scalars)
            raise UnusableBundleError(f"All subjects have the same values of {names}.")
        self.levels = {
            name: column
            for test in self.profiles
            for name, column in zip(test.names, test.levels.T, strict=True)
            if test.kind.measures
        }
        assert bundle.measured is not None
        self.networks = [
            WeightDistance(manifold, tangents, bundle.measured, smoothness, settings)
            for manifold, tangents in (features.networks if settings.test != "profile" else ())
        ]
        self._unadjusted = []
        if smoothness is not model and settings.method == "linear":
            self._unadjusted = [network.first_order(model) for network in self.networks]
        self._fa = []
        if (fa := features.scalars.get("fa")) is not None and np.isfinite(fa).all(0).any():
            mean_fa = fa[:, np.isfinite(fa).all(0)].mean(1)
            self._fa = [model.as_named.responses(model.average(mean_fa)[:, None, None])]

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
            parts["dcnn"] = self.weight_distance(contrasts(self.smoothness))
        for name, model, responses in (
            ("dcnn_unadjusted", self.model, self._unadjusted),
            ("fa", self.model.as_named, self._fa),
        ):
            if responses:
                parts[name] = np.sum([r.scores(contrasts(model))[:, 0] for r in responses], axis=0)
        return parts

    def nulls(self, permutations: Iterable[Permutations], refitted: Array | None = None) -> Nulls:
        """Score the permutations. ``refitted`` is the paper's statistic, if it is already known."""
        chunks = [self._chunk(orders, refitted is None) for orders in permutations]
        parts = {key: np.concatenate([chunk[key] for chunk in chunks]) for key in chunks[0]}
        tests = {key: values for key, values in parts.items() if isinstance(key, str)}
        tests |= {} if refitted is None else {"dcnn": refitted}
        focal = focal_share(len(self.model.blocks))
        shares, total = np.array([1 - focal, focal]), sum(t.kind.weight for t in self.profiles)

        def both_scales(evidence: Array) -> Array:
            return harmonic_mean([*map(neg_log_p, evidence.T)], shares)

        measures = {
            name: both_scales(parts[index][..., column])
            for index, test in enumerate(self.profiles)
            for column, name in enumerate(test.names if test.kind.measures else ())
        }
        evidence: dict[ProfileTest | None, Array] = {}
        weights: dict[ProfileTest | None, float] = {}
        if self.settings.test != "dcnn":
            for index, test in enumerate(self.profiles):
                evidence[test] = both_scales(test.pooled(parts[index]))
                weights[test] = (1 - DCNN_SHARE) * test.kind.weight / total
            tests["profile"] = harmonic_mean([*evidence.values()], [*weights.values()])
        if self.networks:
            evidence[None], weights[None] = neg_log_p(tests["dcnn"]), DCNN_SHARE
        tests["joint"] = harmonic_mean([*evidence.values()], [*weights.values()])
        best = max(weights, key=lambda key: evidence[key][0] + np.log(weights[key]))
        return Nulls(tests, measures, best)

    def _observed(self, test: ProfileTest) -> Array:
        return test.model.contrasts(np.arange(len(self.model.blocks))[None])

    def best_window(self, best: ProfileTest | None) -> tuple[str, float]:
        """Return the name of the change that `Nulls.best` shows, and its central node or NaN."""
        return best.best_window(self._observed(best)) if best else ("smoothness", np.nan)

    def at_nodes(self) -> Array:
        """Return the observed statistic of each node."""
        return np.max([test.at_nodes(self._observed(test)) for test in self.profiles], axis=0)

"""The test of one bundle: the profile test and the paper's statistic, joined into one p."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import numpy as np
import pandas as pd

from dmri_dcnn.diffusion.sequences import BundleSequences
from dmri_dcnn.errors import UnusableBundleError
from dmri_dcnn.inference.effect_tables import effect_columns
from dmri_dcnn.inference.refits import RefitPlan, RefitRange, plan_refits
from dmri_dcnn.inference.weight_distance import WeightDistance
from dmri_dcnn.kinds import kind_of
from dmri_dcnn.settings import PermtestSettings
from dmri_dcnn.stats.design import BundleDesign, Design
from dmri_dcnn.stats.linear_model import Array, LinearModel, residualize
from dmri_dcnn.stats.permutations import Enumeration, Permutations, RandomDraws
from dmri_dcnn.stats.profile import ProfileTest
from dmri_dcnn.stats.pvalues import combine, exceedance, monte_carlo_interval, neg_log_p, p_value
from dmri_dcnn.training.devices import torch_threads

DCNN_SHARE = 0.15
"""The DCNN's part of the joint test's significance level; the profile test has the rest."""


class BundleStatistics:
    """Does the work that is blind to labels once; `nulls` then scores any permutations."""

    def __init__(
        self, bundle: BundleSequences, model: LinearModel, settings: PermtestSettings
    ) -> None:
        self.model, self.settings, self.bundle = model, settings, bundle
        self.features = features = kind_of(bundle).features(bundle, settings.geometry)
        changes = [change.averaged(model) for change in features.changes]
        self.profiles = [
            ProfileTest(change, model)
            for change in changes
            if residualize(model.nuisance, change.views[0]).std() > 1e-7
        ]
        if not self.profiles:
            raise UnusableBundleError("All subjects have the same values.")
        self.dcnn = None
        if settings.test != "profile":
            assert bundle.measured is not None
            self.dcnn = WeightDistance(features, bundle.measured, model, settings)
        self._fa = None
        if (fa := features.scalars.get("fa")) is not None and np.isfinite(fa).all(0).any():
            mean_fa = fa[:, np.isfinite(fa).all(0)].mean(1)
            self._fa = model.as_named.responses(model.average(mean_fa)[:, None, None])

    def _chunk(self, orders: Permutations, with_dcnn: bool) -> dict[str | int, Array]:
        contrasts = self.model.contrasts(orders)
        parts: dict[str | int, Array] = {}
        parts["nodes"] = np.max([test.largest_at_nodes(contrasts) for test in self.profiles], 0)
        if self.settings.test != "dcnn":
            parts.update(enumerate(test.statistic(contrasts) for test in self.profiles))
        if self.dcnn and with_dcnn:
            parts["dcnn"] = self.dcnn(contrasts)
        if self._fa:
            parts["fa"] = self._fa.scores(self.model.as_named.contrasts(orders))[:, 0]
        return parts

    def nulls(
        self, permutations: Iterable[Permutations], refitted: Array | None = None
    ) -> tuple[dict[str, Array], ProfileTest | None]:
        """Return each test's statistic for every permutation, and the best-supported profile test.

        The tests are ``joint``, whichever of ``dcnn``, ``profile`` and ``fa`` were run, and
        ``nodes`` for the largest over nodes. ``refitted`` is the DCNN's, if it is already known.
        """
        chunks = [self._chunk(orders, refitted is None) for orders in permutations]
        parts = {key: np.concatenate([chunk[key] for chunk in chunks]) for key in chunks[0]}
        if refitted is not None:
            parts["dcnn"] = refitted
        nulls = {key: values for key, values in parts.items() if isinstance(key, str)}
        weights: dict[str | int, float] = {}
        if self.settings.test != "dcnn":
            total = sum(test.kind.weight for test in self.profiles)
            for index, test in enumerate(self.profiles):
                weights[index] = (1 - DCNN_SHARE) * test.kind.weight / total
            nulls["profile"] = combine([parts[key] for key in weights], [*weights.values()])
        if self.dcnn:
            weights["dcnn"] = DCNN_SHARE
        nulls["joint"] = combine([parts[key] for key in weights], [*weights.values()])
        best = max(weights, key=lambda key: neg_log_p(parts[key])[0] + np.log(weights[key]))
        return nulls, None if isinstance(best, str) else self.profiles[best]


@dataclass(frozen=True)
class BundleResult:
    """One bundle's results, before any correction.

    Attributes
    ----------
    row, nodes
        Its cells of the table of p-values, and its columns of the table of nodes.
    nulls
        As `BundleStatistics.nulls` gives them, for the permutations that all bundles share.
    at_nodes
        The observed statistic of each node.
    """

    row: dict[str, Any]
    nodes: dict[str, np.ndarray]
    nulls: dict[str, Array]
    at_nodes: Array


@dataclass(frozen=True)
class BundleTest:
    """The plan of one bundle's test. It is small, as the data are loaded where it runs.

    Attributes
    ----------
    part
        The part of the design that has this bundle.
    enumerate_all
        All bundles share every possible permutation, in place of random draws.
    """

    name: str
    design: Design
    part: BundleDesign
    settings: PermtestSettings
    enumerate_all: bool
    load: Callable[[str], BundleSequences]

    def statistics(self) -> BundleStatistics:
        """Raises `UnusableBundleError` if the data allow no test."""
        bundle, scans = self.load(self.name), self.design.table.index[self.part.scans]
        bundle = bundle.select(pd.Index(bundle.scans).get_indexer(scans))
        return BundleStatistics(bundle, self.part.model, self.settings)

    def _passes(self) -> list[Enumeration | RandomDraws]:
        """Return the permutations that all bundles share, then those behind p if they differ."""
        every, count = Enumeration(self.part.model), self.settings.permutations + 1
        if self.enumerate_all:
            return [every]
        draws = RandomDraws(self.design.blocks, self.part.units, count, self.settings.seed)
        return [draws, every] if every.count <= count else [draws]

    def plan_refits(self) -> RefitPlan | None:
        """Return the ranges of refits that the test needs, if it needs any."""
        settings = self.settings
        if settings.method != "refit" or settings.test == "profile":
            return None
        bundle = self.load(self.name)
        flat = kind_of(bundle).features(bundle, settings.geometry).manifold.flat
        batched, chunks = flat and settings.model == "dcnn", chain(*self._passes())
        return plan_refits(self.part.model, chunks, steps=settings.steps, batched=batched)

    @torch_threads(1)
    def refit(self, refits: RefitRange) -> Array:
        """Return the paper's statistic for one range of permutations, by real fine-tuning."""
        orders = next(islice(chain(*self._passes()), refits.chunk, None))
        return self._weight_distance()(self.part.model.contrasts(orders)[refits.rows])

    @torch_threads(1)
    def seconds_per_refit(self) -> float:
        return self._weight_distance().seconds_per_refit()

    def _weight_distance(self) -> WeightDistance:
        dcnn = self.statistics().dcnn
        assert dcnn is not None
        return dcnn

    @torch_threads(1)
    def run(self, refitted: Sequence[Array] | None = None) -> BundleResult:
        """Run the test. ``refitted`` holds each range's `refit`, if those were done elsewhere."""
        statistics, passes, model = self.statistics(), self._passes(), self.part.model
        by_pass: Sequence[Array | None] = [None, None]
        if plan := self.plan_refits():
            ranges = np.concatenate(refitted or list(map(self.refit, plan.ranges)))
            by_pass = np.split(ranges[plan.sources], [passes[0].count])
        scored = list(map(statistics.nulls, passes, by_pass))
        (nulls, best), exact = scored[-1], isinstance(passes[-1], Enumeration)

        joint, bundle = nulls["joint"], statistics.bundle
        p, observed = p_value(joint), model.contrasts(np.arange(len(model.blocks))[None])
        low, high = (p, p) if exact else monte_carlo_interval(p, self.settings.permutations)
        driver, peak = best.best_window(observed) if best else ("smoothness", np.nan)
        whole, nodes = effect_columns(statistics.features, self.design, model)
        row = {
            **{
                f"p_{key}": p_value(nulls[key]) for key in ("dcnn", "profile", "fa") if key in nulls
            },
            "p": p,
            "p_low": low,
            "p_high": high,
            "p_min": exceedance(joint, joint.max(keepdims=True))[0] if exact else 1 / len(joint),
            "relabellings": len(joint),
            "exact": "yes" if exact else "no",
            "reference": self.design.levels[0] if self.design.levels else None,
            "driver": driver,
            "peak_node": bundle.nodes[round(peak)] if np.isfinite(peak) else np.nan,
        }
        at_nodes = np.max([test.at_nodes(observed) for test in statistics.profiles], axis=0)
        return BundleResult(row | whole, bundle.places | nodes, scored[0][0], at_nodes)

"""The test of one bundle: the profile test and the paper's statistic, joined into one p."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import numpy as np
import pandas as pd

from dmri_dcnn.diffusion.sequences import BundleSequences
from dmri_dcnn.inference.effect_tables import effect_columns
from dmri_dcnn.inference.refits import RefitPlan, RefitRange, plan_refits
from dmri_dcnn.inference.statistics import BundleStatistics
from dmri_dcnn.kinds import kind_of
from dmri_dcnn.measures import label_of
from dmri_dcnn.settings import PermtestSettings
from dmri_dcnn.stats.design import BundleDesign, Design
from dmri_dcnn.stats.linear_model import Array
from dmri_dcnn.stats.permutations import Enumeration, RandomDraws
from dmri_dcnn.stats.pvalues import exceedance, monte_carlo_interval, p_value
from dmri_dcnn.training.devices import torch_threads

_TESTS = "dcnn", "profile", "fa", "dcnn_unadjusted"


@dataclass(frozen=True)
class BundleResult:
    """One bundle's results, before any correction.

    Attributes
    ----------
    row, measures
        Its cells of the table of p-values; and by measure, those of the table of measures.
    nodes
        Its columns of the table of nodes. Under ``p_fwe`` is each node's observed statistic.
    nulls, measure_nulls
        As in `Nulls`, for the permutations that all bundles share.
    levels
        By measure, each unit's standardised mean along the bundle.
    """

    row: dict[str, Any]
    measures: dict[str, dict[str, Any]]
    nodes: dict[str, np.ndarray]
    nulls: dict[str, Array]
    measure_nulls: dict[str, Array]
    levels: dict[str, Array]


@dataclass(frozen=True)
class BundleTest:
    """The plan of one bundle's test. It is small, as the data are loaded where it runs.

    Attributes
    ----------
    part
        The part of the design that has this bundle.
    noise
        A stand-in for the noise of the part's scans, if one is needed.
    enumerate_all
        All bundles share every possible permutation, in place of random draws.
    """

    name: str
    design: Design
    part: BundleDesign
    noise: Array | None
    settings: PermtestSettings
    enumerate_all: bool
    load: Callable[[str], BundleSequences]

    def statistics(self) -> BundleStatistics:
        """Raises `UnusableBundleError` if the data allow no test."""
        bundle, scans = self.load(self.name), self.design.table.index[self.part.scans]
        bundle = bundle.select(pd.Index(bundle.scans).get_indexer(scans))
        return BundleStatistics(bundle, self.part.model, self.noise, self.settings)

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
        flat = kind_of(bundle).features(bundle, settings.geometry).networks[0][0].flat
        batched, chunks = flat and settings.model == "dcnn", chain(*self._passes())
        return plan_refits(self.part.model, chunks, steps=settings.steps, batched=batched)

    @torch_threads(1)
    def refit(self, refits: RefitRange) -> Array:
        """Return the paper's statistic for one range of permutations, by real fine-tuning."""
        orders = next(islice(chain(*self._passes()), refits.chunk, None))
        return self.statistics().weight_distance(self.part.model.contrasts(orders)[refits.rows])

    @torch_threads(1)
    def seconds_per_refit(self) -> float:
        return sum(network.seconds_per_refit() for network in self.statistics().networks)

    @torch_threads(1)
    def run(self, refitted: Sequence[Array] | None = None) -> BundleResult:
        """Run the test. ``refitted`` holds each range's `refit`, if those were done elsewhere."""
        statistics, passes = self.statistics(), self._passes()
        by_pass: Sequence[Array | None] = [None, None]
        if plan := self.plan_refits():
            ranges = np.concatenate(refitted or list(map(self.refit, plan.ranges)))
            by_pass = np.split(ranges[plan.sources], [passes[0].count])
        scored = list(map(statistics.nulls, passes, by_pass))
        shared, nulls, exact = scored[0], scored[-1], isinstance(passes[-1], Enumeration)

        joint, bundle = nulls.tests["joint"], statistics.bundle
        p = p_value(joint)
        low, high = (p, p) if exact else monte_carlo_interval(p, self.settings.permutations)
        driver, peak = statistics.best_window(nulls.best)
        effects, nodes = effect_columns(statistics.features, self.design, self.part.model)
        row = {
            **{f"p_{key}": p_value(nulls.tests[key]) for key in _TESTS if key in nulls.tests},
            "p": p,
            "p_low": low,
            "p_high": high,
            "p_min": exceedance(joint, joint.max(keepdims=True))[0] if exact else 1 / len(joint),
            "relabellings": len(joint),
            "exact": "yes" if exact else "no",
            "reference": self.design.levels[0] if self.design.levels else None,
            "driver": label_of(driver),
            "peak_node": bundle.nodes[round(peak)] if np.isfinite(peak) else np.nan,
            **{name + end: value for name in effects for end, value in effects[name].items()},
        }
        measures = {
            name: {"p": p_value(nulls.measures[name]) if name in nulls.measures else np.nan}
            | {end.removeprefix("_"): value for end, value in effects[name].items()}
            for name in statistics.features.scalars
        }
        nodes = bundle.places | {"p_fwe": statistics.at_nodes()} | nodes
        return BundleResult(row, measures, nodes, shared.tests, shared.measures, statistics.levels)

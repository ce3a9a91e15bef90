"""Test a family of bundles on shared relabellings, and correct over it."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd
import torch

from dmri_dcnn.diffusion.sequences import BundleSequences
from dmri_dcnn.errors import InputError
from dmri_dcnn.pipelines.bundle_test import BundleTest, Statistics
from dmri_dcnn.pipelines.effect_tables import effect_columns
from dmri_dcnn.pipelines.settings import PermtestSettings
from dmri_dcnn.pipelines.workers import run_all, worker_count
from dmri_dcnn.stats.design import BundleDesign, Design, Indices
from dmri_dcnn.stats.linear_model import Array
from dmri_dcnn.stats.pvalues import (
    exceedance,
    false_discovery,
    monte_carlo_interval,
    p_value,
    step_down,
)
from dmri_dcnn.stats.relabel import Enumeration, RandomDraws

ALONE = "no other scan of its block or person to compare with"
_P_COLUMNS = ["p", "p_fwe", "q", "p_dcnn", "p_profile", "p_fa", "p_low", "p_high", "p_min"]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Family:
    """Attributes
    ----------
    scans
        The scans that have each bundle.
    load
        Gives a bundle by name. It runs in the workers, so that only one bundle is in memory each.
    technical
        Covariates measured from the scans, one row for each of the design's.
    """

    design: Design
    scans: Mapping[str, Sequence[str]]
    load: Callable[[str], BundleSequences]
    settings: PermtestSettings
    technical: Array | None = None

    def restrict(self, name: str) -> BundleDesign:
        return self.design.restrict(self.design.table.index.isin(self.scans[name]), self.technical)

    def prepare(self, name: str) -> tuple[BundleSequences, BundleDesign, BundleTest]:
        torch.set_num_threads(1)
        part, bundle = self.restrict(name), self.load(name)
        bundle = bundle.select(
            pd.Index(bundle.scans).get_indexer(self.design.table.index[part.scans])
        )
        return bundle, part, BundleTest(bundle, part.model, self.settings)


@dataclass(frozen=True)
class Results:
    """Attributes
    ----------
    nulls
        By test and then by bundle, the statistic of every shared relabelling.
    left_out
        By bundle and then by scan, the reasons that only arose in testing.
    """

    pvalues: pd.DataFrame
    nodes: pd.DataFrame
    nulls: dict[str, dict[str, Array]]
    left_out: dict[str, dict[str, str]]


@dataclass(frozen=True)
class _Tested:
    row: dict[str, object]
    nodes: pd.DataFrame
    shared: Statistics
    unpaired: list[str] = field(default_factory=list)


def _sizes(design: Design, scans: Indices) -> dict[str, object]:
    """The numbers of units, in all and in each group."""
    first = scans[np.unique(design.unit[scans], return_index=True)[1]]
    groups = zip(design.levels, design.predictor[first].sum(0), strict=False)
    return {"n": len(first)} | {f"n_{level}": int(size) for level, size in groups}


def _test_one(family: Family, enumerate_all: bool, name: str) -> _Tested | str:
    design, settings = family.design, family.settings
    try:
        bundle, part, test = family.prepare(name)
    except InputError as error:
        return str(error)
    every = Enumeration(part.model)
    exact = every.count <= settings.permutations + 1
    draws = RandomDraws(design.blocks, part.units, settings.permutations + 1, settings.seed)
    shared = test.run(every if enumerate_all else draws)
    own = test.run(every) if exact and not enumerate_all else shared

    joint = own.nulls["joint"]
    p = p_value(joint)
    low, high = (p, p) if exact else monte_carlo_interval(p, settings.permutations)
    whole, nodes = effect_columns(test.description, design, part.model)
    row = {
        **_sizes(design, part.scans),
        **{
            f"p_{key}": p_value(own.nulls[key])
            for key in ("dcnn", "profile", "fa")
            if key in own.nulls
        },
        "p": p,
        "p_low": low,
        "p_high": high,
        "p_min": exceedance(joint, joint.max(keepdims=True))[0] if exact else 1 / len(joint),
        "relabellings": len(joint),
        "exact": "yes" if exact else "no",
        "reference": design.levels[0] if design.levels else None,
        "driver": own.driver,
        "peak_node": bundle.nodes[round(own.peak)] if np.isfinite(own.peak) else np.nan,
        **whole,
    }
    place = np.full((len(nodes), 3), np.nan) if bundle.coordinates is None else bundle.coordinates
    located = pd.DataFrame(
        {"bundle": name, "node": bundle.nodes, **dict(zip("xyz", place.T, strict=True))}
    )
    return _Tested(row, located.join(nodes), shared, list(design.table.index[part.unpaired]))


def _testable(family: Family) -> dict[str, BundleDesign | str]:
    parts: dict[str, BundleDesign | str] = {}
    for name in family.scans:
        try:
            parts[name] = family.restrict(name)
        except InputError as error:
            parts[name] = str(error)
    return parts


def _report_losses(family: Family, parts: Mapping[str, BundleDesign]) -> None:
    scans = family.design.table.index
    alone = sorted({scan for part in parts.values() for scan in scans[part.unpaired]})
    if alone:
        log.warning("Left out of some or all bundles (%s): %s.", ALONE, ", ".join(alone))
    wanted = 0 if family.technical is None else family.technical.shape[1]
    if short := [name for name, part in parts.items() if part.model.technical.shape[1] < wanted]:
        log.warning("Too few subjects to adjust for every scan measure in %s.", ", ".join(short))


def _announce_refit(family: Family, parts: Mapping[str, BundleDesign], jobs: int | None) -> None:
    name = next(iter(parts))
    dcnn = family.prepare(name)[2].dcnn
    if dcnn is None:
        return
    counts = [
        min(Enumeration(part.model).count, family.settings.permutations + 1)
        for part in parts.values()
    ]
    rounds = -(-len(parts) // worker_count(jobs, len(parts)))
    seconds = dcnn.seconds_per_refit() * np.mean(counts) * rounds
    unit, size = next(
        pair
        for pair in (("days", 86400), ("hours", 3600), ("minutes", 60), ("seconds", 1e-9))
        if seconds >= 2 * pair[1]
    )
    hint = (
        " --method linear, or --geometry log-euclidean for tensors, is far quicker."
        if seconds > 3600
        else ""
    )
    log.info(
        "Refitting will take about %.0f %s, going by %s.%s",
        seconds / max(size, 1),
        unit,
        name,
        hint,
    )


def run_family(family: Family, jobs: int | None) -> Results:
    """A bundle that cannot be tested gets a row that says why, and is not corrected for."""
    design, checked = family.design, _testable(family)
    parts = {name: part for name, part in checked.items() if not isinstance(part, str)}
    outcomes: dict[str, _Tested | str] = {
        name: why for name, why in checked.items() if isinstance(why, str)
    }
    _report_losses(family, parts)
    if parts:
        if family.settings.method == "refit":
            _announce_refit(family, parts, jobs)
        first = next(iter(parts.values()))
        enumerate_all = Enumeration(first.model).count <= family.settings.permutations + 1 and all(
            np.array_equal(part.scans, first.scans) for part in parts.values()
        )
        done = run_all(
            partial(_test_one, family, enumerate_all), list(parts), jobs, "Testing bundles"
        )
        outcomes.update(zip(parts, done, strict=True))
    tested = {name: outcome for name, outcome in outcomes.items() if isinstance(outcome, _Tested)}
    if not tested:
        name, why = next(iter(outcomes.items()))
        raise InputError(f"No bundle can be tested. {name}: {why}")

    p = np.array([outcome.row["p"] for outcome in tested.values()], dtype=float)
    # Where p was enumerated and the correction drawn at random, the draws could fall below p.
    corrected = np.maximum(p, step_down([one.shared.nulls["joint"] for one in tested.values()]))
    for outcome, p_fwe, q in zip(tested.values(), corrected, false_discovery(p), strict=True):
        outcome.row.update(p_fwe=p_fwe, q=q)
    largest = np.max([outcome.shared.nulls["nodes"] for outcome in tested.values()], axis=0)
    for outcome in tested.values():
        outcome.nodes.insert(5, "p_fwe", exceedance(largest, outcome.shared.at_nodes))

    rows = []
    for name, scans in family.scans.items():
        if name in tested:
            rows.append({"bundle": name, **tested[name].row})
        else:
            log.warning("%s is not tested. %s", name, outcomes[name])
            sizes = _sizes(design, np.flatnonzero(design.table.index.isin(scans)))
            rows.append({"bundle": name, **sizes, "note": outcomes[name]})
    leading = ["bundle", *_sizes(design, np.arange(0)), *_P_COLUMNS]
    columns = [*leading, *(key for one in tested.values() for key in one.row), "note"]
    tests = dict.fromkeys(key for outcome in tested.values() for key in outcome.shared.nulls)
    return Results(
        pd.DataFrame(rows, columns=list(dict.fromkeys(columns))),
        pd.concat([outcome.nodes for outcome in tested.values()], ignore_index=True),
        {
            test: {
                name: one.shared.nulls[test]
                for name, one in tested.items()
                if test in one.shared.nulls
            }
            for test in tests
        },
        {name: dict.fromkeys(one.unpaired, ALONE) for name, one in tested.items()},
    )

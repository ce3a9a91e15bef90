"""Test a family of bundles on shared permutations, and correct over it."""

import logging
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from dmri_dcnn.diffusion.sequences import BundleSequences
from dmri_dcnn.errors import InputError, Outcome, attempt_each
from dmri_dcnn.inference.bundle import BundleResult, BundleTest
from dmri_dcnn.inference.overall import overall_test
from dmri_dcnn.settings import PermtestSettings
from dmri_dcnn.stats.design import BundleDesign, Design, Indices
from dmri_dcnn.stats.linear_model import Array
from dmri_dcnn.stats.permutations import Enumeration, RandomDraws
from dmri_dcnn.stats.pvalues import (
    benjamini_hochberg,
    exceedance,
    westfall_young,
    westfall_young_interval,
)

ALONE = "no other scan of its block or person to compare with"
UNTESTED = "the bundle could not be tested"
_P_COLUMNS = ["p", "p_fwe", "q", "p_dcnn", "p_profile", "p_fa", "p_low", "p_high", "p_min"]
_ADDED_COLUMNS = ["p_fwe_low", "p_fwe_high", "p_dcnn_unadjusted"]

Runner = Callable[[Mapping[str, BundleTest]], Outcome[BundleResult]]
"""Runs each bundle's test, wherever it likes. The failures are the bundles that allow none."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FamilyResult:
    """The corrected results of a family.

    Attributes
    ----------
    nulls
        By test and then by bundle, the statistic of every shared permutation.
    left_out
        By bundle and then by scan, the reasons that only arose in testing.
    """

    pvalues: pd.DataFrame
    nodes: pd.DataFrame
    measures: pd.DataFrame
    overall: pd.DataFrame
    nulls: dict[str, dict[str, Array]]
    left_out: dict[str, dict[str, str]]


def _sizes(design: Design, scans: Indices) -> dict[str, object]:
    """Count the units, in all and in each group."""
    first = scans[np.unique(design.unit[scans], return_index=True)[1]]
    groups = zip(design.levels, design.predictor[first].sum(0), strict=False)
    return {"n": len(first)} | {f"n_{level}": int(size) for level, size in groups}


def _warn_of_losses(design: Design, parts: Mapping[str, BundleDesign], measures: int) -> None:
    scans = design.table.index
    if alone := sorted({scan for part in parts.values() for scan in scans[part.unpaired]}):
        log.warning("Left out of some or all bundles (%s): %s.", ALONE, ", ".join(alone))
    if short := [name for name, part in parts.items() if part.model.technical.shape[1] < measures]:
        log.warning("Too few subjects to adjust for every scan measure in %s.", ", ".join(short))


def _corrected(
    tested: Mapping[str, BundleResult], exact: bool
) -> tuple[dict[str, dict], pd.DataFrame]:
    """Return each bundle's row with its p_fwe and q, and the table of nodes with theirs."""
    p = np.array([result.row["p"] for result in tested.values()], dtype=float)
    joint = [result.nulls["joint"] for result in tested.values()]
    # Where p was enumerated and the correction drawn at random, the draws could fall below p.
    p_fwe = np.maximum(p, westfall_young(joint))
    low, high = (p_fwe, p_fwe) if exact else westfall_young_interval(joint).T
    columns = {"p_fwe": p_fwe, "q": benjamini_hochberg(p), "p_fwe_low": low}
    columns["p_fwe_high"] = np.maximum(high, p_fwe)
    largest = np.max([result.nulls["nodes"] for result in tested.values()], axis=0)
    rows, nodes = {}, []
    for index, (name, result) in enumerate(tested.items()):
        rows[name] = result.row | {key: values[index] for key, values in columns.items()}
        corrected = exceedance(largest, result.nodes["p_fwe"])
        nodes.append(pd.DataFrame({"bundle": name, **result.nodes, "p_fwe": corrected}))
    return rows, pd.concat(nodes, ignore_index=True)


def _measures_table(tested: Mapping[str, BundleResult]) -> pd.DataFrame:
    """Return a row for each bundle and measure, corrected over both."""
    rows, nulls = [], []
    for bundle, result in tested.items():
        for name, cells in result.measures.items():
            rows.append(
                {"bundle": bundle, "measure": name, "p": cells["p"], "p_fwe": np.nan} | cells
            )
            if name in result.measure_nulls:
                nulls.append(result.measure_nulls[name])
            else:
                log.warning("%s is the same for everyone in %s, and is not tested.", name, bundle)
    table = pd.DataFrame(rows)
    if nulls:
        table.loc[table["p"].notna(), "p_fwe"] = np.maximum(
            table["p"].dropna(), westfall_young(nulls)
        )
    return table


def run_family(
    design: Design,
    scans: Mapping[str, Collection[str]],
    load: Callable[[str], BundleSequences],
    settings: PermtestSettings,
    technical: Array,
    noise: Mapping[str, Array],
    run: Runner,
) -> FamilyResult:
    """Test each bundle. One that allows no test gets a row that says why, and no correction.

    Parameters
    ----------
    scans
        By bundle, the scans that have it.
    load
        Gives a bundle by name, so that a process holds only one at a time.
    technical : shape (the design's scans, measures)
        Covariates that were measured from the scans.
    noise : each of the shape (the design's scans, 1)
        By bundle, a stand-in for noise, whose own score is taken off the paper's statistic.
    """
    ids = design.table.index
    present = {name: ids.isin(members) for name, members in scans.items()}
    restricted = attempt_each(lambda rows: design.restrict(rows, technical), present)
    parts, every = restricted.results, list(restricted.results.values())
    _warn_of_losses(design, parts, technical.shape[1])
    alike = bool(every) and all(np.array_equal(part.scans, every[0].scans) for part in every)
    exact = alike and Enumeration(every[0].model).count <= settings.permutations + 1
    tests = {}
    for name, part in parts.items():
        stand_in = noise[name][part.scans] if name in noise else None
        tests[name] = BundleTest(name, design, part, stand_in, settings, exact, load)
    outcome = run(tests)
    tested, untested = outcome.results, restricted.failures | outcome.failures
    if not tested:
        raise InputError("No bundle can be tested. {}: {}".format(*next(iter(untested.items()))))

    cells, nodes = _corrected(tested, exact)
    rows, left_out = [], {}
    for name in scans:
        if name in tested:
            rows.append({"bundle": name, **_sizes(design, parts[name].scans), **cells[name]})
            left_out[name] = dict.fromkeys(ids[parts[name].unpaired], ALONE)
        else:
            log.warning("%s is not tested. %s", name, untested[name])
            sizes = _sizes(design, np.flatnonzero(present[name]))
            rows.append({"bundle": name, **sizes, "note": untested[name]})
            left_out[name] = dict.fromkeys(scans[name], UNTESTED)
    leading = ["bundle", *_sizes(design, np.arange(0)), *_P_COLUMNS]
    names = dict.fromkeys([*leading, *(key for row in cells.values() for key in row)])
    columns = [*(key for key in names if key not in _ADDED_COLUMNS), *_ADDED_COLUMNS, "note"]
    nulls: dict[str, dict[str, Array]] = {}
    for name, result in tested.items():
        for test, statistics in result.nulls.items():
            nulls.setdefault(test, {})[name] = statistics
    pvalues = pd.DataFrame(rows, columns=columns)
    anyone = np.isin(np.arange(len(ids)), np.concatenate([parts[name].scans for name in tested]))
    everyone = design.restrict(anyone, technical)
    draws = RandomDraws(design.blocks, everyone.units, settings.permutations + 1, settings.seed)
    overall = overall_test(
        everyone, Enumeration(everyone.model) if exact else draws, parts, tested, exact
    )
    return FamilyResult(pvalues, nodes, _measures_table(tested), overall, nulls, left_out)

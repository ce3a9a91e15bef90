"""Test a family of bundles on shared permutations, and correct over it."""

import logging
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from dmri_dcnn.diffusion.sequences import BundleSequences
from dmri_dcnn.errors import InputError, Outcome, attempt_each
from dmri_dcnn.inference.bundle import BundleResult, BundleTest
from dmri_dcnn.settings import PermtestSettings
from dmri_dcnn.stats.design import BundleDesign, Design, Indices
from dmri_dcnn.stats.linear_model import Array
from dmri_dcnn.stats.permutations import Enumeration
from dmri_dcnn.stats.pvalues import benjamini_hochberg, exceedance, westfall_young

ALONE = "no other scan of its block or person to compare with"
UNTESTED = "the bundle could not be tested"
_P_COLUMNS = ["p", "p_fwe", "q", "p_dcnn", "p_profile", "p_fa", "p_low", "p_high", "p_min"]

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


def _corrected(tested: Mapping[str, BundleResult]) -> tuple[dict[str, dict], pd.DataFrame]:
    """Return each bundle's row with its p_fwe and q, and the table of nodes with theirs."""
    p = np.array([result.row["p"] for result in tested.values()], dtype=float)
    # Where p was enumerated and the correction drawn at random, the draws could fall below p.
    p_fwe = np.maximum(p, westfall_young([result.nulls["joint"] for result in tested.values()]))
    largest = np.max([result.nulls["nodes"] for result in tested.values()], axis=0)
    rows, nodes = {}, []
    for (name, result), fwe, q in zip(tested.items(), p_fwe, benjamini_hochberg(p), strict=True):
        rows[name] = result.row | {"p_fwe": fwe, "q": q}
        nodes.append(pd.DataFrame({"bundle": name, **result.nodes}))
        nodes[-1].insert(5, "p_fwe", exceedance(largest, result.at_nodes))
    return rows, pd.concat(nodes, ignore_index=True)


def run_family(
    design: Design,
    scans: Mapping[str, Collection[str]],
    load: Callable[[str], BundleSequences],
    settings: PermtestSettings,
    technical: Array,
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
    """
    ids = design.table.index
    present = {name: ids.isin(members) for name, members in scans.items()}
    restricted = attempt_each(lambda rows: design.restrict(rows, technical), present)
    parts, every = restricted.results, list(restricted.results.values())
    _warn_of_losses(design, parts, technical.shape[1])
    alike = bool(every) and all(np.array_equal(part.scans, every[0].scans) for part in every)
    exact = alike and Enumeration(every[0].model).count <= settings.permutations + 1
    outcome = run(
        {n: BundleTest(n, design, part, settings, exact, load) for n, part in parts.items()}
    )
    tested, untested = outcome.results, restricted.failures | outcome.failures
    if not tested:
        raise InputError("No bundle can be tested. {}: {}".format(*next(iter(untested.items()))))

    cells, nodes = _corrected(tested)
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
    columns = dict.fromkeys([*leading, *(key for row in cells.values() for key in row), "note"])
    nulls: dict[str, dict[str, Array]] = {}
    for name, result in tested.items():
        for test, statistics in result.nulls.items():
            nulls.setdefault(test, {})[name] = statistics
    return FamilyResult(pd.DataFrame(rows, columns=list(columns)), nodes, nulls, left_out)

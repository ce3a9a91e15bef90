"""Test a family of bundles on shared relabellings, and correct over it."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dmri_dcnn.diffusion.sequences import BundleSequences
from dmri_dcnn.errors import InputError
from dmri_dcnn.io.store.content import content_key
from dmri_dcnn.io.store.provenance import Record
from dmri_dcnn.pipelines.execution.executor import Sharing, current_sharing, shared_as
from dmri_dcnn.pipelines.execution.job import Job, run_stage
from dmri_dcnn.pipelines.execution.workers import worker_count
from dmri_dcnn.pipelines.permtest.jobs import BundleJobs, BundleWork, Tested
from dmri_dcnn.settings import PermtestSettings
from dmri_dcnn.stats.design import BundleDesign, Design, Indices
from dmri_dcnn.stats.linear_model import Array
from dmri_dcnn.stats.permutations import Enumeration
from dmri_dcnn.stats.pvalues import benjamini_hochberg, exceedance, westfall_young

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
        Gives a bundle by name. Each process holds only one at a time.
    technical
        Covariates measured from the scans, one row for each of the design's.
    """

    design: Design
    scans: Mapping[str, Sequence[str]]
    load: Callable[[str], BundleSequences]
    settings: PermtestSettings
    technical: Array | None = None

    def present(self, name: str) -> NDArray[np.bool_]:
        return self.design.table.index.isin(self.scans[name])

    def restrict(self, name: str) -> BundleDesign:
        return self.design.restrict(self.present(name), self.technical)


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


def _sizes(design: Design, scans: Indices) -> dict[str, object]:
    """The numbers of units, in all and in each group."""
    first = scans[np.unique(design.unit[scans], return_index=True)[1]]
    groups = zip(design.levels, design.predictor[first].sum(0), strict=False)
    return {"n": len(first)} | {f"n_{level}": int(size) for level, size in groups}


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


def _announce_refit(work: BundleWork, due: Sequence[Job], jobs: int | None) -> None:
    shared_out = current_sharing() != Sharing()
    if not due or (shared_out and work.settings.device != "cpu"):
        return
    relabellings = sum(len(cast(list[int], job.options["rows"])) for job in due)
    workers = 1 if shared_out else worker_count(jobs, len(due))
    seconds = max(work.seconds_per_refit() * relabellings / workers, 1)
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
        "Refitting will take about %.0f %s%s, going by %s.%s",
        seconds / max(size, 1),
        unit,
        " of one core" if shared_out else "",
        work.name,
        hint,
    )


def _run_or_fail(
    label: str, work: Mapping[str, Job], jobs: int | None, force: bool
) -> dict[str, Record]:
    """A family that lacked a bundle by accident would be corrected too little."""
    outcome = run_stage(label, work, jobs, force=force)
    for name, message in outcome.failures.items():
        raise InputError(f"{name}: {message}")
    return outcome.records


def _test_each(
    family: Family, parts: Mapping[str, BundleDesign], jobs: int | None, folder: Path, force: bool
) -> dict[str, Tested | str]:
    first = next(iter(parts.values()))
    enumerate_all = Enumeration(first.model).count <= family.settings.permutations + 1 and all(
        np.array_equal(part.scans, first.scans) for part in parts.values()
    )
    bundles = {}
    for name in parts:
        work = BundleWork(
            name,
            family.design,
            family.present(name),
            family.technical,
            family.settings,
            enumerate_all,
            family.load,
            content_key(family.load(name)),
        )
        bundles[name] = BundleJobs(work, folder)
    ranges = {name: job for own in bundles.values() for name, job in own.ranges.items()}
    _announce_refit(work, [job for job in ranges.values() if force or not job.finished()], jobs)
    refitted = _run_or_fail("Refitting ranges", ranges, jobs, force)
    tests = {name: own.test(refitted) for name, own in bundles.items()}
    records = _run_or_fail("Testing bundles", tests, jobs, force)
    return {name: own.read(records[name]) for name, own in bundles.items()}


def run_family(
    family: Family, jobs: int | None, folder: Path | None = None, *, force: bool = False
) -> Results:
    """A bundle that cannot be tested gets a row that says why, and is not corrected for.

    Each bundle's test, and each range of refits, is kept in ``folder`` for later runs.
    """
    if folder is None:
        with TemporaryDirectory() as scratch, shared_as(Sharing()):
            return run_family(family, jobs, Path(scratch))
    design, checked = family.design, _testable(family)
    parts = {name: part for name, part in checked.items() if not isinstance(part, str)}
    outcomes: dict[str, Tested | str] = {
        name: why for name, why in checked.items() if isinstance(why, str)
    }
    _report_losses(family, parts)
    if parts:
        outcomes |= _test_each(family, parts, jobs, folder, force)
    tested = {name: outcome for name, outcome in outcomes.items() if isinstance(outcome, Tested)}
    if not tested:
        name, why = next(iter(outcomes.items()))
        raise InputError(f"No bundle can be tested. {name}: {why}")

    p = np.array([outcome.row["p"] for outcome in tested.values()], dtype=float)
    # Where p was enumerated and the correction drawn at random, the draws could fall below p.
    corrected = np.maximum(p, westfall_young([one.nulls["joint"] for one in tested.values()]))
    for outcome, p_fwe, q in zip(tested.values(), corrected, benjamini_hochberg(p), strict=True):
        outcome.row.update(p_fwe=p_fwe, q=q)
    largest = np.max([outcome.nulls["nodes"] for outcome in tested.values()], axis=0)
    for outcome in tested.values():
        outcome.nodes.insert(5, "p_fwe", exceedance(largest, outcome.at_nodes))

    rows = []
    for name in family.scans:
        if name in tested:
            rows.append({"bundle": name, **_sizes(design, parts[name].scans), **tested[name].row})
        else:
            log.warning("%s is not tested. %s", name, outcomes[name])
            sizes = _sizes(design, np.flatnonzero(family.present(name)))
            rows.append({"bundle": name, **sizes, "note": outcomes[name]})
    leading = ["bundle", *_sizes(design, np.arange(0)), *_P_COLUMNS]
    columns = [*leading, *(key for one in tested.values() for key in one.row), "note"]
    tests = dict.fromkeys(key for outcome in tested.values() for key in outcome.nulls)
    return Results(
        pd.DataFrame(rows, columns=list(dict.fromkeys(columns))),
        pd.concat([outcome.nodes for outcome in tested.values()], ignore_index=True),
        {
            test: {name: one.nulls[test] for name, one in tested.items() if test in one.nulls}
            for test in tests
        },
        {name: dict.fromkeys(design.table.index[parts[name].unpaired], ALONE) for name in tested},
    )

"""Run a family's tests as jobs, which any process or host can do, and whose results are kept."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, NotRequired

import numpy as np

from dmri_dcnn.errors import Outcome, UnusableBundleError, attempt_each
from dmri_dcnn.inference.bundle import BundleResult, BundleTest
from dmri_dcnn.inference.refits import RefitRange
from dmri_dcnn.io.store.groups import read_groups, write_groups
from dmri_dcnn.io.store.sidecars import Sidecar, key_of, versions
from dmri_dcnn.io.store.study import file_name
from dmri_dcnn.pipelines.execution.executor import Executor
from dmri_dcnn.pipelines.execution.job import RECORD, REVISIONS, Job
from dmri_dcnn.pipelines.execution.workers import worker_count

_STATISTICS = "statistics.safetensors"
_ARRAYS = "nodes", "nulls", "measure_nulls", "levels"
_UNITS = ("days", 86400), ("hours", 3600), ("minutes", 60), ("seconds", 1)

log = logging.getLogger(__name__)


class KeptRecord(Sidecar):
    """A range's ``statistics``; a test's cells and its arrays' names; or why there is no test."""

    statistics: NotRequired[list[float]]
    row: NotRequired[dict[str, Any]]
    measures: NotRequired[dict[str, dict[str, Any]]]
    arrays: NotRequired[dict[str, list[str]]]
    note: NotRequired[str]


def _refit(test: BundleTest, refits: RefitRange, _out: Path) -> KeptRecord:
    outcome = attempt_each(test.refit, {test.name: refits}, UnusableBundleError)
    return {"statistics": outcome.results.get(test.name, np.empty(0)).tolist()}


def _test(test: BundleTest, refitted: Sequence[Any], out: Path) -> KeptRecord:
    try:
        result = test.run(refitted)
    except UnusableBundleError as error:  # A fact about the data, and so a result to keep.
        return {"note": str(error)}
    groups = {name: getattr(result, name) for name in _ARRAYS}
    write_groups(out / _STATISTICS, groups)
    order = {name: list(arrays) for name, arrays in groups.items()}
    return {"row": result.row, "measures": result.measures, "arrays": order}


def _read(job: Job[KeptRecord]) -> BundleResult:
    if "note" in (record := job.result()):
        raise UnusableBundleError(record["note"])
    stored, order = read_groups(job.sidecar.with_name(_STATISTICS)), record["arrays"]
    arrays = ({key: stored[name][key] for key in order[name]} for name in _ARRAYS)
    return BundleResult(record["row"], record["measures"], *arrays)


def _announce_refits(test: BundleTest, due: Sequence[RefitRange], executor: Executor) -> None:
    shared = bool(executor.shard) or executor.slurm is not None
    if not due or (shared and test.settings.device != "cpu"):
        return
    timed = attempt_each(BundleTest.seconds_per_refit, {"": test}, UnusableBundleError)
    workers = 1 if shared else worker_count(executor.jobs, len(due))
    seconds = max(timed.results.get("", 0) * sum(len(part.rows) for part in due) / workers, 2)
    unit, size = next(pair for pair in _UNITS if seconds >= 2 * pair[1])
    time = f"{seconds / size:.0f} {unit}{' of one core' if shared else ''}"
    log.info("Refitting will take about %s, going by %s.", time, test.name)
    if seconds > 3600:
        log.info("--method linear, or --geometry log-euclidean for tensors, is far quicker.")


def run_as_jobs(
    executor: Executor, root: Path, content: object, force: bool, tests: Mapping[str, BundleTest]
) -> Outcome[BundleResult]:
    """Run each test whose result is not yet below ``root``. ``content`` stands for the sequences.

    A test's folder is named after all that it depends on, so no test ever replaces another. That
    includes the libraries, as a family's tests must have drawn the same random permutations.
    """
    jobs: dict[str, Job[KeptRecord]] = {}
    ranges: dict[str, dict[str, Job[KeptRecord]]] = {}
    due: list[RefitRange] = []
    for name, test in tests.items():
        design, settings, part = test.design, replace(test.settings, bundles=()), test.part
        used = replace(design, table=design.table[design.spec.columns], left_out={}, notes=[])
        # The last digits of the scans' measures can differ between the hosts that share a test.
        subjects = (
            used,
            part.scans,
            part.model.technical.astype(np.float32),
            None if test.noise is None else test.noise.astype(np.float32),
            test.enumerate_all,
        )
        key = key_of(name, subjects, settings, content, versions(), REVISIONS["test"])
        folder, options = root / f"{file_name(name, 60)}_{key}", asdict(settings) | {"test": key}
        jobs[name], ranges[name] = Job("test", folder / RECORD, options, {}, lambda _: {}), {}
        for index, refits in enumerate(plan.ranges if (plan := test.plan_refits()) else ()):
            sidecar, work = folder / f"range-{index}" / RECORD, partial(_refit, test, refits)
            job = Job("test", sidecar, options | asdict(refits), {}, work)
            ranges[name][f"{name}, range {index}"] = job
            due += [refits] if force or not job.finished() else []
    for test in [*tests.values()][-1:]:
        _announce_refits(test, due, executor)
    # A family that lacked a bundle by accident would be corrected too little, so all are required.
    every_range = {label: job for labelled in ranges.values() for label, job in labelled.items()}
    refitted = executor.run("Refitting ranges", every_range, force).required()
    for name, test in tests.items():
        statistics = [refitted[label]["statistics"] for label in ranges[name]]
        jobs[name] = replace(jobs[name], work=partial(_test, test, statistics))
    executor.run("Testing bundles", jobs, force).required()
    executor.stop_if_shard()
    return attempt_each(_read, jobs, UnusableBundleError)

"""Per-scan work that is kept until its inputs or options change."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from dmri_dcnn.errors import InputError
from dmri_dcnn.io.atomic import new_folder
from dmri_dcnn.io.provenance import (
    Record,
    fingerprints,
    make_record,
    read_record,
    work_key,
    write_record,
)
from dmri_dcnn.pipelines.workers import run_all

RECORD = "record.json"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    """``work`` writes its files into the folder it is given, and returns a summary of them."""

    folder: Path
    options: Mapping[str, object]
    inputs: Mapping[str, Path]
    work: Callable[[Path], Record]
    record: str = RECORD

    def finished(self) -> Record | None:
        """The record of an earlier run, if its result is still the right one."""
        earlier = read_record(self.folder / self.record)
        if earlier is None:
            return None
        inputs = fingerprints(self.inputs, earlier)
        if earlier["key"] != work_key(self.options, inputs):
            return None
        if inputs != earlier["inputs"]:
            # Moved or touched, but the same: spare the next run the hashing.
            write_record(self.folder / self.record, earlier | {"inputs": inputs})
        return earlier

    def run(self) -> Record:
        """Raises `InputError`, and then leaves any earlier result as it was."""
        inputs = fingerprints(self.inputs)
        with new_folder(self.folder, marker=self.record) as draft:
            summary = self.work(draft)
            record = make_record(self.options, inputs, sorted(draft.iterdir()), **summary)
            write_record(draft / self.record, record)
        return record

    def result(self, *, force: bool = False) -> Record:
        return (None if force else self.finished()) or self.run()


@dataclass(frozen=True)
class Outcome:
    """Records of the scans that succeeded, and messages for those that did not, by scan."""

    records: dict[str, Record]
    failures: dict[str, str]


def _attempt(job: Job) -> Record | str:
    try:
        return job.run()
    except InputError as error:
        return str(error)


def run_stage(
    label: str, work: Mapping[str, Job], jobs: int | None, *, force: bool = False
) -> Outcome:
    """Run every job that is not finished. One scan's failure does not stop the others."""
    kept = (
        {} if force else {scan: record for scan, job in work.items() if (record := job.finished())}
    )
    due = [scan for scan in work if scan not in kept]
    done = dict(zip(due, run_all(_attempt, [work[scan] for scan in due], jobs, label), strict=True))
    failures = {scan: result for scan, result in done.items() if isinstance(result, str)}
    kept |= {scan: result for scan, result in done.items() if not isinstance(result, str)}
    if due:
        failed = f", {len(failures)} failed" if failures else ""
        log.info(
            "%s: %d done, %d up to date%s.",
            label,
            len(due) - len(failures),
            len(work) - len(due),
            failed,
        )
    return Outcome({scan: kept[scan] for scan in work if scan in kept}, failures)

"""Work on one scan, bundle or fold, which is kept until its inputs or options change."""

import logging
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from dmri_dcnn.errors import InputError
from dmri_dcnn.io.store.atomic import beside, clear_drafts, new_folder, sole_writer
from dmri_dcnn.io.store.provenance import (
    Record,
    fingerprints,
    make_record,
    read_record,
    work_key,
    write_record,
)
from dmri_dcnn.pipelines.execution.executor import Shard, Sharing, current_sharing, shared_as
from dmri_dcnn.pipelines.execution.slurm import run_array
from dmri_dcnn.pipelines.execution.workers import run_all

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

    @property
    def _marker(self) -> Path:
        return self.folder / self.record

    @property
    def _failure_note(self) -> Path:
        return beside(self.folder, "failed")

    def _current(self, path: Path) -> Record | None:
        earlier = read_record(path)
        if earlier is None:
            return None
        inputs = fingerprints(self.inputs, earlier)
        if earlier["key"] != work_key(self.options, inputs):
            return None
        if inputs != earlier["inputs"]:
            # Moved or touched, but the same: spare the next run the hashing, if the study allows.
            with suppress(OSError), sole_writer(path):
                if read_record(path) == earlier:
                    write_record(path, earlier | {"inputs": inputs})
        return earlier

    def finished(self) -> Record | None:
        """The record of an earlier run, if its result is still the right one."""
        self.tidy()
        return self._current(self._marker)

    def failure(self) -> str | None:
        """Why the last `attempt` failed, if it had these inputs and options."""
        note = self._current(self._failure_note)
        return note["message"] if note else None

    def forget_failure(self) -> None:
        self._failure_note.unlink(missing_ok=True)

    def tidy(self) -> None:
        clear_drafts(self._marker)

    def _spare_inputs(self, draft: Path) -> None:
        for old in filter(Path.exists, (self.folder / new.name for new in draft.iterdir())):
            if any(own.exists() and old.samefile(own) for own in self.inputs.values()):
                raise InputError(
                    f"{old} is one of the inputs, and the result would replace it. Give the study, "
                    f"or --out, a place of its own."
                )

    def run(self) -> Record:
        """Raises `InputError`, and then leaves any earlier result as it was."""
        inputs = fingerprints(self.inputs)
        with new_folder(self.folder, marker=self.record) as draft:
            summary = self.work(draft)
            for role, now in fingerprints(self.inputs, {"inputs": inputs}).items():
                if now["sha256"] != inputs[role]["sha256"]:
                    raise InputError(f"{now['path']} changed while it was in use. Run again.")
            self._spare_inputs(draft)
            record = make_record(self.options, inputs, sorted(draft.iterdir()), **summary)
            write_record(draft / self.record, record)
        return record

    def result(self, *, force: bool = False) -> Record:
        return (None if force else self.finished()) or self.run()

    def attempt(self, *, force: bool) -> Record | str:
        """The result, or why there is none, which is noted for other shards and hosts.

        If another process is at this job, its result is awaited and used.
        """
        try:
            with sole_writer(self._marker), shared_as(Sharing()):
                record = self.result(force=force)
        except InputError as error:
            note = make_record(self.options, fingerprints(self.inputs), [], message=str(error))
            write_record(self._failure_note, note)
            return str(error)
        self.forget_failure()
        return record


@dataclass(frozen=True)
class Outcome:
    """Records of the scans that succeeded, and messages for those that did not, by scan."""

    records: dict[str, Record]
    failures: dict[str, str]


def _run_here(label: str, due: Sequence[Job], jobs: int | None, force: bool) -> list[Record | str]:
    try:
        return run_all(partial(Job.attempt, force=force), due, jobs, label)
    except BaseException:
        for job in due:
            job.tidy()  # Its worker has been killed.
        raise


def _array_task(label: str, command: list[str], force: bool, due: Sequence[Job]) -> None:
    sys.argv = command  # For the sidecars.
    _run_here(label, due, None, force)


def _run_on_slurm(
    label: str, due: Sequence[Job], jobs: int | None, force: bool, options: Mapping[str, str]
) -> list[Record | str]:
    for job in due:
        job.forget_failure()
    task = partial(_array_task, label, sys.argv, force)
    return run_array(task, due, lambda job: job.failure() or job.finished(), jobs, label, options)


def _from_other_shards(shard: Shard, work: Mapping[str, Job]) -> dict[str, Record | str]:
    found = {}
    for name, job in work.items():
        if result := job.finished() or job.failure():
            found[name] = result
        else:
            shard.lacks_others = True
            shard.stop_if_lacking()
    return found


def run_stage(
    label: str, work: Mapping[str, Job], jobs: int | None, *, force: bool = False
) -> Outcome:
    """Run every job that is not finished. One scan's failure does not stop the others.

    A shard runs only its share, and raises `ShardFinished` unless the other shards have done
    theirs. So the outcome always covers all of ``work``.
    """
    sharing = current_sharing()
    own = sharing.shard.share(work) if sharing.shard else list(work)
    results: dict[str, Record | str] = (
        {} if force else {name: record for name in own if (record := work[name].finished())}
    )
    if due := {name: work[name] for name in own if name not in results}:
        if sharing.slurm is None:
            done = _run_here(label, [*due.values()], jobs, force)
        else:
            done = _run_on_slurm(label, [*due.values()], jobs, force, sharing.slurm)
        results.update(zip(due, done, strict=True))
        failed = sum(isinstance(result, str) for result in done)
        log.info(
            "%s: %d done, %d up to date%s.",
            label,
            len(due) - failed,
            len(own) - len(due),
            f", {failed} failed" if failed else "",
        )
    if shard := sharing.shard:
        shard.failures |= {name: why for name, why in results.items() if isinstance(why, str)}
        others = {name: job for name, job in work.items() if name not in results}
        results |= _from_other_shards(shard, others)
    ordered = [(name, results[name]) for name in work if name in results]
    return Outcome(
        {name: result for name, result in ordered if not isinstance(result, str)},
        {name: result for name, result in ordered if isinstance(result, str)},
    )

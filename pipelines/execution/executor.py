"""Run a stage's jobs on this host's cores, as one shard of several, or through Slurm."""

import logging
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

from dmri_dcnn.errors import InputError, Item, Outcome, Result, attempt_each
from dmri_dcnn.io.store.atomic import clear_drafts
from dmri_dcnn.pipelines.execution.job import Job, Record
from dmri_dcnn.pipelines.execution.slurm import run_array
from dmri_dcnn.pipelines.execution.workers import run_all

log = logging.getLogger(__name__)


class ShardFinished(Exception):
    """A shard has done all that it can. This ends its command, and is no fault."""


@dataclass
class Shard:
    """Number ``index`` of ``count``, from 1. ``failures`` are the messages of its own jobs."""

    index: int
    count: int
    failures: dict[str, str] = field(default_factory=dict)
    lacks_others: bool = False
    _owners: dict[str, int] = field(default_factory=dict)

    def owns(self, place: int, name: str) -> bool:
        """Deal out every ``count``-th name; but a name stays with its owner from stage to stage."""
        return self._owners.setdefault(name, place % self.count + 1) == self.index


@dataclass(frozen=True)
class Executor:
    """Where work runs. Results do not depend on it.

    Attributes
    ----------
    jobs
        The number of processes, or of Slurm tasks. By default, the usable cores.
    slurm
        sbatch's options, by their long names, if work goes through Slurm.
    """

    jobs: int | None = None
    shard: Shard | None = None
    slurm: Mapping[str, str] | None = None

    @property
    def local(self) -> "Executor":
        """The executor for work that cannot be shared with other hosts."""
        return Executor(self.jobs if self.slurm is None else None)

    def map(
        self,
        label: str,
        work: Callable[[Item], Result | None],
        items: Mapping[str, Item],
        tolerated: type[InputError] = InputError,
    ) -> Outcome[Result]:
        """Do `attempt_each` on this host's cores, and keep nothing."""
        outcome, tasks = Outcome[Result](), [{name: item} for name, item in items.items()]
        attempt = partial(attempt_each, work, tolerated=tolerated)
        for part in run_all(attempt, tasks, self.local.jobs, label):
            outcome.update(part)
        return outcome

    def _perform(self, label: str, force: bool, due: Mapping[str, Job[Record]]) -> Outcome[Record]:
        if self.slurm is not None:
            for job in due.values():
                job.failure_note.unlink(missing_ok=True)
            task = partial(_array_task, label, sys.argv, force)
            return run_array(task, due, Job.recall, self.jobs, label, self.slurm)
        try:
            return self.map(label, partial(Job.attempt, force=force), due)
        except BaseException:
            for job in due.values():
                clear_drafts(job.sidecar)  # Its worker has been killed.
            raise

    def run(
        self, label: str, jobs: Mapping[str, Job[Record]], force: bool = False, whole: bool = True
    ) -> Outcome[Record]:
        """Run every job that is not finished. One job's failure does not stop the others.

        A shard runs only its share. If the others have not done theirs, it raises `ShardFinished`;
        or, where the next stage does not need the ``whole`` outcome, it returns a part.
        """
        shard = self.shard or Shard(1, 1)
        ours = {name: jobs[name] for place, name in enumerate(jobs) if shard.owns(place, name)}
        outcome = attempt_each(Job.finished, {} if force else ours)
        if due := {name: job for name, job in ours.items() if name not in outcome.results}:
            current = len(ours) - len(due)
            outcome.update(done := self._perform(label, force, due))
            failed = f", {len(done.failures)} failed" if done.failures else ""
            log.info("%s: %d done, %d up to date%s.", label, len(done.results), current, failed)
        shard.failures |= outcome.failures
        outcome.update(
            attempt_each(Job.recall, {n: job for n, job in jobs.items() if n not in ours})
        )
        shard.lacks_others |= len(outcome.results) + len(outcome.failures) < len(jobs)
        if shard.lacks_others and whole:
            raise ShardFinished("The next step needs the other shards' results.")
        results = {name: outcome.results[name] for name in jobs if name in outcome.results}
        return Outcome(results, dict(sorted(outcome.failures.items())))

    def stop_if_shard(self) -> None:
        """End a shard's command. Call this before writing final results, which no shard does."""
        if self.shard:
            raise ShardFinished("All shards' results are in.")


def _array_task(label: str, command: list[str], force: bool, due: Mapping[str, Job]) -> None:
    sys.argv = command  # The sidecars name the user's command.
    Executor()._perform(label, force, due)

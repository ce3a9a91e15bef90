"""The options that say where a command's work runs: on cores, in shards, or through Slurm."""

import logging
import re
from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from dmri_dcnn.cli.outcome import fail_if_any
from dmri_dcnn.listing import log_failures

log = logging.getLogger(__name__)


def _shard(_context: click.Context, _option: click.Parameter, text: str) -> tuple[int, int] | None:
    match = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", text or "")
    if text is not None and not (match and 1 <= int(match[1]) <= int(match[2])):
        raise click.BadParameter("write I/N with I from 1 to N, such as 1/4.")
    return (int(match[1]), int(match[2])) if match else None


def with_executor(command: Callable[..., None]) -> Callable[..., None]:
    """Add --jobs, and give ``command`` an ``executor`` in place of that and any `SHARING`."""

    @click.option(
        "--jobs", type=click.IntRange(1), help="Parallel processes.  [default: every usable core]"
    )
    @wraps(command)
    def run(jobs: int | None, slurm: bool = False, shard: Any = None, **rest: Any) -> None:
        from dmri_dcnn.pipelines.execution.executor import Executor, Shard, ShardFinished
        from dmri_dcnn.pipelines.execution.slurm import parse_option, require_slurm

        try:
            sbatch = dict(map(parse_option, rest.pop("slurm_option", ())))
        except ValueError as error:
            raise click.BadParameter(str(error), param_hint="--slurm-option") from error
        if sbatch and not slurm:
            raise click.UsageError("--slurm-option needs --slurm.")
        if slurm and shard:
            raise click.UsageError("Use --slurm or --shard, not both.")
        if (slurm or shard) and rest.get("dwi"):
            raise click.UsageError("--slurm and --shard share out a study, not one scan.")
        if slurm:
            require_slurm()
        shard = shard and Shard(*shard)
        try:
            command(executor=Executor(jobs, shard, sbatch if slurm else None), **rest)
        except ShardFinished as reason:
            log_failures(shard.failures)
            last = "When every shard has ended, run the command without --shard."
            log.info("Shard %d/%d is done. %s %s", shard.index, shard.count, reason, last)
            fail_if_any(shard.failures)

    return run


SHARING = (
    click.option(
        "--slurm", is_flag=True, help="Run each stage as a Slurm array of up to --jobs (100) tasks."
    ),
    click.option(
        "--slurm-option",
        multiple=True,
        metavar="NAME=VALUE",
        help="An option of sbatch, such as partition=short, time=2:00:00 or mem=8G. Repeatable.",
    ),
    click.option(
        "--shard",
        callback=_shard,
        metavar="I/N",
        help="Do only part I of N. Afterwards, run the command once without --shard.",
    ),
)

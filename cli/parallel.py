"""The options that share a command's work out among shards, or through Slurm."""

import re
from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from dmri_dcnn.cli.outcome import end_shard
from dmri_dcnn.errors import ShardFinished
from dmri_dcnn.pipelines.execution.executor import Shard, Sharing, shared_as
from dmri_dcnn.pipelines.execution.slurm import parse_option, require_slurm


def _shard(_context: click.Context, _option: click.Parameter, text: str | None) -> Shard | None:
    if text is None:
        return None
    match = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise click.BadParameter("write I/N with I from 1 to N, such as 1/4.")
    return Shard(int(match[1]), int(match[2]))


def _sbatch_options(
    _context: click.Context, _option: click.Parameter, texts: tuple[str, ...]
) -> dict[str, str]:
    try:
        return dict(map(parse_option, texts))
    except ValueError as error:
        raise click.BadParameter(str(error)) from error


def shared_out(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options, and put them in force around ``command``, which never sees them."""

    @click.option(
        "--slurm", is_flag=True, help="Run each stage as a Slurm array of up to --jobs (100) tasks."
    )
    @click.option(
        "--slurm-option",
        multiple=True,
        callback=_sbatch_options,
        metavar="NAME=VALUE",
        help="An option of sbatch, such as partition=short, time=2:00:00 or mem=8G. Repeatable.",
    )
    @click.option(
        "--shard",
        callback=_shard,
        metavar="I/N",
        help="Do only part I of N. Afterwards, run the command once without --shard.",
    )
    @wraps(command)
    def run(slurm: bool, slurm_option: dict[str, str], shard: Shard | None, **rest: Any) -> None:
        if slurm_option and not slurm:
            raise click.UsageError("--slurm-option needs --slurm.")
        if slurm and shard:
            raise click.UsageError("Use --slurm or --shard, not both.")
        if (slurm or shard) and rest.get("dwi"):
            raise click.UsageError("--slurm and --shard share out a study, not one scan.")
        if slurm:
            require_slurm()
        try:
            with shared_as(Sharing(shard, slurm_option if slurm else None)):
                command(**rest)
        except ShardFinished as reason:
            assert shard is not None
            end_shard(shard, str(reason))

    return run

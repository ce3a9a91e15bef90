"""How a command ends."""

import logging
from collections.abc import Collection

import click

from dmri_dcnn.listing import log_failures
from dmri_dcnn.pipelines.execution.executor import Shard

log = logging.getLogger(__name__)


def fail_if_any(failures: Collection[str]) -> None:
    """Each failure has been reported and the other scans are done; a script must still notice."""
    if failures:
        click.echo(
            f"{len(failures)} scan(s) failed and were left out. Repair them, or list them under "
            f"exclude in study.toml.",
            err=True,
        )
        raise SystemExit(1)


def end_shard(shard: Shard, reason: str) -> None:
    log_failures(shard.failures)
    log.info(
        "Shard %d/%d is done. %s When every shard has ended, run the command without --shard.",
        shard.index,
        shard.count,
        reason,
    )
    fail_if_any(shard.failures)

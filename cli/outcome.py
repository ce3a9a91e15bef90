"""How a command ends."""

from collections.abc import Collection

import click


def fail_if_any(failures: Collection[str]) -> None:
    """Each failure has been reported and the other scans are done; a script must still notice."""
    if failures:
        click.echo(
            f"{len(failures)} scan(s) failed and were left out. Repair them, or list them under "
            f"exclude in study.toml.",
            err=True,
        )
        raise SystemExit(1)

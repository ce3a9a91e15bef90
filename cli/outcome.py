"""What a command prints, and how it ends."""

import os
import sys
from collections.abc import Collection

import click


def say(text: object, *, err: bool = False) -> None:
    """Print a line. If the reader has gone, as ``head`` does, the work still goes on."""
    try:
        click.echo(text, err=err)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), (sys.stderr if err else sys.stdout).fileno())


def fail_if_any(failures: Collection[str]) -> None:
    """Exit with status 1 if any scan failed. Each has been reported, but a script must notice."""
    if failures:
        fix = "Repair them, or list them under exclude in study.toml."
        say(f"{len(failures)} scan(s) failed and were left out. {fix}", err=True)
        raise SystemExit(1)

"""The ``resample-healpix`` and ``harmonize`` commands."""

import click

COMMANDS: list[click.Command] = []

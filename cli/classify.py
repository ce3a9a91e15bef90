"""The ``train``, ``evaluate`` and ``predict`` commands."""

import click

COMMANDS: list[click.Command] = []

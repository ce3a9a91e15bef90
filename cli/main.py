"""The ``dmri-dcnn`` command. Heavy libraries are imported inside the subcommands."""

import errno
import logging
import re
import signal
from typing import Any

import click

from dmri_dcnn import __version__
from dmri_dcnn.cli import classify, raw_scans
from dmri_dcnn.cli.check import check
from dmri_dcnn.cli.fit import fit_odfs, fit_tensors
from dmri_dcnn.cli.init import init
from dmri_dcnn.cli.outcome import say
from dmri_dcnn.cli.permtest import demo, permtest, run
from dmri_dcnn.cli.report import report
from dmri_dcnn.cli.sequences import bundle_seq, export
from dmri_dcnn.errors import NO_ROOM, InputError

_MAKE_ROOM = " Finished work is kept; make room, and run the command again."
_OUT_OF_MEMORY = "Memory ran out. Finished work is kept; use fewer --jobs, or allow more."
_GET_ACCESS = " Ask its owner for access, or work on a copy of the study."
_NO_MEMORY = re.compile(
    r"(?i)MemoryError|allocate memory|bad_alloc|failed to map segment|can't start new thread"
)
"""How Python, torch, C++, the loader of libraries and threads each say so."""


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        level = f"{record.levelname.title()}: " if record.levelno > logging.INFO else ""
        say(level + record.getMessage(), err=True)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except InputError as error:
            raise click.ClickException(str(error)) from error
        except KeyboardInterrupt:
            say("\nInterrupted. Finished work is kept, and the next run resumes.", err=True)
            raise SystemExit(128 + signal.SIGINT) from None
        except Exception as error:
            if _NO_MEMORY.search(f"{type(error).__name__} {error} {error.__cause__}"):
                raise click.ClickException(_OUT_OF_MEMORY) from error
            if not isinstance(error, OSError):
                raise
            place = f"{error.filename}: " if error.filename else ""
            fix = _MAKE_ROOM if error.errno in NO_ROOM else ""
            fix = _GET_ACCESS if error.errno in (errno.EACCES, errno.EROFS) else fix
            raise click.ClickException(f"{place}{error.strerror or error}.{fix}") from error


@click.group(
    cls=_Commands,
    commands=[
        *(init, check, fit_tensors, fit_odfs, bundle_seq, permtest, run, report, export),
        *raw_scans.COMMANDS,
        *classify.COMMANDS,
        demo,
    ],
    context_settings={
        "help_option_names": ["-h", "--help"],
        "show_default": True,
        "max_content_width": 100,
    },
)
@click.version_option(__version__)
@click.option("--quiet", is_flag=True, help="Print only results, warnings and errors.")
def main(quiet: bool) -> None:
    """Find the white-matter bundles that differ between groups, and classify scans.

    Exit status: 0 done, 1 bad data, 2 bad usage, 130 interrupted.
    """
    log = logging.getLogger("dmri_dcnn")
    log.handlers, log.propagate = [_Messages()], False
    log.setLevel(logging.WARNING if quiet else logging.INFO)

"""The ``report`` command."""

from functools import cache, partial
from pathlib import Path
from typing import Any

import click

from dmri_dcnn.cli import options
from dmri_dcnn.cli.outcome import say
from dmri_dcnn.errors import InputError


@click.command()
@click.argument("results", nargs=-1, type=click.Path(exists=True, file_okay=False, path_type=Path))
@options.study
@options.names("--close-up", "Bundles to draw in detail.  [default: up to 6 significant ones]")
@options.jobs
def report(results: tuple[Path, ...], close_up: tuple[str, ...], **chosen: Any) -> None:
    """Write report.html and figures into folders of results.

    By default, into every folder under the study's results/. Results whose inputs have changed
    since the test get no report.
    """
    from dmri_dcnn.pipelines.permtest.report import write_report
    from dmri_dcnn.pipelines.sequences.current import current_sequences

    study = options.workspace(chosen)
    folders = results or sorted(p.parent for p in study.folder.glob("results/[!.]*/pvalues.json"))
    if not folders:
        raise InputError(
            f"{study.folder / 'results'} holds no results. Run dmri-dcnn permtest, or name the "
            f"folder that was given to its --out."
        )
    update, refused = cache(partial(current_sequences, study)), False
    for folder in folders:
        try:
            say(write_report(study, folder, update, close_up))
        except InputError as error:
            say(f"Error: {error}", err=True)
            refused = True
    if refused:
        raise SystemExit(1)

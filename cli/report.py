"""The ``report`` command."""

from functools import cache, partial
from pathlib import Path

import click

from dmri_dcnn.cli import options
from dmri_dcnn.errors import InputError


@click.command()
@click.argument("results", nargs=-1, type=click.Path(exists=True, file_okay=False, path_type=Path))
@options.study
@options.names("--close-up", "Bundles to draw in detail.  [default: up to 6 significant ones]")
@options.jobs
def report(
    results: tuple[Path, ...], folder: Path, close_up: tuple[str, ...], jobs: int | None
) -> None:
    """Write report.html and figures into folders of results.

    By default, into every folder under the study's results/. Results whose inputs have changed
    since the test get no report.
    """
    from dmri_dcnn.io.store.results import find_results
    from dmri_dcnn.io.store.study import read_study
    from dmri_dcnn.pipelines.permtest import report as reporting
    from dmri_dcnn.pipelines.sequences.prepare import prepare

    study = read_study(folder)
    folders = results or find_results(study.folder / "results")
    if not folders:
        raise InputError(
            f"{study.folder / 'results'} holds no results. Run dmri-dcnn permtest, or name the "
            f"folder that was given to its --out."
        )
    prepared, refused = cache(partial(prepare, study, jobs=jobs)), False
    for one in folders:
        try:
            click.echo(reporting.report(study, one, prepared, close_up))
        except InputError as error:
            click.echo(f"Error: {error}", err=True)
            refused = True
    if refused:
        raise SystemExit(1)

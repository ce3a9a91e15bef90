"""The ``check`` command."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from dmri_dcnn.cli import options
from dmri_dcnn.cli.permtest import question_options
from dmri_dcnn.settings import TensorSettings


@click.command()
@options.study
@click.option("--group", metavar="COLUMN", help="Also check that this column can be tested.")
@question_options
@options.data
@click.option(
    "--b0-threshold", type=click.FloatRange(0), help="As for fitting.  [default: as last fitted]"
)
@click.option("--scale-b", is_flag=True, help="As for fitting.")
@options.jobs
def check(
    folder: Path,
    data: str,
    b0_threshold: float | None,
    scale_b: bool,
    jobs: int | None,
    **asked: Any,
) -> None:
    """Validate every input and list all problems, without fitting or writing anything.

    The exit status is 1 if any problem is an error. With warnings alone, the analysis runs.
    """
    if not asked["group"] and any(asked.values()):
        raise click.UsageError("Checking a model also needs --group.")
    from dmri_dcnn.io.store.study import read_study
    from dmri_dcnn.pipelines.sequences.prepare import last_fit_settings
    from dmri_dcnn.pipelines.study.check import check_study
    from dmri_dcnn.stats.design import DesignSpec

    study = read_study(folder)
    last = last_fit_settings(study, data)
    settings = TensorSettings(**vars(last)) if last else TensorSettings()
    settings = replace(
        settings,
        b0_threshold=settings.b0_threshold if b0_threshold is None else b0_threshold,
        scale_b=scale_b or settings.scale_b,
    )
    spec = DesignSpec(**asked) if asked["group"] else None
    scans, problems = check_study(study, data, settings, spec, jobs)
    for problem in problems:
        click.echo(f"{'Error' if problem.is_error else 'Warning'}: {problem.text}")
    errors = sum(problem.is_error for problem in problems)
    click.echo(f"Checked {scans} scan(s): {errors} error(s), {len(problems) - errors} warning(s).")
    if errors:
        raise SystemExit(1)

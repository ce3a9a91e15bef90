"""The ``check`` command."""

from typing import Any

import click

from dmri_dcnn.cli import options
from dmri_dcnn.cli.outcome import say
from dmri_dcnn.cli.permtest import design_options
from dmri_dcnn.settings import FIT_SETTINGS, TensorSettings


@click.command()
@options.study
@click.option("--group", metavar="COLUMN", help="Also check that this column can be tested.")
@design_options
@options.data
@options.measures
@click.option(
    "--b0-threshold", type=click.FloatRange(0), help="As for fitting.  [default: as last fitted]"
)
@click.option("--scale-b", is_flag=True, help="As for fitting.")
@options.jobs
def check(
    data: str, measures: tuple[str, ...], b0_threshold: float | None, scale_b: bool, **chosen: Any
) -> None:
    """Validate every input and list all problems, without fitting or writing anything.

    The exit status is 1 if any problem is an error. With warnings alone, the analysis runs.
    """
    if not chosen["group"] and any(chosen[name] for name in chosen.keys() - {"folder", "executor"}):
        raise click.UsageError("Checking a design also needs --group.")
    from dmri_dcnn.io.store.options import recall
    from dmri_dcnn.pipelines.study.check import check_study
    from dmri_dcnn.stats.design import DesignSpec

    study = options.workspace(chosen)
    last = vars(recall(study, f"{data}s", FIT_SETTINGS[data]) or TensorSettings())
    given: dict[str, Any] = {"b0_threshold": b0_threshold, "scale_b": scale_b or None}
    settings = TensorSettings(
        **last | {k: value for k, value in given.items() if value is not None}
    )
    spec = DesignSpec(**chosen) if chosen["group"] else None
    scans, problems = check_study(study, data, measures, settings, spec)
    for problem in problems:
        say(f"{'Error' if problem.is_error else 'Warning'}: {problem.text}")
    errors = sum(problem.is_error for problem in problems)
    say(f"Checked {scans} scan(s): {errors} error(s), {len(problems) - errors} warning(s).")
    if errors:
        raise SystemExit(1)

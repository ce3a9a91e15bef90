"""The ``permtest``, ``run`` and ``demo`` commands."""

import logging
from pathlib import Path
from typing import Any

import click

from dmri_dcnn.cli import options
from dmri_dcnn.cli.outcome import fail_if_any, say
from dmri_dcnn.limits import PERMUTATIONS
from dmri_dcnn.settings import PermtestSettings as Defaults

log = logging.getLogger(__name__)


def _nuisance(_context: click.Context, _option: click.Parameter, text: str) -> tuple[str, ...]:
    chosen = {name.strip() for name in text.split(",")} - {"none"}
    if not chosen <= {*Defaults.nuisance}:
        raise click.BadParameter(f"use none, or some of {','.join(Defaults.nuisance)}.")
    return tuple(name for name in Defaults.nuisance if name in chosen)


design_options = options.together(
    options.names(
        "--levels", "Compare only these groups, against the first.  [default: all, controls first]"
    ),
    options.names("--covariates", "Columns to adjust for."),
    click.option(
        "--blocks",
        metavar="COLUMN",
        help="Permute only within these blocks, such as sites or pairs.",
    ),
    options.person,
    options.names("--categorical", "Columns to read as categories, though they hold numbers."),
    options.names("--continuous", "Columns to read as numbers, though they look like codes."),
)

_analysis = options.together(
    options.study,
    click.option(
        "--group",
        metavar="COLUMN",
        required=True,
        help="Groups to compare, or a continuous predictor.",
    ),
    design_options,
    options.data,
    options.measures,
    options.names("--bundles", "The family of bundles to test.  [default: all]"),
    click.option(
        "--permutations",
        type=click.IntRange(1, PERMUTATIONS.most),
        default=Defaults.permutations,
        help="Random permutations. If fewer exist, all are enumerated.",
    ),
    click.option(
        "--seed", type=click.IntRange(0), default=Defaults.seed, help="Seed of the permutations."
    ),
    options.choice("test", "What p tests."),
    options.choice("model", "The network behind p_dcnn."),
    options.choice("method", "Fine-tune the DCNN to first order, or really for every permutation."),
    options.choice("geometry", "The metric on tensors."),
    click.option(
        "--steps", type=click.IntRange(1), default=Defaults.steps, help="Steps of fine-tuning."
    ),
    click.option(
        "--nuisance",
        default=",".join(Defaults.nuisance),
        callback=_nuisance,
        metavar="A,B|none",
        help="Measured properties of the scans to adjust for; pose counts for ODFs only.",
    ),
    options.device,
    options.results,
    options.parallel,
    click.option("--force", is_flag=True, help="Redo tests that are already finished."),
)


def _analyse(folder: Path, executor: Any, *, whole: bool, **chosen: Any) -> None:
    from dmri_dcnn.api import Study

    results = Study(folder, executor).permtest(
        save=True, report=whole, from_scratch=whole, **chosen
    )
    columns = ["bundle", "n", "p", "p_fwe", "q", "p_dcnn", "p_profile", "p_fa", "driver"]
    say(results.pvalues[columns].to_string(index=False, na_rep="n/a", float_format="{:.4g}".format))
    if len(results.nulls["joint"]) > 1:
        log.info("All bundles together: p = %.4g.", results.overall["p"][0])
    fail_if_any(results.record["failed_scans"])


@click.command()
@_analysis
def permtest(**chosen: Any) -> None:
    """Test which bundles differ between groups.

    p joins the DCNN's test (Zhen et al. 2019, doi:10.1109/iccv.2019.01072) with a test of the
    mean profile. p_fwe and q correct it over the bundles.
    """
    _analyse(whole=False, **chosen)


@click.command()
@_analysis
def run(**chosen: Any) -> None:
    """Run every stage that is still needed, then permtest and report."""
    _analyse(whole=True, **chosen)


@click.command()
@click.argument("folder", metavar="DIR", type=options.FOLDER)
@click.option("--seed", type=click.IntRange(0), default=0, help="Seed of the simulation.")
@options.jobs
def demo(folder: Path, seed: int, executor: Any) -> None:
    """Simulate a TRACULA cohort with a known effect, and analyse it."""
    from dmri_dcnn.pipelines.study.demo import TRUTH, write_demo

    write_demo(folder.resolve(), seed, executor.jobs)
    _analyse(folder, executor, whole=True, group="group")
    say(f"The truth: {TRUTH}", err=True)

"""The ``permtest``, ``run`` and ``demo`` commands."""

import logging
from dataclasses import fields
from pathlib import Path
from typing import Any

import click

from dmri_dcnn.cli import options
from dmri_dcnn.cli.outcome import fail_if_any
from dmri_dcnn.limits import PERMUTATIONS
from dmri_dcnn.settings import PermtestSettings as Defaults

log = logging.getLogger(__name__)


def _nuisance(_context: click.Context, _option: click.Parameter, text: str) -> tuple[str, ...]:
    chosen = {name.strip() for name in text.split(",")} - {"none"}
    if not chosen <= {*Defaults.nuisance}:
        raise click.BadParameter(f"use none, or some of {','.join(Defaults.nuisance)}.")
    return tuple(name for name in Defaults.nuisance if name in chosen)


question_options = options.together(
    options.names(
        "--levels", "Compare only these groups, against the first.  [default: all, controls first]"
    ),
    options.names("--covariates", "Columns to adjust for."),
    click.option(
        "--blocks",
        metavar="COLUMN",
        help="Relabel only within these blocks, such as sites or pairs.",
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
    question_options,
    options.data,
    options.names("--bundles", "The family of bundles to test.  [default: all]"),
    click.option(
        "--permutations",
        type=click.IntRange(1, PERMUTATIONS.most),
        default=Defaults.permutations,
        help="Random relabellings. If fewer exist, all are enumerated.",
    ),
    click.option(
        "--seed", type=click.IntRange(0), default=Defaults.seed, help="Seed of the relabellings."
    ),
    click.option(
        "--test",
        type=click.Choice(["joint", "dcnn", "profile"]),
        default=Defaults.test,
        help="What p tests.",
    ),
    click.option(
        "--model",
        type=click.Choice(["dcnn", "spd-sru"]),
        default=Defaults.model,
        help="The network behind p_dcnn.",
    ),
    click.option(
        "--method",
        type=click.Choice(["linear", "refit"]),
        default=Defaults.method,
        help="Fine-tune the DCNN to first order, or really for every relabelling.",
    ),
    click.option(
        "--geometry",
        type=click.Choice(["affine-invariant", "log-euclidean"]),
        default=Defaults.geometry,
        help="The metric on tensors.",
    ),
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


def _analyse(
    folder: Path,
    out: Path | None,
    jobs: int | None,
    *,
    from_scratch: bool,
    force: bool = False,
    **chosen: Any,
) -> None:
    from dmri_dcnn.io.store.report import finished_report
    from dmri_dcnn.io.store.study import read_study
    from dmri_dcnn.pipelines.sequences.prepare import prepare
    from dmri_dcnn.pipelines.study.cohort import design_for, open_cohort
    from dmri_dcnn.pipelines.study.scan_columns import needs_scan_columns
    from dmri_dcnn.stats.design import DesignSpec

    spec = DesignSpec(
        **{f.name: chosen.pop(f.name) for f in fields(DesignSpec) if f.name in chosen}
    )
    settings, study = Defaults(**chosen), read_study(folder)
    has_scans = study.kind != "profiles" and study.source.exists()
    if from_scratch and has_scans and not needs_scan_columns(spec):
        # A mistyped column should not cost the fitting.
        design_for(study, open_cohort(study), spec)
    prepared = prepare(study, settings.data, jobs, from_scratch=from_scratch)

    from dmri_dcnn.pipelines.permtest import run as testing  # torch is slow to import

    table, out = testing.permtest(study, prepared, spec, settings, out, jobs, force=force)
    shown = table[["bundle", "n", "p", "p_fwe", "q", "p_dcnn", "p_profile", "p_fa", "driver"]]
    click.echo(shown.to_string(index=False, na_rep="n/a", float_format="{:.4g}".format))
    if from_scratch:
        if force or not (page := finished_report(out)):
            from dmri_dcnn.pipelines.permtest.report import report  # permtest is spared matplotlib

            page = report(study, out, lambda _data: prepared)
        log.info("The report is %s.", page)
    fail_if_any(prepared.failures)


@click.command()
@_analysis
def permtest(**chosen: Any) -> None:
    """Test which bundles differ between groups.

    p joins the DCNN's test (Zhen et al. 2019, doi:10.1109/iccv.2019.01072) with a test of the
    mean profile. p_fwe and q correct it over the bundles.
    """
    _analyse(from_scratch=False, **chosen)


@click.command()
@_analysis
def run(**chosen: Any) -> None:
    """Run every stage that is still needed, then permtest and report."""
    _analyse(from_scratch=True, **chosen)


@click.command()
@click.argument("folder", metavar="DIR", type=options.FOLDER)
@click.option("--seed", type=click.IntRange(0), default=0, help="Seed of the simulation.")
@options.jobs
def demo(folder: Path, seed: int, jobs: int | None) -> None:
    """Simulate a TRACULA cohort with a known effect, and analyse it."""
    from dmri_dcnn.pipelines.study.demo import TRUTH, write_demo

    write_demo(folder.resolve(), seed, jobs)
    _analyse(folder, None, jobs, from_scratch=True, group="group")
    click.echo(f"The truth: {TRUTH}", err=True)

"""The ``bundle-seq`` and ``export`` commands."""

from pathlib import Path

import click

from dmri_dcnn.cli import options
from dmri_dcnn.cli.outcome import fail_if_any
from dmri_dcnn.settings import SequenceSettings


@click.command("bundle-seq")
@options.study
@options.data
@click.option(
    "--nodes",
    type=click.IntRange(4, 100),
    help="Nodes per bundle.  [default: one per voxel of its length]",
)
@options.parallel
@options.force
def bundle_seq(folder: Path, data: str, nodes: int | None, jobs: int | None, force: bool) -> None:
    """Sample each bundle into a sequence, in the cohort's common frame."""
    from dmri_dcnn.io.store.study import read_study
    from dmri_dcnn.pipelines.sequences.prepare import prepare

    prepared = prepare(
        read_study(folder), data, jobs, settings=SequenceSettings(nodes), force=force
    )
    click.echo(f"Sequences are in {prepared.sequences}.", err=True)
    fail_if_any(prepared.failures)


@click.command()
@options.study
@options.data
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    help="A .tsv or .csv file.  [default: sequences/DATA.tsv in the study]",
)
@options.jobs
def export(folder: Path, data: str, out: Path | None, jobs: int | None) -> None:
    """Write the sequences as a table with one row per scan, bundle and node."""
    from dmri_dcnn.io.store.study import read_study
    from dmri_dcnn.pipelines.sequences import export as exporting
    from dmri_dcnn.pipelines.sequences.prepare import prepare

    study = read_study(folder)
    out = out or study.folder / "sequences" / f"{data}.tsv"
    if out.resolve() in (study.source.resolve(), study.participants.resolve()):
        raise click.BadParameter("that file is one of the study's inputs.", param_hint="--out")
    prepared = prepare(study, data, jobs)
    exporting.export(prepared, out)
    click.echo(out)
    fail_if_any(prepared.failures)

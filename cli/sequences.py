"""The ``bundle-seq`` and ``export`` commands."""

from pathlib import Path
from typing import Any

import click

from dmri_dcnn.cli import options
from dmri_dcnn.cli.outcome import fail_if_any, say
from dmri_dcnn.settings import SequenceSettings


@click.command("bundle-seq")
@options.study
@options.data
@options.measures
@click.option(
    "--nodes",
    type=click.IntRange(4, 100),
    help="Nodes per bundle.  [default: one per voxel of its length]",
)
@options.parallel
@options.force
def bundle_seq(
    data: str, measures: tuple[str, ...], nodes: int | None, force: bool, **chosen: Any
) -> None:
    """Sample each bundle into a sequence, in the cohort's common frame."""
    from dmri_dcnn.pipelines.sequences.assemble import sequences_folder
    from dmri_dcnn.pipelines.sequences.current import current_sequences

    study = options.workspace(chosen)
    sequences = current_sequences(study, data, measures, SequenceSettings(nodes), force=force)
    say(f"Sequences are in {sequences_folder(study, data, sequences.measures)}.", err=True)
    fail_if_any(sequences.failures)


@click.command()
@options.study
@options.data
@options.measures
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    help="A .tsv or .csv file.  [default: sequences/DATA.tsv in the study]",
)
@options.jobs
def export(data: str, measures: tuple[str, ...], out: Path | None, **chosen: Any) -> None:
    """Write the sequences as a table with one row per scan, bundle and node."""
    from dmri_dcnn.io.store.study import file_name
    from dmri_dcnn.pipelines.sequences.current import current_sequences
    from dmri_dcnn.pipelines.sequences.export import export

    study = options.workspace(chosen)
    out = out or study.folder / "sequences" / f"{file_name('+'.join(measures) or data, 100)}.tsv"
    export(sequences := current_sequences(study, data, measures), out)
    say(out)
    fail_if_any(sequences.failures)

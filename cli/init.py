"""The ``init`` command."""

from pathlib import Path
from typing import Any

import click

from dmri_dcnn.cli import options
from dmri_dcnn.conventions import TENSOR_FORMATS

_INPUT_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)


@click.command()
@click.argument("study", type=options.FOLDER)
@click.option(
    "--participants",
    type=options.FILE,
    required=True,
    help="A table with one row per subject or scan.",
)
@click.option("--tracula", type=_INPUT_FOLDER, help="The folder of TRACULA's subject folders.")
@click.option("--bids", type=_INPUT_FOLDER, help="BIDS derivatives, such as QSIPrep's output.")
@click.option(
    "--manifest",
    type=options.FILE,
    help="A table of participant_id, dwi, bval, bvec, mask and bundles, with one row per scan.",
)
@click.option(
    "--profiles",
    type=click.Path(exists=True, path_type=Path),
    help="A long table of profiles, or a folder of pyAFQ's, TractSeg's or TRACULA's tables.",
)
@click.option(
    "--bundles",
    type=_INPUT_FOLDER,
    help="With --bids: the derivatives that hold each subject's .trk, .tck or .trx files.",
)
@options.bvec_convention
@click.option(
    "--tensor-format",
    type=click.Choice(list(TENSOR_FORMATS), case_sensitive=False),
    help="With --manifest: the program that wrote the files in its column 'tensor'.",
)
@click.option(
    "--id-column", metavar="COLUMN", help="The table's column of IDs, if its name is unusual."
)
@click.option(
    "--suffix",
    help="Which of several runs to use: avg16_syn_bbr in TRACULA, or acq-64dir in BIDS, say.",
)
@click.option("--force", is_flag=True, help="Replace the inputs in an existing study.toml.")
def init(study: Path, participants: Path, force: bool, **settings: Any) -> None:
    """Start a study: find the inputs and join them to the participants table."""
    from dmri_dcnn.io.store.study import APPLIES_TO, SOURCES, Study, as_named

    given: dict[str, Any] = {
        name: as_named(value) if isinstance(value, Path) else value
        for name, value in settings.items()
        if value
    }
    kinds = [kind for kind in SOURCES if kind in given]
    if len(kinds) != 1:
        raise click.UsageError(
            f"Give exactly one of {', '.join('--' + kind for kind in sorted(SOURCES))}."
        )
    for name in given:
        if kinds[0] not in APPLIES_TO.get(name, SOURCES):
            raise click.UsageError(f"--{name.replace('_', '-')} has no meaning with --{kinds[0]}.")
    from dmri_dcnn.pipelines.study.create import create_study

    source = given.pop(kinds[0])
    create_study(
        Study(study.resolve(), kinds[0], source, as_named(participants), **given), force=force
    )

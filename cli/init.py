"""The ``init`` command."""

from pathlib import Path

import click

from dmri_dcnn.cli import options


@click.command()
@click.argument("study", type=options.FOLDER)
@click.option(
    "--participants",
    type=options.FILE,
    required=True,
    help="A table with one row per subject or scan.",
)
@click.option(
    "--tracula",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The folder of TRACULA's subject folders.",
)
@click.option(
    "--profiles",
    type=click.Path(exists=True, path_type=Path),
    help="A long table of profiles, such as AFQ's nodes.csv.",
)
@click.option(
    "--id-column", metavar="COLUMN", help="The table's column of IDs, if its name is unusual."
)
@click.option("--suffix", help="Which of several TRACULA runs to use, such as avg16_syn_bbr.")
@click.option("--force", is_flag=True, help="Replace an existing study.toml.")
def init(
    study: Path,
    participants: Path,
    id_column: str | None,
    suffix: str | None,
    force: bool,
    **sources: Path | None,
) -> None:
    """Start a study: find the inputs and join them to the participants table."""
    given = [(kind, path.resolve()) for kind, path in sources.items() if path]
    if len(given) != 1:
        raise click.UsageError(
            f"Give exactly one of {', '.join('--' + kind for kind in sorted(sources))}."
        )
    from dmri_dcnn.io.study import Study
    from dmri_dcnn.pipelines.cohort import create_study

    create_study(
        Study(study.resolve(), *given[0], participants.resolve(), id_column, suffix), force=force
    )

"""Options that several commands share."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from dmri_dcnn.cli.parallel import shared_out
from dmri_dcnn.conventions import BVEC_CONVENTIONS
from dmri_dcnn.settings import GradientSettings, PermtestSettings

Decorator = Callable[[Any], Any]

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)


def together(*decorators: Decorator) -> Decorator:
    def apply(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def names(flag: str, help: str, metavar: str = "A,B", **more: Any) -> Decorator:
    """A comma-separated list. The option may be repeated, and then its lists are joined."""

    def split(
        _context: click.Context, _option: click.Parameter, texts: tuple[str, ...]
    ) -> tuple[str, ...]:
        return tuple(name.strip() for text in texts for name in text.split(",") if name.strip())

    return click.option(flag, multiple=True, callback=split, metavar=metavar, help=help, **more)


def _check_device(_context: click.Context, _option: click.Parameter, name: str) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:(0|[1-9]\d?))?", name):
        raise click.BadParameter("use auto, cpu, cuda or cuda:N.")
    return name


study = click.option("--study", "folder", type=FOLDER, default=".", help="The study's folder.")
jobs = click.option(
    "--jobs", type=click.IntRange(1), help="Parallel processes.  [default: every usable core]"
)
parallel = together(jobs, shared_out)
"""For commands whose work goes through `run_stage`. Their function takes only ``jobs``."""
device = click.option(
    "--device",
    default=PermtestSettings.device,
    callback=_check_device,
    metavar="auto|cpu|cuda[:N]",
    help="Where networks are fitted.",
)
force = click.option("--force", is_flag=True, help="Redo work that is already finished.")
data = click.option(
    "--data", type=click.Choice(["tensor", "odf"]), default="tensor", help="What each node holds."
)
person = click.option(
    "--person", metavar="COLUMN", help="Tells which scans are of one person or family."
)
results = click.option(
    "--out", type=FOLDER, help="The folder for the results.  [default: under results/]"
)
bvec_convention = click.option(
    "--bvec-convention",
    type=click.Choice(list(BVEC_CONVENTIONS), case_sensitive=False),
    help="The axes of bvec files.  [default: fsl, but voxel for QSIPrep's]",
)

study_or_scan = together(
    study,
    click.option("--dwi", type=FILE, help="Only this series, without a study."),
    click.option("--bval", type=FILE, help="Its b-values, in s/mm²."),
    click.option("--bvec", type=FILE, help="Its directions."),
    click.option("--grad", type=FILE, help="Or both, as MRtrix's table of x y z b in world axes."),
    bvec_convention,
    click.option("--mask", type=FILE, help="Its brain mask."),
)

fitting = together(
    study_or_scan,
    click.option("--out", type=FOLDER, help="The folder for its results."),
    click.option(
        "--b0-threshold",
        type=click.FloatRange(0),
        default=GradientSettings.b0_threshold,
        help="b-values up to this count as b=0.",
    ),
    click.option(
        "--scale-b", is_flag=True, help="Multiply each b-value by its vector's squared length."
    ),
    parallel,
    force,
)

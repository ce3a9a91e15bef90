"""Options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dmri_dcnn.cli.parallel import SHARING, with_executor
from dmri_dcnn.conventions import BVEC_CONVENTIONS
from dmri_dcnn.settings import CHOICES, DEVICES, GradientSettings, PermtestSettings

if TYPE_CHECKING:
    from dmri_dcnn.pipelines.study.workspace import Workspace

Decorator = Callable[[Any], Any]

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)


def workspace(chosen: dict[str, Any]) -> "Workspace":
    """Open the study, and remove the options that say which and where from ``chosen``."""
    from dmri_dcnn.pipelines.study.workspace import Workspace

    return Workspace.open(chosen.pop("folder"), chosen.pop("executor"))


def together(*decorators: Decorator) -> Decorator:
    def apply(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def names(flag: str, help: str, metavar: str = "A,B", **more: Any) -> Decorator:
    """Return an option for a comma-separated list. If it is repeated, its lists are joined."""

    def split(
        _context: click.Context, _option: click.Parameter, texts: tuple[str, ...]
    ) -> tuple[str, ...]:
        return tuple(name.strip() for text in texts for name in text.split(",") if name.strip())

    return click.option(flag, multiple=True, callback=split, metavar=metavar, help=help, **more)


def choice(name: str, help: str) -> Decorator:
    """Return the option for one of the words in `PermtestSettings`."""
    default = getattr(PermtestSettings, name)
    return click.option(f"--{name}", type=click.Choice(CHOICES[name]), default=default, help=help)


def _check_device(_context: click.Context, _option: click.Parameter, name: str) -> str:
    if not DEVICES.fullmatch(name):
        raise click.BadParameter("use auto, cpu, cuda or cuda:N.")
    return name


study = click.option("--study", "folder", type=FOLDER, default=".", help="The study's folder.")
jobs, parallel = with_executor, together(with_executor, *SHARING)
device = click.option(
    "--device",
    default=PermtestSettings.device,
    callback=_check_device,
    metavar="auto|cpu|cuda[:N]",
    help="Where networks are fitted.",
)
force = click.option("--force", is_flag=True, help="Redo work that is already finished.")
data = choice("data", "What each node holds.")
measures = names(
    "--measures",
    "Scalar measures to analyse together, such as icvf,odi; tensor is the whole tensor.  "
    "[default: the tensor's, or else all]",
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

"""The ``fit-tensors`` and ``fit-odfs`` commands."""

from typing import TYPE_CHECKING, Any

import click

from dmri_dcnn.cli import options
from dmri_dcnn.cli.outcome import fail_if_any
from dmri_dcnn.settings import FIT_SETTINGS, TensorSettings, take

if TYPE_CHECKING:
    from dmri_dcnn.io.formats.dwi import DwiFiles


def one_scan(chosen: dict[str, Any], *, with_out: bool = True) -> "DwiFiles | None":
    """Return the scan that the options name, or None if the command is for a study."""
    mask, grad, bvec_convention = chosen["mask"], chosen["grad"], chosen["bvec_convention"]
    scan = {name: chosen[name] for name in ("dwi", "bval", "bvec", "out")[: 3 + with_out]}
    if grad and (scan["bval"] or scan["bvec"] or bvec_convention):
        raise click.UsageError("--grad replaces --bval, --bvec and --bvec-convention.")
    if scan["bvec"] and scan["bvec"].suffix == ".b":
        grad = scan["bvec"]
    if grad:
        scan |= {"bval": grad, "bvec": grad}
    lacking = [f"--{name}" for name, path in scan.items() if path is None]
    if lacking and (mask or len(lacking) < len(scan)):
        raise click.UsageError(f"One scan also needs {', '.join(lacking)}.")
    if lacking and bvec_convention:
        raise click.UsageError("In a study, set bvec_convention in study.toml.")
    if lacking:
        return None
    from dmri_dcnn.io.formats.dwi import DwiFiles

    return DwiFiles(scan["dwi"], scan["bval"], scan["bvec"], mask, bvec_convention)


def _fit(data: str, chosen: dict[str, Any]) -> None:
    from dmri_dcnn.pipelines.sequences.fit import fit_scan, fit_study

    settings, force = take(FIT_SETTINGS[data], chosen), chosen.pop("force")
    if files := one_scan(chosen):
        return fit_scan(files, data, settings, chosen["out"], force)
    study = options.workspace(chosen)
    with study.working_on(data):
        fail_if_any(fit_study(study, data, settings, force).failures)


@click.command("fit-tensors")
@options.fitting
@click.option(
    "--method",
    type=click.Choice(["wls", "nlls", "restore"], case_sensitive=False),
    default=TensorSettings.method,
    help="Weighted least squares, or DIPY's far slower non-linear and robust fits.",
)
@click.option(
    "--max-b",
    type=click.FloatRange(0),
    default=TensorSettings.max_b,
    help="Use shells up to this b, and higher ones only if too few directions remain.",
)
def fit_tensors(**chosen: Any) -> None:
    """Fit diffusion tensors, in a study or to one scan.

    tensor.nii.gz is a NIfTI symmetric matrix (xx xy yy xz yz zz) in world RAS axes and mm²/s.
    Beside it are fa, md, ad, rd and v1.
    """
    _fit("tensor", chosen)


@click.command("fit-odfs")
@options.fitting
def fit_odfs(**chosen: Any) -> None:
    """Fit ODFs, within a study's bundles or to one scan.

    The model is SHORE for several shells, and constant solid angle for one. odf.nii.gz holds
    spherical harmonics in world axes, in MRtrix3's basis (DIPY's tournier07 with legacy=False).
    """
    _fit("odf", chosen)

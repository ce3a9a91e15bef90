"""The ``fit-tensors`` and ``fit-odfs`` commands."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dmri_dcnn.cli import options
from dmri_dcnn.cli.outcome import fail_if_any
from dmri_dcnn.settings import GradientSettings, TensorSettings

if TYPE_CHECKING:
    from dmri_dcnn.io.formats.dwi import DwiFiles


def one_scan(
    mask: Path | None, grad: Path | None, bvec_convention: str | None, **scan: Any
) -> "DwiFiles | None":
    """The scan that the options name, or None if the command is for a study."""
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


def _fit(
    settings: GradientSettings, folder: Path, jobs: int | None, force: bool, **scan: Any
) -> None:
    if files := one_scan(**scan):
        from dmri_dcnn.pipelines.sequences.fit_scan import fit_scan

        fit_scan(files, settings, scan["out"], force=force)
    else:
        from dmri_dcnn.io.store.study import read_study
        from dmri_dcnn.pipelines.sequences.prepare import fit_study
        from dmri_dcnn.pipelines.study.cohort import open_cohort

        study = read_study(folder)
        fail_if_any(fit_study(study, open_cohort(study), settings, jobs, force=force).failures)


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
def fit_tensors(b0_threshold: float, scale_b: bool, method: str, max_b: float, **rest: Any) -> None:
    """Fit diffusion tensors, in a study or to one scan.

    tensor.nii.gz is a NIfTI symmetric matrix (xx xy yy xz yz zz) in world RAS axes and mm²/s.
    Beside it are fa, md, ad, rd and v1.
    """
    _fit(TensorSettings(b0_threshold, scale_b, method, max_b), **rest)


@click.command("fit-odfs")
@options.fitting
def fit_odfs(b0_threshold: float, scale_b: bool, **rest: Any) -> None:
    """Fit ODFs, within a study's bundles or to one scan.

    The model is SHORE for several shells, and constant solid angle for one. odf.nii.gz holds
    spherical harmonics in world axes, in MRtrix3's basis (DIPY's tournier07 with legacy=False).
    """
    _fit(GradientSettings(b0_threshold, scale_b), **rest)

"""The ``resample-healpix`` and ``harmonize`` commands."""

import math
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from dmri_dcnn.cli import options
from dmri_dcnn.cli.fit import one_scan
from dmri_dcnn.cli.outcome import fail_if_any
from dmri_dcnn.settings import (
    SCAN_PLACEHOLDER,
    TRANSFORM_FORMATS,
    HarmonizeSettings,
    ResampleSettings,
    take,
)


def _out_is_a_file(command: click.Command) -> click.Command:
    (out,) = (p for p in command.params if isinstance(p, click.Option) and p.name == "out")
    out.type, out.help = click.Path(dir_okay=False, path_type=Path), "Its result, as .nii[.gz]."
    return command


def _check_usage(settings: ResampleSettings, out: Path | None) -> None:
    """Refuse options that do not go together. ``out`` is None for a study."""
    source = click.get_current_context().get_parameter_source("voxel_mm")
    sized = source is not ParameterSource.DEFAULT
    if not math.isfinite(settings.voxel_mm + (settings.shell or 0)):
        raise click.UsageError("--shell and --voxel-size take finite numbers.")
    if settings.aligned and (settings.template or sized):
        raise click.UsageError("--aligned keeps the scans' grid: drop --template and --voxel-size.")
    if settings.transform and not (settings.template and settings.transform_format):
        raise click.UsageError("--transform also needs --template and --transform-format.")
    if settings.transform_format and not settings.transform:
        raise click.UsageError("--transform-format has no meaning without --transform.")
    if not out and settings.transform and SCAN_PLACEHOLDER not in settings.transform:
        raise click.UsageError(f"In a study, --transform needs {SCAN_PLACEHOLDER} for each scan.")
    if out and sized and not settings.template:
        raise click.UsageError("One scan keeps its grid, unless it is given a --template.")
    if out and not out.name.endswith((".nii", ".nii.gz")):
        raise click.UsageError("--out must end in .nii or .nii.gz.")


@_out_is_a_file
@click.command("resample-healpix")
@options.fitting
@click.option(
    "--shell",
    type=click.FloatRange(0, min_open=True),
    metavar="B",
    help="The b-value to use, within 5%.  [default: the only one]",
)
@click.option(
    "--order",
    type=click.Choice([2, 4, 6, 8]),
    help="Of the harmonics.  [default: the highest up to 6 that most scans allow]",
)
@click.option("--aligned", is_flag=True, help="Do not register: the scans already share a grid.")
@click.option(
    "--template",
    type=options.FILE,
    help="A brain without its skull, to register to.  [default: a mean of the study's scans]",
)
@click.option(
    "--voxel-size",
    "voxel_mm",
    type=click.FloatRange(0, min_open=True),
    default=ResampleSettings.voxel_mm,
    metavar="MM",
    help="Of the template's grid.",
)
@click.option(
    "--transform",
    type=click.Path(path_type=Path),
    help=f"Your own affine registration of the scan to --template. In a study, {SCAN_PLACEHOLDER} "
    f"in the path stands for each scan's ID.",
)
@click.option(
    "--transform-format",
    type=click.Choice(TRANSFORM_FORMATS, case_sensitive=False),
    help="What wrote it: FLIRT, ANTs or other ITK programs, or mrregister.",
)
def resample_healpix(force: bool, **given: Any) -> None:
    """Prepare raw scans for the classifiers: one shell, divided by b=0.

    A study's scans are registered to a template, and stored as spherical harmonics. One scan is
    written as X,Y,Z,192: the HEALPix pixels in RING order, with directions in world RAS axes.
    """
    for name in ("template", "transform"):
        given[name] = given[name] and str(given[name].absolute())
    settings = take(ResampleSettings, given)
    files = one_scan(given)
    _check_usage(settings, given["out"])
    if files:
        from dmri_dcnn.pipelines.raw_scans.resample_one import resample_one

        resample_one(files, settings, given["out"], force=force)
    else:
        from dmri_dcnn.pipelines.raw_scans.resample_study import describe_study, resample_study

        resampled = resample_study(study := options.workspace(given), settings, force)
        describe_study(study, resampled, settings)
        fail_if_any(resampled.failures)


@click.command()
@options.study
@click.option("--site", metavar="COLUMN", help="The column of sites or scanners.")
@click.option("--group", metavar="COLUMN", help="The column of diagnoses.")
@click.option(
    "--reference",
    metavar="LEVEL|COLUMN=LEVEL",
    help="Who the sites are compared by, such as the controls.  [default: the only diagnosis "
    "that all sites share]",
)
@options.names("--reference-ids", "Or name these scans or people.")
@click.option("--off", is_flag=True, help="Stop harmonising.")
@options.jobs
@options.force
def harmonize(
    site: str, group: str, reference: str, reference_ids: tuple[str, ...], off: bool, **chosen: Any
) -> None:
    """Remove differences between sites from resampled scans, by their RISH features.

    From then on, train and evaluate harmonise every scan, by maps that they learn from the
    references outside their test set. The stored scans are not changed.
    """
    if off and (site or group or reference or reference_ids):
        raise click.UsageError("--off takes no columns or references.")
    if not off and not (site and group):
        raise click.UsageError("Give --site and --group, so that the two can be told apart.")
    if reference and reference_ids:
        raise click.UsageError("Give only one of --reference and --reference-ids.")
    from dmri_dcnn.pipelines.raw_scans.harmonize import harmonize_study, switch_off
    from dmri_dcnn.pipelines.raw_scans.resample_study import resample_study

    study = options.workspace(chosen)
    if site and group:
        resampled = resample_study(study)
        settings = HarmonizeSettings(site, group, reference, list(reference_ids))
        harmonize_study(study, resampled, settings, chosen["force"])
        fail_if_any(resampled.failures)
    else:
        switch_off(study)


COMMANDS = [resample_healpix, harmonize]

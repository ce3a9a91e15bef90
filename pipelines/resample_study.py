"""Resample every scan of a study."""

import logging
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from dmri_dcnn.diffusion.registration import LEAST_OVERLAP
from dmri_dcnn.diffusion.rish import amplitudes
from dmri_dcnn.diffusion.volumes import MaskedSignal
from dmri_dcnn.errors import InputError
from dmri_dcnn.io.dwi import DwiFiles, read_gradients
from dmri_dcnn.io.images import write_image
from dmri_dcnn.io.listing import listing
from dmri_dcnn.io.provenance import Record, fingerprint
from dmri_dcnn.io.signals import write_signal
from dmri_dcnn.io.study import Study
from dmri_dcnn.io.tables import write_table
from dmri_dcnn.pipelines import template
from dmri_dcnn.pipelines.cohort import Cohort, open_cohort
from dmri_dcnn.pipelines.remembered import recall, remember
from dmri_dcnn.pipelines.resample import (
    Recipe,
    Space,
    common_recipe,
    describe_recipe,
    resample_scan,
    shell_gradients,
)
from dmri_dcnn.pipelines.signal_settings import SCAN_PLACEHOLDER, ResampleSettings
from dmri_dcnn.pipelines.stage import Job, run_stage

STAGE, SIGNAL, MEAN, QUALITY = "signals", "signal.npz", "mean.nii.gz", "resampling.tsv"
_MEASURES = (
    "directions",
    "voxels",
    "unusable_voxels",
    "overlap",
    "likeness",
    "coverage",
    "stretch",
)
_USUAL_COVERAGE = 0.9

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Resampled:
    """A study whose signals are current: ``records`` and ``failures`` are by scan."""

    study: Study
    cohort: Cohort
    recipe: Recipe
    space: Space
    records: dict[str, Record]
    failures: dict[str, str]

    @property
    def paths(self) -> dict[str, Path]:
        return {scan: self.study.scan_folder(STAGE, scan) / SIGNAL for scan in self.records}


def _store(
    files: DwiFiles, recipe: Recipe, folder: Path, described: Record, given: Path | None, out: Path
) -> Record:
    space = template.read_space(folder, described)
    signal, summary = resample_scan(files, recipe, space, given)
    write_signal(out / SIGNAL, signal, amplitudes(signal, recipe.order))
    mean = MaskedSignal(signal.coefficients[:1] / np.sqrt(4 * np.pi), signal.mask)
    write_image(out / MEAN, mean.dense()[0], space.template.affine)
    return summary


def _report(failures: Mapping[str, str], *, any_left: bool) -> None:
    for scan, message in sorted(failures.items()):
        log.error("%s: %s", scan, message)
    if not any_left:
        raise InputError("No scan could be resampled.")


def resample_study(
    study: Study, settings: ResampleSettings, jobs: int | None, *, force: bool = False
) -> Resampled:
    """Resample the scans that are not up to date, and report each one that fails."""
    if study.kind == "profiles":
        raise InputError("A study of profile tables has no raw scans. Start one from the scans.")
    cohort = open_cohort(study)
    files, tables, grids, failures = {}, [], {}, {}
    for scan in cohort.scans:
        try:
            if scan.files is None:
                raise InputError("Resampling needs its dwi. Add that to the manifest.")
            table, _ = read_gradients(
                scan.files, b0_threshold=settings.b0_threshold, scale_b=settings.scale_b
            )
            files[scan.id] = scan.files
            tables.append(table)
        except InputError as error:
            failures[scan.id] = str(error)
    if tables:
        recipe = common_recipe(tables, settings)
    for name, own in dict(files).items():
        try:
            grids[name] = shell_gradients(own, recipe, recipe.shell, recipe.order)[1]
        except InputError as error:
            failures[name] = str(error)
            del files[name]
    if not files:
        _report(failures, any_left=False)

    made = template.template_job(study.folder, files, grids, recipe, settings, jobs)
    described = made.result(force=force)["space"]
    remember(study.folder / STAGE, settings)
    options = asdict(recipe) | {"space": described}
    if not settings.aligned:
        options["template"] = fingerprint(made.folder / template.IMAGE)["sha256"]
    work = {}
    for name, own in files.items():
        given = (
            Path(settings.transform.replace(SCAN_PLACEHOLDER, name)) if settings.transform else None
        )
        work[name] = Job(
            study.scan_folder(STAGE, name),
            options | own.options,
            own.paths | ({"transform": given} if given else {}),
            partial(_store, own, recipe, study.folder, described, given),
        )
    outcome = run_stage("Resampling", work, jobs, force=force)
    failures |= outcome.failures
    _report(failures, any_left=bool(outcome.records))
    space = template.read_space(study.folder, described)
    return Resampled(study, cohort, recipe, space, outcome.records, failures)


def update_resampling(study: Study, jobs: int | None) -> Resampled:
    """Bring resampling up to date, with the options that it last ran with."""
    settings = recall(study.folder / STAGE, ResampleSettings)
    if settings is None:
        raise InputError("This needs 'dmri-dcnn resample-healpix' first.")
    return resample_study(study, settings, jobs)


def describe_study(resampled: Resampled, settings: ResampleSettings) -> None:
    """Say what was chosen, and write each scan's measures to a table."""
    describe_recipe(resampled.recipe, settings)
    table = pd.DataFrame.from_dict(resampled.records, orient="index").reindex(columns=_MEASURES)
    path = resampled.study.folder / QUALITY
    write_table(path, table.rename_axis("participant_id").reset_index())
    if names := list(table.index[table["overlap"] < LEAST_OVERLAP]):
        log.warning(
            "Their masks differ from the others', so check that they are aligned: %s.",
            listing(names),
        )
    if names := list(table.index[table["coverage"] < _USUAL_COVERAGE]):
        log.warning(
            "Over a tenth of the brain is outside the field of view, which a classifier can "
            "see, in: %s.",
            listing(names),
        )
    unmasked = [scan.id for scan in resampled.cohort.scans if scan.files and not scan.files.mask]
    if unmasked:
        how = "every voxel is kept" if settings.aligned else "one was made by a threshold"
        log.info("Without a brain mask, so %s: %s.", how, listing(unmasked))
    shape = "x".join(map(str, resampled.space.template.values.shape))
    log.info(
        "%d scan(s) lie on a grid of %s voxels. Their measures are in %s.", len(table), shape, path
    )

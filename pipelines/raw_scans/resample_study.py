"""Resample every scan of a study."""

import logging
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from dmri_dcnn.diffusion.rish import amplitudes
from dmri_dcnn.diffusion.volumes import MaskedSignal
from dmri_dcnn.errors import InputError
from dmri_dcnn.io.formats.dwi import DwiFiles
from dmri_dcnn.io.formats.images import Grid, write_image
from dmri_dcnn.io.formats.tables import write_table
from dmri_dcnn.io.store.provenance import Record
from dmri_dcnn.io.store.signals import write_signal
from dmri_dcnn.io.store.study import Study
from dmri_dcnn.listing import listing, log_failures
from dmri_dcnn.pipelines.execution.executor import stop_if_shard
from dmri_dcnn.pipelines.execution.job import Job, run_stage
from dmri_dcnn.pipelines.raw_scans.resample import (
    SignalSpec,
    Space,
    common_recipe,
    describe_recipe,
    read_acquisition,
    resample_scan,
    shell_for,
    warn_of_poor_fits,
)
from dmri_dcnn.pipelines.raw_scans.template import (
    make_space,
    read_space,
    template_job,
    template_path,
)
from dmri_dcnn.pipelines.study.cohort import Cohort, open_cohort
from dmri_dcnn.pipelines.study.remembered import recall, remember
from dmri_dcnn.settings import SCAN_PLACEHOLDER, ResampleSettings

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

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Resampled:
    """A study whose signals are current: ``records`` and ``failures`` are by scan."""

    study: Study
    cohort: Cohort
    recipe: SignalSpec
    space: Space
    records: dict[str, Record]
    failures: dict[str, str]

    @property
    def paths(self) -> dict[str, Path]:
        return {scan: self.study.scan_folder(STAGE, scan) / SIGNAL for scan in self.records}


def _store(
    files: DwiFiles,
    recipe: SignalSpec,
    folder: Path,
    described: Record,
    given: Path | None,
    out: Path,
) -> Record:
    space = read_space(folder, described)
    signal, summary = resample_scan(files, recipe, space, given)
    write_signal(out / SIGNAL, signal, amplitudes(signal, recipe.order))
    mean = MaskedSignal(signal.coefficients[:1] / np.sqrt(4 * np.pi), signal.mask)
    write_image(out / MEAN, mean.dense()[0], space.template.affine)
    return summary


def _report(failures: Mapping[str, str], *, any_left: bool) -> None:
    log_failures(dict(sorted(failures.items())))
    if not any_left:
        raise InputError("No scan could be resampled.")


def _readable(
    cohort: Cohort, settings: ResampleSettings
) -> tuple[SignalSpec, dict[str, DwiFiles], dict[str, Grid], dict[str, str]]:
    """The recipe; the files and grids of the scans that allow it; and the others' faults."""
    files = {scan.id: scan.files for scan in cohort.scans if scan.files}
    lacking = (scan.id for scan in cohort.scans if not scan.files)
    failures = dict.fromkeys(lacking, "Resampling needs its dwi. Add that to the manifest.")
    tables, grids = {}, {}
    for scan, own in files.items():
        try:
            tables[scan], grids[scan] = read_acquisition(own, settings)
        except InputError as error:
            failures[scan] = str(error)
    if not tables:
        _report(failures, any_left=False)
    recipe = common_recipe(list(tables.values()), settings)
    for scan, table in tables.items():
        try:
            shell_for(recipe, table, files[scan])
        except InputError as error:
            failures[scan] = str(error)
            del grids[scan]
    if not grids:
        _report(failures, any_left=False)
    return recipe, {scan: files[scan] for scan in grids}, grids, failures


def _portable(settings: ResampleSettings, folder: Path) -> ResampleSettings:
    """Paths into the study start at its folder, so that it can be moved."""
    template, transform = (
        str(Path(path).relative_to(folder)) if path and Path(path).is_relative_to(folder) else path
        for path in (settings.template, settings.transform)
    )
    return replace(settings, template=template, transform=transform)


def transform_of(study: Study, pattern: str, scan: str) -> Path:
    return study.folder / pattern.replace(SCAN_PLACEHOLDER, scan)


def resample_study(
    study: Study, settings: ResampleSettings, jobs: int | None, *, force: bool = False
) -> Resampled:
    """Resample the scans that are not up to date, and report each one that fails."""
    if study.kind == "profiles":
        raise InputError("A study of profile tables has no raw scans. Start one from the scans.")
    cohort = open_cohort(study)
    recipe, files, grids, failures = _readable(cohort, settings)
    template = template_job(study.folder, files, grids, recipe, settings, jobs)
    described = make_space(template, force=force)
    space = read_space(study.folder, described)
    remember(study, STAGE, _portable(settings, study.folder))
    options = asdict(recipe) | {"space": described}
    work = {}
    for scan, own in files.items():
        inputs = own.paths
        if not (settings.aligned and own.mask):
            inputs["template"] = template_path(study.folder)
        if settings.transform:
            inputs["transform"] = transform_of(study, settings.transform, scan)
        store = partial(_store, own, recipe, study.folder, described, inputs.get("transform"))
        work[scan] = Job(study.scan_folder(STAGE, scan), options | own.options, inputs, store)
    outcome = run_stage("Resampling", work, jobs, force=force)
    failures |= outcome.failures
    _report(failures, any_left=bool(outcome.records))
    return Resampled(study, cohort, recipe, space, outcome.records, failures)


def update_resampling(study: Study, jobs: int | None) -> Resampled:
    """Bring resampling up to date, with the options that it last ran with."""
    settings = recall(study, STAGE, ResampleSettings)
    if settings is None:
        raise InputError("This needs 'dmri-dcnn resample-healpix' first.")
    resampled = resample_study(study, settings, jobs)
    _review(resampled)
    return resampled


def _review(resampled: Resampled) -> None:
    """Warn of doubtful scans, and keep the table of their measures current."""
    warn_of_poor_fits(resampled.records)
    table = pd.DataFrame.from_dict(resampled.records, orient="index").reindex(columns=_MEASURES)
    if os.access(resampled.study.folder, os.W_OK):
        table = table.rename_axis("participant_id").reset_index()
        write_table(resampled.study.folder / QUALITY, table)


def describe_study(resampled: Resampled, settings: ResampleSettings) -> None:
    """Say what was chosen, and write each scan's measures to a table."""
    stop_if_shard()
    describe_recipe(resampled.recipe, settings)
    _review(resampled)
    unmasked = [scan.id for scan in resampled.cohort.scans if scan.files and not scan.files.mask]
    if unmasked:
        how = (
            "given the others' usual one, if any"
            if settings.aligned
            else "given one by a threshold"
        )
        log.info("Without a brain mask, so %s: %s.", how, listing(unmasked))
    shape = "x".join(map(str, resampled.space.template.values.shape))
    log.info(
        "%d scan(s) lie on a grid of %s voxels. Their measures are in %s.",
        len(resampled.records),
        shape,
        resampled.study.folder / QUALITY,
    )

"""Resample every scan of a study."""

import logging
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from dmri_dcnn.diffusion.rish import amplitudes
from dmri_dcnn.diffusion.volumes import MaskedSignal
from dmri_dcnn.errors import InputError, Outcome, Result, attempt_each
from dmri_dcnn.io.formats.dwi import DwiFiles, read_gradients
from dmri_dcnn.io.formats.images import write_image
from dmri_dcnn.io.formats.tables import write_table
from dmri_dcnn.io.store.options import recall, remember
from dmri_dcnn.io.store.sidecars import Fingerprint, Json, Sidecar, fingerprint
from dmri_dcnn.io.store.signals import write_signal
from dmri_dcnn.io.store.study import Study
from dmri_dcnn.listing import listing, log_failures
from dmri_dcnn.pipelines.execution.job import RECORD, Job
from dmri_dcnn.pipelines.raw_scans.resample import (
    SignalRecord,
    SignalSpec,
    Space,
    common_recipe,
    describe_recipe,
    resample_scan,
    shell_for,
    warn_of_poor_fits,
)
from dmri_dcnn.pipelines.raw_scans.template import read_space, template_path, update_template
from dmri_dcnn.pipelines.study.workspace import Workspace
from dmri_dcnn.settings import SCAN_PLACEHOLDER, ResampleSettings

STAGE, SIGNAL, MEAN, QUALITY = "signals", "signal.npz", "mean.nii.gz", "resampling.tsv"
_COUNTS = "directions", "voxels", "unusable_voxels"
_MEASURES = *_COUNTS, "overlap", "likeness", "coverage", "stretch"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Resampled:
    """Lists a study's current signals. Each scan has its file in ``signals``, or else a failure."""

    recipe: SignalSpec
    space: Space
    signals: dict[str, Fingerprint]
    failures: dict[str, str]

    @property
    def content(self) -> object:
        """Return what stands for the signals, in the key of the work that reads them."""
        return self.recipe, {scan: file["sha256"] for scan, file in self.signals.items()}


def _store(
    files: DwiFiles,
    recipe: SignalSpec,
    folder: Path,
    described: Json,
    given: Path | None,
    out: Path,
) -> SignalRecord:
    space = read_space(folder, described)
    signal, summary = resample_scan(files, recipe, space, given)
    write_signal(out / SIGNAL, signal, amplitudes(signal, recipe.order))
    mean = MaskedSignal(signal.coefficients[:1] / np.sqrt(4 * np.pi), signal.mask)
    write_image(out / MEAN, mean.dense()[0], space.template.affine)
    return summary


def _survivors(outcome: Outcome[Result], failures: dict[str, str]) -> dict[str, Result]:
    """Add a step's failures to the earlier ones, and return its results unless there are none."""
    failures |= outcome.failures
    if not outcome.results:
        log_failures(failures)
        raise InputError("No scan could be resampled.")
    return outcome.results


def _portable(settings: ResampleSettings, folder: Path) -> ResampleSettings:
    """Make paths into the study relative to its folder, so that it can be moved."""
    template, transform = (
        str(Path(path).relative_to(folder)) if path and Path(path).is_relative_to(folder) else path
        for path in (settings.template, settings.transform)
    )
    return replace(settings, template=template, transform=transform)


def transform_of(study: Study, pattern: str, scan: str) -> Path:
    return study.folder / pattern.replace(SCAN_PLACEHOLDER, scan)


def _write_measures(records: dict[str, SignalRecord], out: Path) -> Sidecar:
    table = pd.DataFrame.from_dict(records, orient="index").reindex(columns=_MEASURES)
    write_table(out / QUALITY, table.rename_axis("participant_id").reset_index())
    return {}


def resample_study(
    study: Workspace, settings: ResampleSettings | None = None, force: bool = False
) -> Resampled:
    """Resample every scan that is due, by default with the last settings, and report failures."""
    if not (settings := settings or recall(study, STAGE, ResampleSettings)):
        raise InputError("This needs 'dmri-dcnn resample-healpix' first.")
    if study.kind == "profiles":
        raise InputError("A study of profile tables has no raw scans. Start one from the scans.")
    scans, failures = {scan.id: scan for scan in study.cohort.scans}, dict[str, str]()
    files = _survivors(attempt_each(lambda scan: scan.series("Resampling needs"), scans), failures)
    read = _survivors(attempt_each(partial(read_gradients, settings=settings), files), failures)
    recipe = common_recipe({scan: gradients for scan, (gradients, _) in read.items()}, settings)
    shells = attempt_each(lambda s: shell_for(recipe, read[s][0], files[s]), {s: s for s in read})
    files = {scan: files[scan] for scan in _survivors(shells, failures)}
    with study.working_on("signal"):
        grids = {scan: read[scan][1] for scan in files}
        described, jobs = update_template(study, files, grids, recipe, settings, force), {}
        remember(study, STAGE, _portable(settings, study.folder))
        for scan, series in files.items():
            inputs = series.paths
            if not (settings.aligned and series.mask):
                inputs["template"] = template_path(study.folder)
            if settings.transform:
                inputs["transform"] = transform_of(study, settings.transform, scan)
            work = partial(_store, series, recipe, study.folder, described, inputs.get("transform"))
            options = asdict(recipe) | {"space": described} | series.options
            jobs[scan] = Job(STAGE, study.scan_folder(STAGE, scan) / RECORD, options, inputs, work)
        records = _survivors(study.executor.run("Resampling", jobs, force), failures)
        signals = {scan: fingerprint(study.scan_folder(STAGE, scan) / SIGNAL) for scan in records}
        space = read_space(study.folder, described)
    log_failures(dict(sorted(failures.items())))
    warn_of_poor_fits(records)
    if study.writable and not study.executor.shard:
        write, sidecar = partial(_write_measures, records), study.folder / f"{QUALITY}.json"
        Job("presentation", sidecar, {}, {}, write, (records,)).result()
    return Resampled(recipe, space, signals, failures)


def describe_study(study: Workspace, resampled: Resampled, settings: ResampleSettings) -> None:
    """Say what was chosen, and where the scans' measures are."""
    study.executor.stop_if_shard()
    describe_recipe(resampled.recipe, settings)
    if unmasked := [scan.id for scan in study.cohort.scans if scan.files and not scan.files.mask]:
        how = "the others' usual one, if any" if settings.aligned else "one by a threshold"
        log.info("Without a brain mask, so given %s: %s.", how, listing(unmasked))
    shape = "x".join(map(str, resampled.space.template.values.shape))
    text = "%d scan(s) lie on a grid of %s voxels. Their measures are in %s."
    log.info(text, len(resampled.signals), shape, study.folder / QUALITY)

"""Fit ODFs to one scan, or within the bundles of every scan of a study."""

import logging
from collections import Counter
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np

from dmri_dcnn.diffusion.gradients import Gradients
from dmri_dcnn.diffusion.noise import SAMPLE_VOXELS
from dmri_dcnn.diffusion.odfs import BASIS, OdfFitter, OdfModel, choose_model
from dmri_dcnn.diffusion.protocols import same_shells
from dmri_dcnn.errors import InputError, Outcome, attempt_each, concerning
from dmri_dcnn.io.formats.dwi import DwiFiles, read_gradients
from dmri_dcnn.io.formats.images import read_mask, read_voxels, write_voxels
from dmri_dcnn.io.store.footprints import read_footprints
from dmri_dcnn.io.store.options import remember
from dmri_dcnn.io.store.study import SETTINGS
from dmri_dcnn.listing import listing
from dmri_dcnn.pipelines.execution.job import Job
from dmri_dcnn.pipelines.sequences.fit import FitRecord
from dmri_dcnn.pipelines.sequences.trace import footprints_file, trace_study
from dmri_dcnn.pipelines.study.workspace import Workspace
from dmri_dcnn.settings import GradientSettings

STAGE, IMAGE = "odfs", "odf.nii.gz"

log = logging.getLogger(__name__)


def _fit(
    files: DwiFiles,
    settings: GradientSettings,
    model: OdfModel | None,
    traces: Path | None,
    out: Path,
) -> FitRecord:
    gradients, grid = read_gradients(files, settings)
    model = model or choose_model(gradients)
    with concerning(files.bvec):
        fitter = OdfFitter(model, gradients)
    voxels = brain = read_mask(files.mask, grid)
    if traces:
        visited = [part.voxels for part in read_footprints(traces).values()]
        voxels = brain[np.isin(brain, np.concatenate([brain[:0], *visited]), kind="table")]
    # Noise is measured all over the brain, so that it does not echo a change in the bundles.
    sample = brain[:: -(-len(brain) // SAMPLE_VOXELS)]
    signal = read_voxels(files.dwi, np.concatenate([voxels, sample]), gradients.volumes)
    coefficients = fitter.fit(signal[:, : len(voxels)])
    if len(voxels) and not coefficients.any():
        raise InputError(f"{files.dwi}: No voxel holds a usable signal. Check it and its mask.")
    write_voxels(out / IMAGE, coefficients, voxels, grid)
    return {
        "model": model.name,
        "order": model.order,
        "basis": BASIS,
        "shells_used": gradients.shells,
        "volumes_used": len(gradients.volumes),
        "voxels": len(voxels),
        "unusable_voxels": int((~coefficients.any(1)).sum()),
        "snr": fitter.signal_to_noise(signal[:, len(voxels) :]),
    }


def scan_job(
    files: DwiFiles,
    settings: GradientSettings,
    out: Path,
    model: OdfModel | None = None,
    traces: Path | None = None,
) -> Job[FitRecord]:
    options = asdict(settings) | files.options | (asdict(model) if model else {})
    inputs = files.paths | ({"traces": traces} if traces else {})
    return Job(
        STAGE, out / "odf.json", options, inputs, partial(_fit, files, settings, model, traces)
    )


def describe(records: list[FitRecord]) -> None:
    first = records[0]
    name = {"shore": "SHORE", "csa": "constant solid angle (CSA)"}[first["model"]]
    shells = ", ".join(map(str, first["shells_used"]))
    text = "ODFs are %s of order %d, from b = %s, in the basis %s."
    log.info(text, name, first["order"], shells, BASIS)
    counts = np.sum([(record["voxels"], record["unusable_voxels"]) for record in records], 0)
    log.info("Of %d voxels, %d are unusable.", *counts)


def _common_model(tables: dict[str, Gradients]) -> OdfModel:
    """Return the model that most scans call for. Shells must agree, as ODFs depend on b."""
    protocols: dict[tuple[int, ...], list[str]] = {}
    for scan, gradients in tables.items():
        shells = tuple(gradients.shells)
        alike = (known for known in protocols if same_shells(known, shells))
        protocols.setdefault(next(alike, shells), []).append(scan)
    if len(protocols) > 1:
        described = "; ".join(
            f"b = {', '.join(map(str, shells))} in {listing(scans)}"
            for shells, scans in protocols.items()
        )
        raise InputError(
            f"ODFs from different shells cannot be compared: {described}. Exclude all but one "
            f"protocol in {SETTINGS}, or analyse tensors."
        )
    return Counter(map(choose_model, tables.values())).most_common(1)[0][0]


def fit_cohort(study: Workspace, settings: GradientSettings, force: bool) -> Outcome[FitRecord]:
    """Trace each scan's bundles, and fit the ODFs within them."""
    if not any(scan.files for scan in study.cohort.scans):
        raise InputError("ODFs cannot be had from fitted tensors. Give each scan's dwi as well.")
    scans = {scan.id: scan for scan in study.cohort.scans}
    tables = attempt_each(lambda scan: read_gradients(scan.series("ODFs need"), settings)[0], scans)
    if not tables.results:
        return Outcome({}, tables.failures)
    model, jobs = _common_model(tables.results), {}
    remember(study, STAGE, settings)
    traced = trace_study(study, [scans[name] for name in tables.results], whole=False)
    for name in traced.results:
        out, traces = study.scan_folder(STAGE, name), footprints_file(study, name)
        jobs[name] = scan_job(scans[name].series("ODFs need"), settings, out, model, traces)
    fitted = study.executor.run("Fitting ODFs", jobs, force)
    return Outcome(fitted.results, tables.failures | traced.failures | fitted.failures)

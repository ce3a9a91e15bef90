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
from dmri_dcnn.errors import InputError
from dmri_dcnn.io.formats.dwi import DwiFiles, read_gradients
from dmri_dcnn.io.formats.images import read_mask, read_voxels, write_voxels
from dmri_dcnn.io.store.footprints import read_footprints
from dmri_dcnn.io.store.provenance import Record
from dmri_dcnn.io.store.study import SETTINGS, Study
from dmri_dcnn.listing import listing
from dmri_dcnn.pipelines.execution.job import Job, Outcome, run_stage
from dmri_dcnn.pipelines.sequences import trace as trace_bundles
from dmri_dcnn.pipelines.study.cohort import Cohort
from dmri_dcnn.pipelines.study.remembered import remember
from dmri_dcnn.settings import GradientSettings

STAGE, IMAGE = "odfs", "odf.nii.gz"

log = logging.getLogger(__name__)


def _fit(
    files: DwiFiles,
    settings: GradientSettings,
    model: OdfModel | None,
    traces: Path | None,
    out: Path,
) -> Record:
    gradients, grid = read_gradients(files, **asdict(settings))
    model = model or choose_model(gradients)
    try:
        fitter = OdfFitter(model, gradients)
    except InputError as error:
        raise InputError(f"{files.bvec}: {error}") from error
    voxels = brain = read_mask(files.mask, grid)
    if traces:
        visited = [trace.voxels for trace in read_footprints(traces).values()]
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


def odf_job(
    files: DwiFiles,
    settings: GradientSettings,
    out: Path,
    model: OdfModel | None = None,
    traces: Path | None = None,
) -> Job:
    options = asdict(settings) | files.options | (asdict(model) if model else {})
    inputs = files.paths | ({"traces": traces} if traces else {})
    return Job(out, options, inputs, partial(_fit, files, settings, model, traces), "odf.json")


def describe_odfs(records: list[Record]) -> None:
    first = records[0]
    name = {"shore": "SHORE", "csa": "constant solid angle (CSA)"}[first["model"]]
    shells = ", ".join(map(str, first["shells_used"]))
    log.info(
        "ODFs are %s of order %d, from b = %s, in the basis %s.",
        name,
        first["order"],
        shells,
        BASIS,
    )
    counts = (sum(record[key] for record in records) for key in ("voxels", "unusable_voxels"))
    log.info("Of %d voxels, %d are unusable.", *counts)


def _common_model(tables: dict[str, Gradients]) -> OdfModel:
    """The model that most scans call for. An ODF's shape depends on b, so shells must agree."""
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


def fit_study_odfs(
    study: Study,
    cohort: Cohort,
    settings: GradientSettings,
    jobs: int | None,
    *,
    force: bool = False,
) -> Outcome:
    files = {scan.id: scan.files for scan in cohort.scans if scan.files}
    if not files:
        raise InputError("ODFs cannot be had from fitted tensors. Give each scan's dwi as well.")
    tables = {}
    failures = {
        scan.id: "ODFs need its dwi. Add that to the manifest."
        for scan in cohort.scans
        if not scan.files
    }
    for scan, own in files.items():
        try:
            tables[scan] = read_gradients(own, **asdict(settings))[0]
        except InputError as error:
            failures[scan] = str(error)
    if not tables:
        return Outcome({}, failures)
    model = _common_model(tables)
    remember(study, STAGE, settings)
    traced = trace_bundles.trace_study(
        study, [scan for scan in cohort.scans if scan.id in tables], jobs
    )
    work = {
        scan: odf_job(
            files[scan],
            settings,
            study.scan_folder(STAGE, scan),
            model,
            trace_bundles.footprints_file(study, scan),
        )
        for scan in traced.records
    }
    fitted = run_stage("Fitting ODFs", work, jobs, force=force)
    return Outcome(fitted.records, failures | traced.failures | fitted.failures)

"""Fit tensors to one scan, or to every scan of a study."""

import logging
from collections import Counter
from dataclasses import asdict
from functools import partial
from pathlib import Path

from dmri_dcnn.diffusion.scalars import anisotropy, diffusivities, to_matrices
from dmri_dcnn.diffusion.tensors import fit_tensors, low_shells
from dmri_dcnn.errors import InputError
from dmri_dcnn.io.dwi import DwiFiles, read_gradients
from dmri_dcnn.io.images import read_mask, read_voxels, write_voxels
from dmri_dcnn.io.provenance import Record
from dmri_dcnn.io.study import Study
from dmri_dcnn.pipelines.cohort import Cohort
from dmri_dcnn.pipelines.remembered import remember
from dmri_dcnn.pipelines.settings import TensorSettings
from dmri_dcnn.pipelines.stage import Job, Outcome, run_stage

STAGE, IMAGE = "tensors", "tensor.nii.gz"

log = logging.getLogger(__name__)


def _fit(files: DwiFiles, settings: TensorSettings, out: Path) -> Record:
    acquired, grid = read_gradients(
        files, b0_threshold=settings.b0_threshold, scale_b=settings.scale_b
    )
    try:
        gradients = low_shells(acquired, settings.max_b)
    except InputError as error:
        raise InputError(f"{files.bvec}: {error}") from error
    voxels = read_mask(files.mask, grid)
    signal = read_voxels(files.dwi, voxels)[gradients.volumes]
    try:
        fit = fit_tensors(signal, gradients, settings.method)
    except InputError as error:
        raise InputError(f"{files.dwi}: {error}") from error
    write_voxels(out / IMAGE, fit.components, voxels, grid, tensor=True)
    maps = {"fa": anisotropy(to_matrices(fit.components)), "v1": fit.principal}
    for name, values in (maps | diffusivities(fit.eigenvalues)).items():
        write_voxels(out / f"{name}.nii.gz", values, voxels, grid)
    return {
        "shells_used": gradients.shells,
        "shells_acquired": acquired.shells,
        "volumes_used": len(gradients.volumes),
        "voxels": len(voxels),
        "unusable_voxels": int((~fit.usable).sum()),
        "floored_voxels": fit.floored,
        "snr": fit.snr,
    }


def tensor_job(files: DwiFiles, settings: TensorSettings, out: Path) -> Job:
    return Job(out, asdict(settings), files.paths, partial(_fit, files, settings), "tensor.json")


def describe_tensors(records: list[Record]) -> None:
    """Say which shells were used, and count the voxels that needed care."""
    protocols = Counter(
        tuple(
            ", ".join(str(round(b, -1)) for b in record[key])
            for key in ("shells_used", "shells_acquired")
        )
        for record in records
    )
    for (used, acquired), count in protocols.items():
        of = f" (of {acquired})" if used != acquired else ""
        log.info("Tensors of %d scan(s) use b = 0 and %s%s.", count, used, of)
    counts = (
        sum(r[key] for r in records) for key in ("voxels", "unusable_voxels", "floored_voxels")
    )
    log.info("Of %d voxels, %d are unusable and %d had an eigenvalue floored.", *counts)


def fit_study_tensors(
    study: Study, cohort: Cohort, settings: TensorSettings, jobs: int | None, *, force: bool = False
) -> Outcome:
    remember(study.folder / STAGE, settings)
    work = {
        scan.id: tensor_job(scan.files, settings, study.scan_folder(STAGE, scan.id))
        for scan in cohort.scans
        if scan.files
    }
    return run_stage("Fitting tensors", work, jobs, force=force)

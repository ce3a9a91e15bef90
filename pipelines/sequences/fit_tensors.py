"""Fit tensors to one scan, or to every scan of a study."""

import logging
from collections import Counter
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from dmri_dcnn.diffusion.scalars import anisotropy, diffusivities, to_matrices
from dmri_dcnn.diffusion.tensors import TensorFit, fit_tensors, low_shells, positive_definite
from dmri_dcnn.errors import InputError
from dmri_dcnn.io.formats.dwi import DwiFiles, read_gradients
from dmri_dcnn.io.formats.fitted_tensors import TensorFile, read_tensors
from dmri_dcnn.io.formats.images import (
    Grid,
    grid_of,
    open_image,
    read_mask,
    read_voxels,
    write_voxels,
)
from dmri_dcnn.io.store.provenance import Record
from dmri_dcnn.io.store.study import Study
from dmri_dcnn.pipelines.execution.job import Job, Outcome, run_stage
from dmri_dcnn.pipelines.study.remembered import remember
from dmri_dcnn.settings import TensorSettings

if TYPE_CHECKING:  # Every worker imports this module, and has no use for pandas.
    from dmri_dcnn.pipelines.study.cohort import Cohort

STAGE, IMAGE, RECORD = "tensors", "tensor.nii.gz", "tensor.json"
_MOST_FLOORED = 0.1

log = logging.getLogger(__name__)


def _store(fit: TensorFit, voxels: NDArray[np.intp], grid: Grid, out: Path) -> Record:
    write_voxels(out / IMAGE, fit.components, voxels, grid, tensor=True)
    maps = {"fa": anisotropy(to_matrices(fit.components)), "v1": fit.principal}
    for name, values in (maps | diffusivities(fit.eigenvalues)).items():
        write_voxels(out / f"{name}.nii.gz", values, voxels, grid)
    return {
        "voxels": len(voxels),
        "unusable_voxels": int((~fit.usable).sum()),
        "floored_voxels": fit.floored,
        "snr": fit.snr,
    }


def _fit(files: DwiFiles, settings: TensorSettings, out: Path) -> Record:
    acquired, grid = read_gradients(
        files, b0_threshold=settings.b0_threshold, scale_b=settings.scale_b
    )
    try:
        gradients = low_shells(acquired, settings.max_b)
    except InputError as error:
        raise InputError(f"{files.bvec}: {error}") from error
    voxels = read_mask(files.mask, grid)
    signal = read_voxels(files.dwi, voxels, gradients.volumes)
    try:
        fit = fit_tensors(signal, gradients, settings.method)
    except InputError as error:
        raise InputError(f"{files.dwi}: {error}") from error
    return _store(fit, voxels, grid, out) | {
        "shells_used": gradients.shells,
        "shells_acquired": acquired.shells,
        "volumes_used": len(gradients.volumes),
        "undirected_volumes": open_image(files.dwi).shape[-1] - len(acquired.volumes),
    }


def _convert(file: TensorFile, dwi: Path | None, out: Path) -> Record:
    components, voxels, grid = read_tensors(file)
    if dwi and not grid.matches(grid_of(open_image(dwi))):
        raise InputError(
            f"{file.tensor} is not stored on the grid of {dwi}. Give only one of the two."
        )
    unknown: Record = {"shells_used": [], "shells_acquired": [], "volumes_used": 0}
    return _store(positive_definite(components), voxels, grid, out) | unknown


def tensor_job(files: DwiFiles, settings: TensorSettings, out: Path) -> Job:
    options = asdict(settings) | files.options
    return Job(out, options, files.paths, partial(_fit, files, settings), RECORD)


def _describe_converted(records: list[Record], *, mixed: bool) -> None:
    for writer, count in Counter(record["options"]["tensor_format"] for record in records).items():
        log.info("Tensors of %d scan(s) are taken as %s fitted them.", count, writer)
    log.warning("Fitted tensors do not tell a scan's noise, so tests cannot adjust for it there.")
    if mixed or len({record["options"]["tensor_format"] for record in records}) > 1:
        log.warning("The tensors come from different programs, which can look like an effect.")
    for record in records:
        if (share := record["floored_voxels"] / record["voxels"]) > _MOST_FLOORED:
            log.warning(
                "%.0f%% of the tensors in %s are not positive definite, or barely. Check its "
                "tensor format, and give a brain mask.",
                100 * share,
                record["inputs"]["tensor"]["path"],
            )


def describe_tensors(records: list[Record]) -> None:
    """Say which shells were used, and count the voxels that needed care."""
    protocols = Counter(
        tuple(
            ", ".join(str(round(b, -1)) for b in record[key])
            for key in ("shells_used", "shells_acquired")
        )
        for record in records
        if record["volumes_used"]
    )
    if converted := [record for record in records if not record["volumes_used"]]:
        _describe_converted(converted, mixed=bool(protocols))
    if undirected := sum(record.get("undirected_volumes", 0) for record in records):
        log.info("Left out %d weighted volume(s) without a direction (trace images).", undirected)
    for (used, acquired), count in protocols.items():
        of = f" (of {acquired})" if used != acquired else ""
        log.info("Tensors of %d scan(s) use b = 0 and %s%s.", count, used, of)
    counts = (
        sum(r[key] for r in records) for key in ("voxels", "unusable_voxels", "floored_voxels")
    )
    log.info("Of %d voxels, %d are unusable and %d had an eigenvalue floored.", *counts)


def fit_study_tensors(
    study: Study,
    cohort: "Cohort",
    settings: TensorSettings,
    jobs: int | None,
    *,
    force: bool = False,
) -> Outcome:
    remember(study, STAGE, settings)
    work = {}
    for scan in cohort.scans:
        out = study.scan_folder(STAGE, scan.id)
        if file := scan.tensors:
            dwi = scan.files.dwi if scan.files else None
            inputs = file.paths | ({"dwi": dwi} if dwi else {})
            work[scan.id] = Job(out, file.options, inputs, partial(_convert, file, dwi), RECORD)
        elif scan.files:
            work[scan.id] = tensor_job(scan.files, settings, out)
    return run_stage("Fitting tensors", work, jobs, force=force)

"""Fit tensors to one scan, or to every scan of a study."""

import logging
from collections import Counter
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from dmri_dcnn.diffusion.gradients import Gradients
from dmri_dcnn.diffusion.scalars import anisotropy, diffusivities, to_matrices
from dmri_dcnn.diffusion.tensors import TensorFit, fit_tensors, low_shells, positive_definite
from dmri_dcnn.errors import Outcome, concerning
from dmri_dcnn.io.formats.dwi import DwiFiles, read_gradients
from dmri_dcnn.io.formats.fitted_tensors import TensorFile, read_tensors
from dmri_dcnn.io.formats.images import (
    Grid,
    open_image,
    read_mask,
    read_voxels,
    write_voxels,
)
from dmri_dcnn.io.store.options import remember
from dmri_dcnn.pipelines.execution.job import Job
from dmri_dcnn.pipelines.sequences.fit import FitRecord
from dmri_dcnn.settings import TensorSettings

if TYPE_CHECKING:  # Every worker imports this module, and has no use for pandas.
    from dmri_dcnn.pipelines.study.workspace import Workspace

STAGE, IMAGE, RECORD = "tensors", "tensor.nii.gz", "tensor.json"
_MOST_FLOORED = 0.1

log = logging.getLogger(__name__)


def _store(
    fit: TensorFit, voxels: NDArray[np.intp], grid: Grid, used: Gradients | None, out: Path
) -> FitRecord:
    write_voxels(out / IMAGE, fit.components, voxels, grid, tensor=True)
    maps = {"fa": anisotropy(to_matrices(fit.components)), "v1": fit.principal}
    for name, values in (maps | diffusivities(fit.eigenvalues)).items():
        write_voxels(out / f"{name}.nii.gz", values, voxels, grid)
    return {
        "voxels": len(voxels),
        "unusable_voxels": int((~fit.usable).sum()),
        "floored_voxels": fit.floored,
        "snr": fit.snr,
        "shells_used": used.shells if used else [],
        "volumes_used": len(used.volumes) if used else 0,
    }


def _fit(files: DwiFiles, settings: TensorSettings, out: Path) -> FitRecord:
    acquired, grid = read_gradients(files, settings)
    with concerning(files.bvec):
        gradients = low_shells(acquired, settings.max_b)
    voxels = read_mask(files.mask, grid)
    signal = read_voxels(files.dwi, voxels, gradients.volumes)
    with concerning(files.dwi):
        fit = fit_tensors(signal, gradients, settings.method)
    return _store(fit, voxels, grid, gradients, out) | {
        "shells_acquired": acquired.shells,
        "undirected_volumes": open_image(files.dwi).shape[-1] - len(acquired.volumes),
    }


def _convert(file: TensorFile, dwi: Path | None, out: Path) -> FitRecord:
    components, voxels, grid = read_tensors(file, dwi)
    return _store(positive_definite(components), voxels, grid, None, out)


def scan_job(files: DwiFiles, settings: TensorSettings, out: Path) -> Job[FitRecord]:
    options = asdict(settings) | files.options
    return Job(STAGE, out / RECORD, options, files.paths, partial(_fit, files, settings))


def _describe_converted(records: list[FitRecord], *, mixed: bool) -> None:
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


def describe(records: list[FitRecord]) -> None:
    """Say which shells were used, and count the voxels that needed care."""
    protocols = Counter(
        tuple(", ".join(str(round(b, -1)) for b in shells) for shells in pair)
        for pair in ((r["shells_used"], r["shells_acquired"]) for r in records if r["volumes_used"])
    )
    if converted := [record for record in records if not record["volumes_used"]]:
        _describe_converted(converted, mixed=bool(protocols))
    if undirected := sum(record.get("undirected_volumes", 0) for record in records):
        log.info("Left out %d weighted volume(s) without a direction (trace images).", undirected)
    for (used, acquired), count in protocols.items():
        of = f" (of {acquired})" if used != acquired else ""
        log.info("Tensors of %d scan(s) use b = 0 and %s%s.", count, used, of)
    counts = np.sum([(r["voxels"], r["unusable_voxels"], r["floored_voxels"]) for r in records], 0)
    log.info("Of %d voxels, %d are unusable and %d had an eigenvalue floored.", *counts)


def fit_cohort(study: "Workspace", settings: TensorSettings, force: bool) -> Outcome[FitRecord]:
    """Fit each scan's series, or convert the tensors that it already has."""
    jobs = {}
    for scan in study.cohort.scans:
        out = study.scan_folder(STAGE, scan.id)
        if file := scan.tensors:
            dwi = scan.files.dwi if scan.files else None
            inputs, work = file.paths | ({"dwi": dwi} if dwi else {}), partial(_convert, file, dwi)
            jobs[scan.id] = Job(STAGE, out / RECORD, file.options, inputs, work)
        elif scan.files:
            jobs[scan.id] = scan_job(scan.files, settings, out)
    remember(study, STAGE, settings)
    return study.executor.run("Fitting tensors", jobs, force)

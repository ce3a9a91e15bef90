"""Fit tensors or ODFs, to a study or to one scan."""

import logging
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, NotRequired

from dmri_dcnn.conventions import BVEC_CONVENTIONS
from dmri_dcnn.errors import InputError, Outcome
from dmri_dcnn.io.formats.dwi import DwiFiles
from dmri_dcnn.io.store.options import recall
from dmri_dcnn.io.store.sidecars import Sidecar
from dmri_dcnn.io.store.study import Study
from dmri_dcnn.listing import log_failures
from dmri_dcnn.settings import FIT_SETTINGS, GradientSettings

if TYPE_CHECKING:  # Every worker imports this module, and has no use for pandas.
    from dmri_dcnn.pipelines.study.workspace import Workspace

log = logging.getLogger(__name__)


class FitRecord(Sidecar):
    """One scan's fit. The optional entries are for tensors only, or for ODFs only."""

    shells_used: list[int]
    volumes_used: int
    voxels: int
    unusable_voxels: int
    snr: float | None
    shells_acquired: NotRequired[list[int]]
    undirected_volumes: NotRequired[int]
    floored_voxels: NotRequired[int]
    model: NotRequired[str]
    order: NotRequired[int]
    basis: NotRequired[str]


_NO_FIT = FitRecord(key="", shells_used=[], volumes_used=0, voxels=0, unusable_voxels=0, snr=None)


def _fitter(data: str) -> Any:
    """Import the module with a kind's ``scan_job``, ``fit_cohort`` and ``describe``."""
    return import_module(f"{__package__}.fit_{data}s")


def fitted_image(study: Study, data: str, scan: str) -> Path:
    return study.scan_folder(f"{data}s", scan) / f"{data}.nii.gz"


def fit_scan(
    files: DwiFiles, data: str, settings: GradientSettings, out: Path, force: bool
) -> None:
    """Fit one scan, without a study."""
    _fitter(data).describe([_fitter(data).scan_job(files, settings, out).result(force)])
    log.info("Gradients were read in %s.", BVEC_CONVENTIONS[files.axes])
    log.info("Results are in %s.", out)


def fit_study(
    study: "Workspace", data: str, settings: GradientSettings | None = None, force: bool = False
) -> Outcome[FitRecord]:
    """Fit every scan that is due, by default with the last settings, and report those that fail."""
    if study.kind == "profiles":
        raise InputError("A study of profile tables has no scans to fit. Go on with permtest.")
    if not study.cohort.offer.tensor:
        if settings or data == "odf":
            raise InputError(
                "The study has only maps, and no series to fit. Go on with bundle-seq."
            )
        return Outcome({scan.id: _NO_FIT for scan in study.cohort.scans})
    last = None if settings else recall(study, f"{data}s", FIT_SETTINGS[data])
    settings = settings or last or FIT_SETTINGS[data]()
    outcome = _fitter(data).fit_cohort(study, settings, force)
    log_failures(outcome.failures)
    if not outcome.results:
        raise InputError("No scan could be fitted.")
    if last is None:
        _fitter(data).describe(list(outcome.results.values()))
    return outcome

"""Fit one scan, without a study."""

import logging
from pathlib import Path

from dmri_dcnn.conventions import BVEC_CONVENTIONS
from dmri_dcnn.io.formats.dwi import DwiFiles
from dmri_dcnn.pipelines.sequences.fit_tensors import describe_tensors, tensor_job
from dmri_dcnn.settings import GradientSettings, TensorSettings

log = logging.getLogger(__name__)


def fit_scan(files: DwiFiles, settings: GradientSettings, out: Path, *, force: bool) -> None:
    """Tensors or ODFs, as the kind of settings says."""
    if isinstance(settings, TensorSettings):
        describe_tensors([tensor_job(files, settings, out).result(force=force)])
    else:
        from dmri_dcnn.pipelines.sequences.fit_odfs import (  # DIPY is slow to import
            describe_odfs,
            odf_job,
        )

        describe_odfs([odf_job(files, settings, out).result(force=force)])
    log.info("Gradients were read in %s.", BVEC_CONVENTIONS[files.axes])
    log.info("Results are in %s.", out)

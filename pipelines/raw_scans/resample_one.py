"""Write one scan's signal on the HEALPix grid, without a study."""

import logging
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import cast

import healpy
import numpy as np

from dmri_dcnn.conventions import BVEC_CONVENTIONS
from dmri_dcnn.diffusion.volumes import MaskedSignal
from dmri_dcnn.geometry.healpix import NSIDE, PIXELS, harmonics
from dmri_dcnn.io.formats.dwi import DwiFiles, read_gradients
from dmri_dcnn.io.store.signals import write_series
from dmri_dcnn.pipelines.execution.job import Job
from dmri_dcnn.pipelines.raw_scans import template
from dmri_dcnn.pipelines.raw_scans.resample import (
    SignalRecord,
    SignalSpec,
    common_recipe,
    describe_recipe,
    resample_scan,
    warn_of_poor_fits,
)
from dmri_dcnn.settings import ResampleSettings

log = logging.getLogger(__name__)


def _write_pixels(
    files: DwiFiles, recipe: SignalSpec, settings: ResampleSettings, name: str, out: Path
) -> SignalRecord:
    space = template.given_space(Path(settings.template), settings) if settings.template else None
    given = Path(settings.transform) if settings.transform else None
    signal, summary = resample_scan(files, recipe, space, given)
    grid = space.template if space else read_gradients(files, recipe)[1]
    directions = np.column_stack(healpy.pix2vec(NSIDE, np.arange(PIXELS)))
    volumes = (
        MaskedSignal(row[None] @ signal.coefficients, signal.mask).dense()[0]
        for row in harmonics(directions, recipe.order).astype(np.float32)
    )
    write_series(out / name, volumes, (*signal.mask.shape, PIXELS), grid.affine)
    return cast(SignalRecord, {**summary, "pixels": "HEALPix, nside 4, RING order, world RAS axes"})


def resample_one(files: DwiFiles, settings: ResampleSettings, out: Path, *, force: bool) -> None:
    """Write one scan's signal at the 192 pixels, with a sidecar."""
    given = {"template": settings.template, "transform": settings.transform}
    inputs = files.paths | {role: Path(path) for role, path in given.items() if path}
    recipe = common_recipe({str(files.dwi): read_gradients(files, settings)[0]}, settings)
    options = asdict(settings) | asdict(recipe) | files.options
    work = partial(_write_pixels, files, recipe, settings, out.name)
    record = Job("signals", out.with_name(f"{out.name}.json"), options, inputs, work).result(force)
    describe_recipe(recipe, settings)
    warn_of_poor_fits({str(files.dwi): record})
    log.info("%(voxels)d voxels have a signal; %(unusable_voxels)d are unusable.", record)
    log.info("Gradients were read in %s.", BVEC_CONVENTIONS[files.axes])
    log.info("The result is %s.", out)

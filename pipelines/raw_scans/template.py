"""Set a study's space: the user's template, one made from the cohort, or the scans' own grid."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import numpy as np

from dmri_dcnn.diffusion.registration import average, register
from dmri_dcnn.diffusion.scalars import Array
from dmri_dcnn.diffusion.volumes import Volume, find_brain, grid_around, resample_volume
from dmri_dcnn.errors import InputError
from dmri_dcnn.io.formats.dwi import DwiFiles
from dmri_dcnn.io.formats.images import Grid, read_mask, write_image
from dmri_dcnn.io.store.sidecars import Json, Sidecar, key_of
from dmri_dcnn.io.store.signals import read_volume
from dmri_dcnn.pipelines.execution.executor import Executor
from dmri_dcnn.pipelines.execution.job import RECORD, Job
from dmri_dcnn.pipelines.raw_scans.resample import SignalSpec, Space, read_shell
from dmri_dcnn.pipelines.study.workspace import Workspace
from dmri_dcnn.settings import ResampleSettings

STAGE, IMAGE = "template", "template.nii.gz"
_MOST_MEMBERS = 16
_MOST_STARTS = 3
_MOST_VOXELS = 300**3

log = logging.getLogger(__name__)


class TemplateRecord(Sidecar):
    """Describes the template in its sidecar, with `Space.description`."""

    space: Json


def given_space(path: Path, settings: ResampleSettings) -> Space:
    """Return the brain in the user's template, on a grid along the world's axes."""
    image = read_volume(path)
    brain = Volume(image.values * find_brain(image.values), image.affine)
    if not brain.values.any():
        raise InputError(f"No brain was found in {path}. Give an image of one, without its skull.")
    shape, affine = grid_around(brain.points, settings.voxel_mm)
    if np.prod(shape) > _MOST_VOXELS:
        raise InputError(f"{path} would take {shape} voxels. Check its units and --voxel-size.")
    template, _ = resample_volume(brain, shape, affine)
    if not template.values.any():
        raise InputError(f"The brain in {path} is under a voxel wide. Check its units.")
    source = Grid(image.values.shape, image.affine)
    return Space(template, source, transform_format=settings.transform_format)


def _shared_space(paths: Sequence[Path], grid: Grid) -> Space:
    counts, masks = np.zeros(np.prod(grid.shape), np.float32), 0
    for path in paths:
        with suppress(InputError):  # It is reported when the scan itself is resampled.
            counts[read_mask(path, grid)] += 1
            masks += 1
    shares = counts / masks if masks else counts + 1
    return Space(Volume(shares.reshape(grid.shape, order="F"), grid.affine).cropped(), grid, True)


def _anatomy(recipe: SignalSpec, files: DwiFiles) -> Volume:
    return read_shell(files, recipe, brain_only=True).anatomy.cropped()


def _transform(start: Volume, scan: Volume) -> Array:
    return np.eye(4) if scan is start else register(start, scan)[0]


def _cohort_space(
    files: Mapping[str, DwiFiles], recipe: SignalSpec, voxel_mm: float, executor: Executor
) -> Space:
    """Register the scans to one of middling size, and average those that fit it."""
    read = executor.map("Reading scans for the template", partial(_anatomy, recipe), files)
    scans = list((read.results or read.required(" So no template could be made.")).values())
    middle = np.percentile([scan.brain_mm3 for scan in scans], 50, method="higher")
    for start in sorted(scans, key=lambda scan: abs(scan.brain_mm3 - middle))[:_MOST_STARTS]:
        placed = executor.map(
            "Making the template", partial(_transform, start), read.results
        ).results
        if 2 * len(fitting := [read.results[scan] for scan in placed]) > len(scans):
            template = average(fitting, list(placed.values()), voxel_mm)
            log.info("Made a template from %d scan(s), without their labels.", len(fitting))
            return Space(template, Grid(template.values.shape, template.affine))
    raise InputError(
        "No template could be made, since registration failed between most of the scans. Check "
        "their masks, voxel sizes and orientations. Give a --template to learn which scans fail, "
        "or pass --aligned if they need no registration."
    )


def _store(make: Callable[[], Space], out: Path) -> TemplateRecord:
    space = make()
    write_image(out / IMAGE, space.template.values, space.template.affine)
    return {"space": space.description}


def _commonest(grids: Mapping[str, Grid]) -> Grid:
    alike: list[list[Grid]] = []
    for grid in grids.values():
        if same := next((group for group in alike if group[0].matches(grid)), None):
            same.append(grid)
        else:
            alike.append([grid])
    return max(alike, key=len)[0]


def update_template(
    study: Workspace,
    files: Mapping[str, DwiFiles],
    grids: Mapping[str, Grid],
    recipe: SignalSpec,
    settings: ResampleSettings,
    force: bool,
) -> Json:
    """Bring the study's template up to date, and return the description of its `Space`."""
    options: Json
    if settings.aligned:
        grid = _commonest(grids)
        inputs = {
            scan: dwi.mask for scan, dwi in files.items() if dwi.mask and grids[scan].matches(grid)
        }
        options = {"grid": [grid.shape, grid.affine.tolist()]}
        make = partial(_shared_space, list(inputs.values()), grid)
    elif settings.template:
        inputs = {"template": study.folder / settings.template}
        options = {"voxel_mm": settings.voxel_mm, "transform_format": settings.transform_format}
        make = partial(given_space, inputs["template"], settings)
    else:
        # By a hash of the IDs, which may be in order of group; and a new scan seldom changes them.
        members = {scan: files[scan] for scan in sorted(files, key=key_of)[:_MOST_MEMBERS]}
        inputs = {
            f"{scan} {role}": path
            for scan, dwi in members.items()
            for role, path in dwi.paths.items()
        }
        options = asdict(recipe) | {
            "voxel_mm": settings.voxel_mm,
            "members": {scan: dwi.options for scan, dwi in members.items()},
        }
        make = partial(_cohort_space, members, recipe, settings.voxel_mm, study.executor.local)
    job = Job("signals", study.folder / STAGE / RECORD, options, inputs, partial(_store, make))
    # Every shard needs the template: the first to come makes it, and the others wait.
    alone = replace(study.executor, jobs=1, shard=None)
    return alone.run("Template", {STAGE: job}, force).required()[STAGE]["space"]


def template_path(folder: Path) -> Path:
    return folder / STAGE / IMAGE


def read_space(folder: Path, description: Json) -> Space:
    return Space.described(description, read_volume(template_path(folder)).values)

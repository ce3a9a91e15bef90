"""Bring one raw scan onto a template, as harmonics. Studies and trained models share this."""

import logging
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import median_low
from typing import Any, NotRequired, cast

import numpy as np
from scipy.linalg import polar

from dmri_dcnn.diffusion.gradients import Gradients
from dmri_dcnn.diffusion.registration import LEAST_OVERLAP, check_transform, dice, register
from dmri_dcnn.diffusion.scalars import Array
from dmri_dcnn.diffusion.signal import (
    attenuations,
    fit_harmonics,
    highest_order,
    require_order,
    select_shell,
)
from dmri_dcnn.diffusion.volumes import Mask, MaskedSignal, Volume, find_brain, resample, shift
from dmri_dcnn.errors import InputError, attempt_each, concerning
from dmri_dcnn.io.formats.dwi import DwiFiles, read_gradients
from dmri_dcnn.io.formats.images import Grid, read_mask, read_voxels
from dmri_dcnn.io.formats.transforms import read_transform
from dmri_dcnn.io.store.sidecars import Json, Sidecar
from dmri_dcnn.listing import listing
from dmri_dcnn.settings import GradientSettings, ResampleSettings

_USUAL_COVERAGE, _USUAL_LIKENESS = 0.9, 0.7

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SignalSpec(GradientSettings):
    """Says which shell and which order of harmonics are taken from every scan."""

    shell: float | None = None
    order: int = 2


class SignalRecord(Sidecar):
    """Describes one resampled scan, with the ``transform`` and its measures if it is registered."""

    directions: int
    voxels: int
    unusable_voxels: int
    transform: NotRequired[list[list[float]]]


@dataclass(frozen=True)
class Space:
    """Defines the space that scans are brought into.

    Attributes
    ----------
    template
        On the grid of the results. If ``aligned``, the share of masks that hold each voxel.
    source
        The grid that aligned scans share, or else the one that the template had as a file.
    """

    template: Volume
    source: Grid
    aligned: bool = False
    transform_format: str | None = None

    @property
    def description(self) -> Json:
        """Return all but the template's values, for JSON."""
        return {
            "shape": list(self.template.values.shape),
            "affine": self.template.affine.tolist(),
            "source_shape": list(self.source.shape),
            "source_affine": self.source.affine.tolist(),
            "aligned": self.aligned,
            "transform_format": self.transform_format,
        }

    @classmethod
    def described(cls, description: Json, values: Array) -> "Space":
        return cls(
            Volume(values, np.array(description["affine"])),
            Grid(tuple(description["source_shape"]), np.array(description["source_affine"])),
            description["aligned"],
            description["transform_format"],
        )


@dataclass(frozen=True)
class Shell:
    """Holds a scan's attenuations (directions, voxels), at the voxels of ``mask`` in C order."""

    ratios: Array
    mask: Mask
    directions: Array
    grid: Grid
    unusable: int

    @property
    def anatomy(self) -> Volume:
        """Return the mean attenuation, which shows the ventricles and has no coil bias."""
        values = MaskedSignal(self.ratios.mean(0).clip(1e-3, 1)[None], self.mask).dense()[0]
        return Volume(values, self.grid.affine)


def shell_for(recipe: SignalSpec, gradients: Gradients, files: DwiFiles) -> Gradients:
    """Return the table of b=0 and the recipe's shell, and check that it allows the order."""
    with concerning(files.dwi):
        gradients = select_shell(gradients, recipe.shell)
        require_order(gradients, recipe.order)
    return gradients


def common_recipe(tables: Mapping[str, Gradients], settings: ResampleSettings) -> SignalSpec:
    """Return the shell and the order that most scans have, unless the user has named them."""
    shell = settings.shell
    if shell is None:
        for gradients in tables.values():
            select_shell(gradients, None)
        shell = median_low(round(gradients.shells[0], -1) for gradients in tables.values())
    orders = attempt_each(lambda t: settings.order or highest_order(select_shell(t, shell)), tables)
    order = median_low((orders.results or orders.required()).values())
    return SignalSpec(settings.b0_threshold, settings.scale_b, float(shell), order)


def describe_recipe(recipe: SignalSpec, settings: ResampleSettings) -> None:
    log.info("Signals are from b = %g, in harmonics of order %d.", recipe.shell, recipe.order)
    if recipe.order < 6 and not settings.order:
        log.warning(
            "The directions allow only order %d of the usual 6, so finer angular detail is lost.",
            recipe.order,
        )


def read_shell(files: DwiFiles, recipe: SignalSpec, *, brain_only: bool) -> Shell:
    """Read a scan's attenuations in the recipe's shell. ``brain_only`` makes a mask if needed."""
    acquired, grid = read_gradients(files, recipe)
    gradients = shell_for(recipe, acquired, files)
    mask = np.zeros(grid.shape, bool)
    mask[np.unravel_index(read_mask(files.mask, grid), grid.shape, order="F")] = True
    voxels = np.ravel_multi_index(np.nonzero(mask), grid.shape, order="F")
    signal = read_voxels(files.dwi, voxels, gradients.volumes)
    weighted = gradients.bvals > 0
    if brain_only and not files.mask:
        mean = np.nan_to_num(signal[weighted].mean(0), posinf=0, neginf=0)
        if (mean > 0).any():
            mask = find_brain(mean.reshape(grid.shape))
            signal = signal[:, mask.ravel()]
    with concerning(files.dwi):
        ratios, usable = attenuations(signal, gradients)
    mask[mask.copy()] = usable
    return Shell(ratios, mask, gradients.directions[weighted], grid, int((~usable).sum()))


def _shown(grid: Grid) -> str:
    origin = ", ".join(f"{value:g}" for value in grid.affine[:3, 3].round(1))
    return f"{'x'.join(map(str, grid.shape))} voxels of {grid.voxel_mm:.3g} mm from ({origin})"


def _place(files: DwiFiles, shell: Shell, space: Space, given: Path | None) -> tuple[Array, Json]:
    """Return the transform from the template's world to the scan's, and measures of its fit."""
    if given and space.transform_format:
        transform = read_transform(given, space.transform_format, shell.grid, space.source)
        try:
            fit = check_transform(space.template, shell.anatomy, transform)
        except InputError as error:
            raise InputError(
                f"{given} does not put {files.dwi} on the template: {error}. Check "
                f"--transform-format, and that the scan was the moving image."
            ) from error
        return transform, asdict(fit)
    with concerning(files.dwi):
        transform, fit = register(space.template, shell.anatomy)
    return transform, asdict(fit)


def resample_scan(
    files: DwiFiles, recipe: SignalSpec, space: Space | None, given: Path | None = None
) -> tuple[MaskedSignal, SignalRecord]:
    """Return a scan's harmonics in the template's axes, and a summary.

    Without ``space``, they stay on the scan's grid.
    ``given`` is a transform to use in place of registration.
    """
    shell = read_shell(files, recipe, brain_only=bool(space and not space.aligned))
    summary: Json = {"directions": len(shell.directions), "unusable_voxels": shell.unusable}
    directions = shell.directions
    if space and space.aligned:
        if not shell.grid.matches(space.source):
            raise InputError(
                f"{files.dwi} lies on another grid ({_shown(shell.grid)}) than the aligned scans "
                f"({_shown(space.source)}), or has other axes. Bring it onto their grid, or "
                f"resample them without --aligned."
            )
        to_scan = shift(np.linalg.solve(space.source.affine, space.template.affine)[:3, 3].round())
    elif space:
        transform, fit = _place(files, shell, space, given)
        summary |= fit | {"transform": transform.tolist()}
        to_scan = np.linalg.solve(shell.grid.affine, transform @ space.template.affine)
        directions = directions @ polar(transform[:3, :3])[0]
    signal = MaskedSignal(fit_harmonics(shell.ratios, directions, recipe.order), shell.mask)
    if space:
        signal, _ = resample(signal, to_scan, space.template.values.shape)
        if space.aligned:
            usual = space.template.values >= 0.5
            if not files.mask:
                signal = MaskedSignal(
                    signal.coefficients[:, usual[signal.mask]], signal.mask & usual
                )
            elif not usual.all():
                summary["overlap"] = dice(signal.mask, usual)
        if not signal.mask.any():
            raise InputError(f"{files.dwi} has no signal where the others have. Check its mask.")
    return signal, cast(SignalRecord, summary | {"voxels": int(signal.mask.sum())})


def warn_of_poor_fits(summaries: Mapping[str, Mapping[str, Any]]) -> None:
    """Warn of scans that can be used, but that a classifier could tell from the others."""
    likenesses = [summary["likeness"] for summary in summaries.values() if summary.get("likeness")]
    doubts = {
        "overlap": (LEAST_OVERLAP, "The mask is unlike the others, so check the alignment of"),
        "coverage": (_USUAL_COVERAGE, "Over a tenth of the brain is outside the field of view of"),
        "likeness": (
            _USUAL_LIKENESS * median_low(likenesses or [0]),
            "The template fits far worse than it does the others, so check the registration of",
        ),
    }
    for measure, (least, text) in doubts.items():
        if names := [
            name
            for name, summary in summaries.items()
            if summary.get(measure) is not None and summary[measure] < least
        ]:
            log.warning("%s: %s.", text, listing(names))

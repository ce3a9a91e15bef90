"""Read one scan's files as the stages would, and list whatever is wrong with them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dmri_dcnn.diffusion.bundles import STATIONS, bundle_footprint
from dmri_dcnn.diffusion.protocols import Acquisition
from dmri_dcnn.diffusion.sampling import node_weights
from dmri_dcnn.diffusion.tensors import low_shells
from dmri_dcnn.errors import InputError
from dmri_dcnn.io.datasets.motion import read_motion
from dmri_dcnn.io.datasets.scans import Scan
from dmri_dcnn.io.formats.dwi import DwiFiles, read_gradients
from dmri_dcnn.io.formats.fitted_tensors import read_tensors
from dmri_dcnn.io.formats.images import Grid, grid_of, open_image, read_mask, read_voxels
from dmri_dcnn.io.formats.maps import read_map
from dmri_dcnn.io.formats.tractograms import read_streamlines
from dmri_dcnn.pipelines.study.flags import count_flag
from dmri_dcnn.settings import TensorSettings

_SAMPLED_VOXELS = 2000
_MOST_OUTSIDE = 0.1


class Problem(NamedTuple):
    """An error stops a command or fails a scan; with a warning, the analysis still runs."""

    is_error: bool
    text: str


@dataclass
class Findings:
    """The problems of a scan or a study. ``about`` starts the text of each problem."""

    about: str = ""
    problems: list[Problem] = field(default_factory=list)
    acquisition: Acquisition | None = None
    motion: dict[str, float] = field(default_factory=dict)

    def warn(self, text: str) -> None:
        self.problems.append(Problem(False, self.about + text))

    def fail(self, text: str) -> None:
        self.problems.append(Problem(True, self.about + text))

    @contextmanager
    def attempt(self, what: str = "", *, is_error: bool = True) -> Iterator[None]:
        """Note an `InputError` of the block, and go on after it."""
        try:
            yield
        except InputError as error:
            problem = Problem(is_error, f"{self.about}{what}{str(error).removesuffix('.')}.")
            if problem not in self.problems:
                self.problems.append(problem)


def _check_gradients(
    files: DwiFiles, settings: TensorSettings, data: str, findings: Findings
) -> None:
    gradients, grid = read_gradients(files, settings)
    with findings.attempt(f"{files.bvec}: "):
        if data == "tensor":
            gradients = low_shells(gradients, settings.max_b)
        else:
            from dmri_dcnn.diffusion.odfs import choose_model  # DIPY is slow to import

            if shortfall := choose_model(gradients).shortfall(gradients):
                raise InputError(shortfall)
        findings.acquisition = Acquisition(gradients.shells, len(gradients.volumes), grid.voxel_mm)


def _check_bundles(
    scan: Scan, grid: Grid, brain: NDArray[np.intp], findings: Findings
) -> NDArray[np.intp]:
    """Return the voxels of the usable bundles."""
    voxels = brain[:0]
    for name, path in scan.bundles.items():
        with findings.attempt(f"{name} will be left out: ", is_error=False):
            footprint = bundle_footprint(
                *read_streamlines(path, grid, name), grid.affine, grid.shape
            )
            voxels = np.append(voxels, footprint.voxels)
            if flag := count_flag(scan.id, name, footprint.streamlines, footprint.distinct):
                findings.warn(f"{name} is {flag.detail}.")
            inside = np.isin(footprint.voxels, brain, kind="table")[:, None].astype(float)
            weights, _ = node_weights(footprint, STATIONS, inside, reverse=False)
            outside = np.isnan(weights[:, 0]).mean() if inside.any() else 1
            if outside > _MOST_OUTSIDE:
                findings.warn(f"{outside:.0%} of {name} lies outside the image or mask.")
    return voxels


def check_scan(
    settings: TensorSettings, data: str, measures: Sequence[str], scan: Scan
) -> Findings:
    """Return the problems of one scan, and of its maps of these measures."""
    findings, (image, mask) = Findings(f"{scan.id}: "), scan.reference
    with findings.attempt(is_error=False):
        findings.motion = read_motion(scan)
    with findings.attempt():
        if scan.tensors and data == "tensor":
            grid = read_tensors(scan.tensors, scan.files.dwi if scan.files else None)[2]
            findings.acquisition = Acquisition((), 0, grid.voxel_mm)
        elif scan.files or data == "odf":
            _check_gradients(scan.series("ODFs need"), settings, data, findings)
    with findings.attempt():
        grid = grid_of(open_image(image))
        brain = read_mask(None, grid)
        with findings.attempt():
            brain = read_mask(mask, grid)
        voxels = _check_bundles(scan, grid, brain, findings)
        for name in (name for name in measures if name in scan.maps):
            with findings.attempt():
                values = read_map(scan.map(name), grid, voxels)
                if len(values) and not np.nan_to_num(values).any():
                    findings.warn(f"{scan.map(name)} has no value of {name} along the bundles.")
        if scan.files:
            # Any voxel takes the whole file to read, which finds one that is cut short.
            signal = read_voxels(image, brain[:: -(-len(brain) // _SAMPLED_VOXELS)])
            if not (signal > 0).any():
                findings.fail(f"{image} holds no signal. Check the image and its mask.")
    return findings

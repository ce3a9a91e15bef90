"""Read one scan's files as the stages would, and list whatever is wrong with them."""

from collections.abc import Iterator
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
from dmri_dcnn.io.datasets.scans import Scan
from dmri_dcnn.io.formats.dwi import DwiFiles, read_gradients
from dmri_dcnn.io.formats.fitted_tensors import TensorFile, read_tensors
from dmri_dcnn.io.formats.images import Grid, grid_of, open_image, read_mask, read_voxels
from dmri_dcnn.io.formats.motion import read_motion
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
    """``about`` starts the text of each problem."""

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


def _check_gradients(files: DwiFiles, settings: TensorSettings, data: str, found: Findings) -> None:
    gradients, grid = read_gradients(
        files, b0_threshold=settings.b0_threshold, scale_b=settings.scale_b
    )
    with found.attempt(f"{files.bvec}: "):
        if data == "tensor":
            gradients = low_shells(gradients, settings.max_b)
        else:
            from dmri_dcnn.diffusion.odfs import choose_model  # DIPY is slow to import

            if shortfall := choose_model(gradients).shortfall(gradients):
                raise InputError(shortfall)
        found.acquisition = Acquisition(gradients.shells, len(gradients.volumes), grid.voxel_mm)


def _check_bundles(scan: Scan, grid: Grid, brain: NDArray[np.intp], found: Findings) -> None:
    for name, path in scan.bundles.items():
        with found.attempt(f"{name} will be left out: ", is_error=False):
            trace = bundle_footprint(*read_streamlines(path, grid, name), grid.affine, grid.shape)
            if flag := count_flag(scan.id, name, trace.streamlines, trace.distinct):
                found.warn(f"{name} is {flag.detail}.")
            inside = np.isin(trace.voxels, brain, kind="table")[:, None].astype(float)
            weights, _ = node_weights(trace, STATIONS, inside, reverse=False)
            outside = np.isnan(weights[:, 0]).mean() if inside.any() else 1
            if outside > _MOST_OUTSIDE:
                found.warn(f"{outside:.0%} of {name} lies outside the image or mask.")


def _check_tensors(file: TensorFile, dwi: DwiFiles | None, found: Findings) -> None:
    grid = read_tensors(file)[2]
    found.acquisition = Acquisition((), 0, grid.voxel_mm)
    if dwi and not grid.matches(grid_of(open_image(dwi.dwi))):
        found.fail(f"{file.tensor} is not stored on the grid of {dwi.dwi}. Give only one.")


def check_scan(settings: TensorSettings, data: str, scan: Scan) -> Findings:
    found, files = Findings(f"{scan.id}: "), scan.files or scan.tensors
    assert files is not None
    image = files.paths["dwi" if scan.files else "tensor"]
    with found.attempt(is_error=False):
        found.motion = read_motion(scan)
    with found.attempt():
        if scan.tensors and data == "tensor":
            _check_tensors(scan.tensors, scan.files, found)
        elif scan.files:
            _check_gradients(scan.files, settings, data, found)
        else:
            found.fail("ODFs need its dwi. Add that to the manifest.")
    with found.attempt():
        grid = grid_of(open_image(image))
        brain = read_mask(None, grid)
        with found.attempt():
            brain = read_mask(files.mask, grid)
        _check_bundles(scan, grid, brain, found)
        if scan.files:
            # Any voxel takes the whole file to read, which finds one that is cut short.
            signal = read_voxels(image, brain[:: -(-len(brain) // _SAMPLED_VOXELS)])
            if not (signal > 0).any():
                found.fail(f"{image} holds no signal. Check the image and its mask.")
    return found

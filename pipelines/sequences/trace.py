"""Find each bundle's centre line and voxels in every scan."""

import logging
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from dmri_dcnn.diffusion.bundles import bundle_footprint
from dmri_dcnn.errors import InputError, Outcome, UnusableBundleError
from dmri_dcnn.io.datasets.scans import Scan
from dmri_dcnn.io.formats.images import grid_of, open_image, read_mask
from dmri_dcnn.io.formats.tractograms import read_streamlines
from dmri_dcnn.io.store.footprints import write_footprints
from dmri_dcnn.io.store.sidecars import Sidecar
from dmri_dcnn.io.store.study import Study
from dmri_dcnn.listing import listing
from dmri_dcnn.pipelines.execution.job import RECORD, Job

if TYPE_CHECKING:  # Every worker imports this module, and has no use for pandas.
    from dmri_dcnn.pipelines.study.workspace import Workspace

STAGE, TRACES = "bundles", "traces.safetensors"
_NOTABLY_OUTSIDE, _MOST_OUTSIDE = 0.1, 0.5

log = logging.getLogger(__name__)


class TraceRecord(Sidecar):
    """One scan's bundles, by name. ``failed`` says why the others cannot be used."""

    streamlines: dict[str, int]
    distinct_curves: dict[str, int]
    outside_share: dict[str, float]
    failed: dict[str, str]
    voxel_mm: float


def footprints_file(study: Study, scan: str) -> Path:
    return study.scan_folder(STAGE, scan) / TRACES


def _trace(image: Path, mask: Path | None, bundles: dict[str, Path], out: Path) -> TraceRecord:
    grid = grid_of(open_image(image))
    in_mask = np.zeros(np.prod(grid.shape), dtype=bool)
    in_mask[read_mask(mask, grid)] = True
    footprints, outside, failed = {}, {}, {}
    for name, path in bundles.items():
        try:
            footprint = bundle_footprint(
                *read_streamlines(path, grid, name), grid.affine, grid.shape
            )
        except UnusableBundleError as error:
            failed[name] = str(error)
            continue
        outside[name] = max(0.0, 1 - float((footprint.weights @ in_mask[footprint.voxels]).mean()))
        if outside[name] > _MOST_OUTSIDE:
            failed[name] = (
                f"{outside[name]:.0%} of {path} lies outside the image or mask; give streamlines "
                f"in the space of {image.name}"
            )
        else:
            footprints[name] = footprint
    write_footprints(out / TRACES, footprints)
    return {
        "streamlines": {name: footprint.streamlines for name, footprint in footprints.items()},
        "distinct_curves": {name: footprint.distinct for name, footprint in footprints.items()},
        "outside_share": outside,
        "failed": failed,
        "voxel_mm": grid.voxel_mm,
    }


def _job(study: Study, scan: Scan) -> Job[TraceRecord]:
    """Return a scan's job. Footprints are voxel numbers, so they lie on the images' own grid."""
    image, mask = scan.reference
    try:
        # Only the grid counts, which spares reading the whole series for its hash.
        grid = grid_of(open_image(image))
        options = {"shape": grid.shape, "affine": grid.affine.tolist()}
    except InputError:
        options = {}  # The work meets the same fault, and reports it for this scan.
    inputs = {"mask": mask} if mask else {}
    inputs |= {f"bundle {name}": path for name, path in scan.bundles.items()}
    work = partial(_trace, image, mask, scan.bundles)
    return Job("footprints", study.scan_folder(STAGE, scan.id) / RECORD, options, inputs, work)


def trace_study(
    study: "Workspace", scans: list[Scan], force: bool = False, whole: bool = True
) -> Outcome[TraceRecord]:
    """Find the footprints of each scan's bundles. ``whole`` is as for `Executor.run`."""
    jobs = {scan.id: _job(study, scan) for scan in scans}
    outcome = study.executor.run("Tracing bundles", jobs, force, whole)
    for scan, record in outcome.results.items():
        shares = record["outside_share"].items()
        if far := [f"{name} ({share:.0%})" for name, share in shares if share > _NOTABLY_OUTSIDE]:
            text = "%s: partly outside the image or mask: %s. Check that they share its space."
            log.warning(text, scan, listing(far))
    return outcome

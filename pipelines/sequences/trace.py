"""Find each bundle's centre line and voxels in every scan."""

import logging
from functools import partial
from pathlib import Path

import numpy as np

from dmri_dcnn.diffusion.bundles import bundle_footprint
from dmri_dcnn.errors import InputError, UnusableBundleError
from dmri_dcnn.io.datasets.scans import Scan
from dmri_dcnn.io.formats.images import grid_of, open_image, read_mask
from dmri_dcnn.io.formats.tractograms import read_streamlines
from dmri_dcnn.io.store.footprints import write_footprints
from dmri_dcnn.io.store.provenance import Record
from dmri_dcnn.io.store.study import Study
from dmri_dcnn.listing import listing
from dmri_dcnn.pipelines.execution.job import Job, Outcome, run_stage

STAGE, TRACES = "bundles", "traces.safetensors"
_NOTABLY_OUTSIDE, _MOST_OUTSIDE = 0.1, 0.5

log = logging.getLogger(__name__)


def footprints_file(study: Study, scan: str) -> Path:
    return study.scan_folder(STAGE, scan) / TRACES


def _trace(image: Path, mask: Path | None, bundles: dict[str, Path], out: Path) -> Record:
    grid = grid_of(open_image(image))
    in_mask = np.zeros(np.prod(grid.shape), dtype=bool)
    in_mask[read_mask(mask, grid)] = True
    traces, outside, failed = {}, {}, {}
    for name, path in bundles.items():
        try:
            trace = bundle_footprint(*read_streamlines(path, grid, name), grid.affine, grid.shape)
        except UnusableBundleError as error:
            failed[name] = str(error)
            continue
        outside[name] = max(0.0, 1 - float((trace.weights @ in_mask[trace.voxels]).mean()))
        if outside[name] > _MOST_OUTSIDE:
            failed[name] = (
                f"{outside[name]:.0%} of {path} lies outside the image or mask; give streamlines "
                f"in the space of {image.name}"
            )
        else:
            traces[name] = trace
    write_footprints(out / TRACES, traces)
    return {
        "streamlines": {name: trace.streamlines for name, trace in traces.items()},
        "distinct_curves": {name: trace.distinct for name, trace in traces.items()},
        "outside_share": outside,
        "failed": failed,
        "voxel_mm": grid.voxel_mm,
    }


def _job(study: Study, scan: Scan) -> Job:
    """Traces are voxel numbers, so they are made on the grid of the images to be sampled."""
    files = scan.files or scan.tensors
    assert files is not None
    image = files.paths["dwi" if scan.files else "tensor"]
    try:
        # Only the grid counts, which spares reading the whole series for its hash.
        grid = grid_of(open_image(image))
        options = {"shape": grid.shape, "affine": grid.affine.tolist()}
    except InputError:
        options = {}  # The work meets the same fault, and reports it for this scan.
    inputs = {"mask": files.mask} if files.mask else {}
    inputs |= {f"bundle {name}": path for name, path in scan.bundles.items()}
    work = partial(_trace, image, files.mask, scan.bundles)
    return Job(study.scan_folder(STAGE, scan.id), options, inputs, work)


def trace_study(
    study: Study, scans: list[Scan], jobs: int | None, *, force: bool = False
) -> Outcome:
    work = {scan.id: _job(study, scan) for scan in scans if scan.files or scan.tensors}
    outcome = run_stage("Tracing bundles", work, jobs, force=force)
    for scan, record in outcome.records.items():
        shares = record.get("outside_share", {})
        if far := [f"{name} ({own:.0%})" for name, own in shares.items() if own > _NOTABLY_OUTSIDE]:
            log.warning(
                "%s: partly outside the image or mask: %s. Check that they share its space.",
                scan,
                listing(far),
            )
    return outcome

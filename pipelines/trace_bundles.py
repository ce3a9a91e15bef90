"""Find each bundle's centre line and voxels in every scan."""

from functools import partial
from pathlib import Path

from dmri_dcnn.diffusion.bundles import trace_bundle
from dmri_dcnn.errors import UnusableBundleError
from dmri_dcnn.io.images import grid_of, open_image
from dmri_dcnn.io.provenance import Record
from dmri_dcnn.io.scans import Scan
from dmri_dcnn.io.streamlines import read_streamlines, write_traces
from dmri_dcnn.io.study import Study
from dmri_dcnn.pipelines.stage import Job, Outcome, run_stage

STAGE, TRACES = "bundles", "traces.npz"


def _trace(image: Path, bundles: dict[str, Path], out: Path) -> Record:
    grid = grid_of(open_image(image))
    traces, failed = {}, {}
    for name, path in bundles.items():
        try:
            traces[name] = trace_bundle(*read_streamlines(path), grid.affine, grid.shape)
        except UnusableBundleError as error:
            failed[name] = str(error)
    write_traces(out / TRACES, traces)
    return {
        "streamlines": {name: trace.streamlines for name, trace in traces.items()},
        "distinct_curves": {name: trace.distinct for name, trace in traces.items()},
        "failed": failed,
        "voxel_mm": grid.voxel_mm,
    }


def trace_study(
    study: Study, scans: list[Scan], jobs: int | None, *, force: bool = False
) -> Outcome:
    work = {
        scan.id: Job(
            study.scan_folder(STAGE, scan.id),
            {},
            {"dwi": scan.files.dwi}
            | {f"bundle {name}": path for name, path in scan.bundles.items()},
            partial(_trace, scan.files.dwi, scan.bundles),
        )
        for scan in scans
        if scan.files
    }
    return run_stage("Tracing bundles", work, jobs, force=force)

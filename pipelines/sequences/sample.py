"""Sample each scan's fitted image at the nodes of its bundles."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from dmri_dcnn.diffusion.alignment import Pose
from dmri_dcnn.diffusion.directions import CORRECTIONS, tangent_angles
from dmri_dcnn.diffusion.sampling import node_weights
from dmri_dcnn.diffusion.sequences import BundleSequences
from dmri_dcnn.io.formats.images import open_image, read_voxels
from dmri_dcnn.io.store.footprints import read_footprints
from dmri_dcnn.io.store.samples import read_samples, write_samples
from dmri_dcnn.io.store.sidecars import Sidecar
from dmri_dcnn.kinds import KINDS
from dmri_dcnn.pipelines.execution.job import RECORD, Job
from dmri_dcnn.pipelines.sequences.fit import fitted_image
from dmri_dcnn.pipelines.sequences.trace import footprints_file

if TYPE_CHECKING:  # Every worker imports this module, and has no use for pandas.
    from dmri_dcnn.pipelines.study.workspace import Workspace

SAMPLES = "samples.safetensors"


class SampleRecord(Sidecar):
    """One scan's samples. ``angles`` lie between fibres and bundles, by correction of the axes."""

    bundles: list[str]
    negative_share: float | None
    angles: dict[str, float]


def _sample(
    data: str, image: Path, traces: Path, nodes: dict[str, int], pose: Pose, out: Path
) -> SampleRecord:
    footprints = {name: part for name, part in read_footprints(traces).items() if name in nodes}
    voxels = [footprint.voxels for footprint in footprints.values()]
    stored = read_voxels(image, np.concatenate(voxels)).T
    by_bundle = np.split(stored, np.cumsum(list(map(len, voxels)))[:-1])
    samples, negative, angles, affine = {}, [], [], open_image(image).affine
    for (name, footprint), values in zip(footprints.items(), by_bundle, strict=True):
        reverse = name in pose.reversed
        weights, values = node_weights(footprint, nodes[name], values, reverse=reverse)
        if len(values):
            sample = samples[name] = KINDS[data].sample(weights, values, pose.rotation)
            negative += [share for share in sample.pop("negative", ()) if np.isfinite(share)]
            centre = footprint.centre[:: -1 if reverse else 1]
            if degrees := tangent_angles(sample.pop("moments"), pose.rotation, centre, affine):
                angles.append(degrees)
    write_samples(out / SAMPLES, samples)
    return {
        "bundles": list(samples),
        "negative_share": float(np.mean(negative)) if negative else None,
        "angles": {key: float(np.mean([a[key] for a in angles])) for key in CORRECTIONS if angles},
    }


@dataclass(frozen=True)
class Sampler:
    """Samples the bundles that ``nodes`` gives a count for, into the study's folder ``stage``."""

    study: "Workspace"
    data: str
    stage: str
    nodes: dict[str, int]

    def _job(self, scan: str, pose: Pose) -> Job[SampleRecord]:
        image, traces = fitted_image(self.study, self.data, scan), footprints_file(self.study, scan)
        options = {
            "nodes": self.nodes,
            "rotation": pose.rotation,
            "reversed": sorted(pose.reversed),
        }
        work = partial(_sample, self.data, image, traces, self.nodes, pose)
        sidecar = self.study.scan_folder(self.stage, scan) / RECORD
        return Job("samples", sidecar, options, {"image": image, "traces": traces}, work)

    def run(self, poses: dict[str, Pose], force: bool = False) -> dict[str, SampleRecord]:
        """Sample each scan in its pose."""
        jobs = {scan: self._job(scan, pose) for scan, pose in poses.items()}
        sampled = self.study.executor.run("Sampling bundles", jobs, force)
        return sampled.required(" Or delete it, to have it fitted again.")

    def read(self, name: str, sampled: dict[str, SampleRecord]) -> BundleSequences:
        """Return the sequences of the scans that have this bundle, with NaN at missing nodes."""
        if not (scans := [scan for scan, record in sampled.items() if name in record["bundles"]]):
            return BundleSequences(name, self.data, [], np.arange(0), np.empty(0))
        files = (self.study.scan_folder(self.stage, scan) / SAMPLES for scan in scans)
        samples = [read_samples(file, name) for file in files]
        stacked = {key: np.array([sample[key] for sample in samples]) for key in samples[0]}
        nodes = np.arange(self.nodes[name])
        return BundleSequences(name, self.data, scans, nodes, stacked["points"], stacked.get("fa"))

"""Sample the bundles of a study's scans, each in a given pose."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from dmri_dcnn.diffusion.alignment import Pose
from dmri_dcnn.diffusion.sequences import BundleSequences
from dmri_dcnn.errors import InputError
from dmri_dcnn.io.store.provenance import Record
from dmri_dcnn.io.store.samples import read_samples
from dmri_dcnn.io.store.study import Study
from dmri_dcnn.pipelines.execution.job import Job, run_stage
from dmri_dcnn.pipelines.sequences.sample_scan import SAMPLES, sample_scan
from dmri_dcnn.pipelines.sequences.trace import footprints_file

_FITTED = {"tensor": ("tensors", "tensor.nii.gz"), "odf": ("odfs", "odf.nii.gz")}


@dataclass(frozen=True)
class Sampler:
    """Samples the bundles that ``nodes`` gives a count for, into the study's folder ``stage``."""

    study: Study
    data: str
    stage: str
    nodes: dict[str, int]

    def _job(self, scan: str, pose: Pose) -> Job:
        fitted, file = _FITTED[self.data]
        image, traces = (
            self.study.scan_folder(fitted, scan) / file,
            footprints_file(self.study, scan),
        )
        options = {
            "nodes": self.nodes,
            "rotation": pose.rotation.tolist(),
            "reversed": sorted(pose.reversed),
        }
        return Job(
            self.study.scan_folder(self.stage, scan),
            options,
            {"image": image, "traces": traces},
            partial(sample_scan, self.data, image, traces, self.nodes, pose),
        )

    def run(
        self, poses: dict[str, Pose], jobs: int | None, *, force: bool = False
    ) -> dict[str, Record]:
        work = {scan: self._job(scan, pose) for scan, pose in poses.items()}
        sampled = run_stage("Sampling bundles", work, jobs, force=force)
        for scan, message in sampled.failures.items():
            raise InputError(f"{scan}: {message} Or delete it, to have it fitted again.")
        return sampled.records

    def read(self, name: str, sampled: dict[str, Record]) -> BundleSequences:
        """Of the scans that have this bundle, with NaN at their missing nodes."""
        scans = [scan for scan, record in sampled.items() if name in record["bundles"]]
        if not scans:
            return BundleSequences(name, self.data, [], np.arange(0), np.empty(0))
        files = (self.study.scan_folder(self.stage, scan) / SAMPLES for scan in scans)
        samples = [read_samples(file, name) for file in files]
        stacked = {key: np.array([own[key] for own in samples]) for key in samples[0]}
        nodes = np.arange(self.nodes[name])
        return BundleSequences(name, self.data, scans, nodes, stacked["points"], stacked.get("fa"))

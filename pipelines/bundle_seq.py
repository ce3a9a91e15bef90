"""Bring a study's sequences up to date: one point per scan, bundle and node."""

import logging
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import numpy as np

from dmri_dcnn.diffusion.alignment import Pose, align, end_names
from dmri_dcnn.diffusion.bundles import STATIONS, interpolation, length_of
from dmri_dcnn.diffusion.protocols import Acquisition, sort_protocols
from dmri_dcnn.diffusion.scalars import Array
from dmri_dcnn.diffusion.sequences import FEWEST_NODES, BundleSequences, fill_missing
from dmri_dcnn.errors import InputError
from dmri_dcnn.io.provenance import Record, key_of
from dmri_dcnn.io.samples import read_samples
from dmri_dcnn.io.streamlines import read_centres
from dmri_dcnn.io.study import Study
from dmri_dcnn.pipelines import trace_bundles
from dmri_dcnn.pipelines.cohort import Cohort, listing
from dmri_dcnn.pipelines.flags import RULES, protocols_message, scan_flags
from dmri_dcnn.pipelines.sample_scan import SAMPLES, sample_scan
from dmri_dcnn.pipelines.scan_columns import motion_of
from dmri_dcnn.pipelines.settings import SequenceSettings
from dmri_dcnn.pipelines.stage import Job, Outcome, run_stage
from dmri_dcnn.pipelines.store import cohort_key, store_sequences

_FITTED = {"tensor": ("tensors", "tensor.nii.gz"), "odf": ("odfs", "odf.nii.gz")}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Assembly:
    """The step that needs the whole cohort: the common frame, and the nodes of each bundle."""

    study: Study
    cohort: Cohort
    data: str
    settings: SequenceSettings
    fitted: Outcome
    traced: Outcome
    motion: dict[str, dict[str, float]]
    jobs: int | None
    force: bool

    def _traces(self, scan: str) -> Path:
        return self.study.scan_folder(trace_bundles.STAGE, scan) / trace_bundles.TRACES

    def _samples(self, scan: str) -> Path:
        return self.study.scan_folder(f"samples/{self.data}", scan)

    def _sample_all(self, poses: dict[str, Pose], nodes: dict[str, int]) -> dict[str, Record]:
        stage, file = _FITTED[self.data]
        work = {}
        for scan, pose in poses.items():
            image, traces = self.study.scan_folder(stage, scan) / file, self._traces(scan)
            options = {
                "nodes": nodes,
                "rotation": pose.rotation.tolist(),
                "reversed": sorted(pose.reversed),
                "rules": RULES,
            }
            sample = partial(sample_scan, self.data, image, traces, nodes, pose)
            work[scan] = Job(
                self._samples(scan), options, {"image": image, "traces": traces}, sample
            )
        sampled = run_stage("Sampling bundles", work, self.jobs, force=self.force)
        for scan, message in sampled.failures.items():
            raise InputError(f"{scan}: {message} Or delete it, to have it fitted again.")
        return sampled.records

    def _absences(self, name: str, present: set[str]) -> dict[str, str]:
        reasons, failures = {}, self.fitted.failures | self.traced.failures
        for scan in self.cohort.scans:
            trace = self.traced.records.get(scan.id, {})
            if scan.id not in present:
                reasons[scan.id] = (
                    failures.get(scan.id)
                    or (scan.failed_bundles | trace["failed"]).get(name)
                    or (
                        "it lies outside the image or mask"
                        if name in trace["streamlines"]
                        else None
                    )
                    or "no such bundle in the input"
                )
        return reasons

    def _bundles(
        self, sampled: dict[str, Record], lines: dict[str, Array], nodes: dict[str, int]
    ) -> Iterator[BundleSequences]:
        for name in self.cohort.bundles:
            scans = [scan for scan, record in sampled.items() if name in record["bundles"]]
            absences = self._absences(name, {*scans})
            if not scans:
                yield BundleSequences(
                    name, self.data, [], np.arange(0), np.empty(0), left_out=absences
                )
                continue
            samples = [read_samples(self._samples(scan) / SAMPLES, name) for scan in scans]
            stacked = {key: np.array([own[key] for own in samples]) for key in samples[0]}
            bundle = BundleSequences(
                name,
                self.data,
                scans,
                np.arange(nodes[name]),
                stacked["points"],
                stacked.get("fa"),
                interpolation(STATIONS, nodes[name]) @ lines[name],
                left_out=absences,
            )
            yield fill_missing(bundle, "lie outside the image or mask, or on unusable voxels")

    def _quality(self, scan: str, pose: Pose, sampled: Record) -> Record:
        fitted, traced = self.fitted.records[scan], self.traced.records[scan]
        return {
            "snr": fitted.get("snr"),
            "volumes": fitted.get("volumes_used"),
            "shells": fitted.get("shells_used"),
            "voxel_mm": traced["voxel_mm"],
            "size": pose.size,
            "rotation": pose.rotation.tolist(),
            "reversed": sorted(pose.reversed),
            "misfit_mm": pose.misfit,
            "negative_share": sampled["negative_share"],
            "angles": sampled["angles"],
            "streamlines": traced["streamlines"],
            "distinct_curves": traced["distinct_curves"],
            "motion": self.motion[scan],
        }

    def __call__(self, out: Path) -> Record:
        poses, lines = align(
            {scan: read_centres(self._traces(scan)) for scan in self.traced.records}
        )
        voxel_mm = np.median([record["voxel_mm"] for record in self.traced.records.values()])
        nodes = {
            name: self.settings.nodes
            or int(np.clip(np.rint(length_of(line) / voxel_mm) + 1, 2 * FEWEST_NODES, STATIONS))
            for name, line in lines.items()
        }
        sampled = self._sample_all(poses, nodes)
        _report_shapes(poses, self.traced.records)
        if self.data == "odf":
            shares = [record["negative_share"] or 0 for record in sampled.values()]
            log.info(
                "%.2f%% of the sampled ODF values were negative, and set to 0.",
                100 * np.mean(shares),
            )
        quality = {scan: self._quality(scan, pose, sampled[scan]) for scan, pose in poses.items()}
        flags = scan_flags(quality, _name_protocols(quality))
        summary = store_sequences(out, self.cohort, self._bundles(sampled, lines, nodes), flags)
        fits = self.fitted.records.values()
        return summary | {
            "quality": quality,
            "ends": {name: end_names(line) for name, line in lines.items()},
            "fit": next((own["options"] for own in fits if own.get("shells_used")), None),
        }


def _name_protocols(quality: dict[str, Record]) -> str:
    """Note each scan's protocol in its record, and return the commonest."""
    protocols = sort_protocols(
        {
            scan: Acquisition(own["shells"] or (), own["volumes"], own["voxel_mm"])
            for scan, own in quality.items()
        }
    )
    for name, scans in protocols.items():
        for scan in scans:
            quality[scan]["protocol"] = name
    if len(protocols) > 1:
        log.warning("%s", protocols_message(protocols))
    return next(iter(protocols))


def _report_shapes(poses: dict[str, Pose], traced: dict[str, Record]) -> None:
    for name in sorted({name for pose in poses.values() for name in pose.misfit}):
        if scans := [scan for scan, pose in poses.items() if name in pose.reversed]:
            log.info("%s ran the other way, and was turned, in %s.", name, listing(scans))
        if scans := [
            scan for scan, record in traced.items() if record["distinct_curves"].get(name) == 1
        ]:
            log.warning("%s is a single curve in %s; it is used as it is.", name, listing(scans))


def sample_study(
    study: Study,
    cohort: Cohort,
    data: str,
    settings: SequenceSettings,
    fitted: Outcome,
    jobs: int | None,
    *,
    force: bool = False,
) -> Record:
    """Sequences of the scans that were fitted, from their streamlines."""
    scans = [scan for scan in cohort.scans if scan.id in fitted.records]
    traced = trace_bundles.trace_study(study, scans, jobs, force=force)
    if not any(record["streamlines"] for record in traced.records.values()):
        reasons = [why for record in traced.records.values() for why in record["failed"].values()]
        raise InputError(f"No scan has a usable bundle{f': {reasons[0]}' if reasons else ''}.")
    keys = [(fitted.records[scan]["key"], record["key"]) for scan, record in traced.records.items()]
    motion = motion_of(scans)
    options = asdict(settings) | {"cohort": cohort_key(cohort), "stages": key_of(keys, motion)}
    work = _Assembly(study, cohort, data, settings, fitted, traced, motion, jobs, force)
    return Job(study.sequences_folder(data), options, {}, work).result(force=force)

"""Bring a study's sequences up to date: one point per scan, bundle and node."""

import logging
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from dmri_dcnn.diffusion.alignment import Pose, align, end_names
from dmri_dcnn.diffusion.bundles import STATIONS, interpolation, length_of
from dmri_dcnn.diffusion.protocols import Acquisition, sort_protocols
from dmri_dcnn.diffusion.scalars import Array
from dmri_dcnn.diffusion.sequences import FEWEST_NODES, BundleSequences, fill_missing
from dmri_dcnn.errors import InputError
from dmri_dcnn.io.formats.arrays import write_arrays
from dmri_dcnn.io.store.footprints import read_centres
from dmri_dcnn.io.store.provenance import Record, key_of
from dmri_dcnn.io.store.study import Study
from dmri_dcnn.listing import listing, log_failures
from dmri_dcnn.pipelines.execution.job import Job, Outcome
from dmri_dcnn.pipelines.sequences.sample import Sampler
from dmri_dcnn.pipelines.sequences.store import cohort_key, store_sequences
from dmri_dcnn.pipelines.sequences.trace import footprints_file, trace_study
from dmri_dcnn.pipelines.study.cohort import Cohort
from dmri_dcnn.pipelines.study.flags import protocols_message, scan_flags
from dmri_dcnn.pipelines.study.scan_columns import motion_of
from dmri_dcnn.settings import SequenceSettings

FRAME = "frame.safetensors"
"""Beside the sequences: each bundle's mean line, by its name."""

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
        self, sampler: Sampler, sampled: dict[str, Record], lines: dict[str, Array]
    ) -> Iterator[BundleSequences]:
        for name in self.cohort.bundles:
            bundle = sampler.read(name, sampled)
            bundle = replace(bundle, left_out=self._absences(name, {*bundle.scans}))
            if bundle.scans:
                places = interpolation(STATIONS, len(bundle.nodes)) @ lines[name]
                cause = "lie outside the image or mask, or on unusable voxels"
                bundle = fill_missing(replace(bundle, coordinates=places), cause)
            yield bundle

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
            {scan: read_centres(footprints_file(self.study, scan)) for scan in self.traced.records}
        )
        voxel_mm = np.median([record["voxel_mm"] for record in self.traced.records.values()])
        nodes = {
            name: self.settings.nodes
            or int(np.clip(np.rint(length_of(line) / voxel_mm) + 1, 2 * FEWEST_NODES, STATIONS))
            for name, line in lines.items()
        }
        sampler = Sampler(self.study, self.data, f"samples/{self.data}", nodes)
        sampled = sampler.run(poses, self.jobs, force=self.force)
        _report_shapes(poses, self.traced.records)
        if self.data == "odf":
            shares = [record["negative_share"] or 0 for record in sampled.values()]
            log.info(
                "%.2f%% of the sampled ODF values were negative, and set to 0.",
                100 * np.mean(shares),
            )
        quality = {scan: self._quality(scan, pose, sampled[scan]) for scan, pose in poses.items()}
        flags = scan_flags(quality, _name_protocols(quality))
        summary = store_sequences(out, self.cohort, self._bundles(sampler, sampled, lines), flags)
        write_arrays(out / FRAME, lines)
        fits = self.fitted.records.values()
        return summary | {
            "quality": quality,
            "failures": self.fitted.failures | self.traced.failures,
            "nodes": nodes,
            "odf_order": next(iter(fits)).get("order"),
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


def update_sequences(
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
    traced = trace_study(study, scans, jobs, force=force)
    log_failures(traced.failures)
    if not any(record["streamlines"] for record in traced.records.values()):
        reasons = [why for record in traced.records.values() for why in record["failed"].values()]
        raise InputError(f"No scan has a usable bundle{f': {reasons[0]}' if reasons else ''}.")
    keys = [(fitted.records[scan]["key"], record["key"]) for scan, record in traced.records.items()]
    motion = motion_of(scans)
    stages = key_of(keys, motion, fitted.failures, traced.failures)
    options = asdict(settings) | {"cohort": cohort_key(cohort), "stages": stages}
    work = _Assembly(study, cohort, data, settings, fitted, traced, motion, jobs, force)
    return Job(study.sequences_folder(data), options, {}, work).result(force=force)

"""Bring a study's fitted scans into one frame, and assemble each bundle's sequences."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from dmri_dcnn.diffusion.alignment import align, end_names
from dmri_dcnn.diffusion.bundles import STATIONS, interpolation, length_of
from dmri_dcnn.diffusion.protocols import Acquisition, sort_protocols
from dmri_dcnn.diffusion.sequences import BundleSequences
from dmri_dcnn.errors import InputError, Outcome
from dmri_dcnn.inference.missing_nodes import FEWEST_NODES, fill_missing
from dmri_dcnn.io.formats.arrays import write_arrays
from dmri_dcnn.io.store.footprints import read_centres
from dmri_dcnn.io.store.sequences import (
    FRAME,
    SEQUENCES,
    ScanQuality,
    SequencesRecord,
    write_sequences,
)
from dmri_dcnn.io.store.sidecars import content_of, key_of
from dmri_dcnn.io.store.study import file_name
from dmri_dcnn.listing import listing, log_failures
from dmri_dcnn.measures import TENSOR
from dmri_dcnn.pipelines.execution.job import RECORD, Job
from dmri_dcnn.pipelines.sequences.fit import FitRecord
from dmri_dcnn.pipelines.sequences.sample import Sampler
from dmri_dcnn.pipelines.sequences.screen import screen_sequences
from dmri_dcnn.pipelines.sequences.trace import TraceRecord, footprints_file, trace_study
from dmri_dcnn.pipelines.study.cohort import gap_cause
from dmri_dcnn.pipelines.study.flags import protocols_message, scan_flags
from dmri_dcnn.pipelines.study.scan_columns import motion_of
from dmri_dcnn.pipelines.study.workspace import Workspace
from dmri_dcnn.settings import SequenceSettings

_UNUSABLE = "lie outside the image or mask, or on unusable voxels"

log = logging.getLogger(__name__)


@dataclass
class _Assembly:
    """The steps that need the whole cohort. `sample` comes first, and shards can share it."""

    study: Workspace
    data: str
    measures: tuple[str, ...]
    fitted: dict[str, FitRecord]
    traced: dict[str, TraceRecord]
    failures: dict[str, str]
    motion: dict[str, dict[str, float]]

    def sample(self, nodes: int | None, force: bool) -> None:
        centres = {scan: read_centres(footprints_file(self.study, scan)) for scan in self.traced}
        self.poses, self.lines = align(centres)
        voxel_mm = np.median([record["voxel_mm"] for record in self.traced.values()])
        counts = {
            name: nodes
            or int(np.clip(np.rint(length_of(line) / voxel_mm) + 1, 2 * FEWEST_NODES, STATIONS))
            for name, line in self.lines.items()
        }
        self.sampler = Sampler(self.study, self.data, self.measures, f"samples/{self.data}", counts)
        self.sampled = self.sampler.run(self.poses, force)

    def _bundles(self) -> Iterator[BundleSequences]:
        cohort, outside = self.study.cohort, "it lies outside the image or mask"
        maps = [name for name in self.measures if name in cohort.offer.scalars]
        outside += f", or has no value of {' or '.join(maps)}" if maps else ""
        for name in cohort.bundles:
            bundle, traced = self.sampler.read(name), self.traced.items()
            why = {scan: outside for scan, record in traced if name in record["streamlines"]}
            why |= {
                s.id: f"it has no map of {m}" for m in maps for s in cohort.scans if m not in s.maps
            }
            why |= {scan: r["failed"][name] for scan, r in traced if name in r["failed"]}
            bundle = replace(
                bundle, left_out=cohort.absent(name, bundle.scans, why | self.failures)
            )
            if bundle.scans:
                places = interpolation(STATIONS, len(bundle.nodes)) @ self.lines[name]
                cause = gap_cause(_UNUSABLE, self.measures)
                bundle = fill_missing(replace(bundle, coordinates=places), cause)
            yield bundle

    def _quality(self, scan: str, protocol: str) -> ScanQuality:
        fitted, traced, pose = self.fitted[scan], self.traced[scan], self.poses[scan]
        sampled = self.sampled.get(scan)
        return {
            "snr": fitted["snr"],
            "volumes": fitted["volumes_used"],
            "shells": fitted["shells_used"],
            "voxel_mm": traced["voxel_mm"],
            "protocol": protocol,
            "size": pose.size,
            "rotation": pose.rotation.tolist(),
            "reversed": sorted(pose.reversed),
            "misfit_mm": pose.misfit,
            "negative_share": sampled["negative_share"] if sampled else None,
            "angles": sampled["angles"] if sampled else {},
            "streamlines": traced["streamlines"],
            "distinct_curves": traced["distinct_curves"],
            "motion": self.motion[scan],
        }

    def write(self, out: Path) -> SequencesRecord:
        fits = {scan: self.fitted[scan] for scan in self.poses}
        protocols = sort_protocols(
            {
                scan: Acquisition(
                    fit["shells_used"], fit["volumes_used"], self.traced[scan]["voxel_mm"]
                )
                for scan, fit in fits.items()
            }
        )
        if len(protocols) > 1:
            log.warning("%s", protocols_message(protocols))
        protocol_of = {scan: name for name, scans in protocols.items() for scan in scans}
        quality = {scan: self._quality(scan, protocol_of[scan]) for scan in self.poses}
        _describe(quality, list(self.lines))
        flags, keep = (
            scan_flags(quality, next(iter(protocols))),
            partial(write_sequences, out / SEQUENCES),
        )
        summary = screen_sequences(self.study.cohort, self._bundles(), keep, flags, self.failures)
        write_arrays(out / FRAME, self.lines)
        return summary | {
            "quality": quality,
            "failures": self.failures,
            "nodes": self.sampler.nodes,
            "odf_order": next(iter(fits.values())).get("order"),
            "ends": {name: list(end_names(line)) for name, line in self.lines.items()},
            "fit": next((fit["options"] for fit in fits.values() if fit["shells_used"]), None),
        }


def _describe(quality: dict[str, ScanQuality], bundles: list[str]) -> None:
    for name in sorted(bundles):
        if scans := [scan for scan, known in quality.items() if name in known["reversed"]]:
            log.info("%s ran the other way, and was turned, in %s.", name, listing(scans))
        if scans := [s for s, known in quality.items() if known["distinct_curves"].get(name) == 1]:
            log.warning("%s is a single curve in %s; it is used as it is.", name, listing(scans))
    if shares := [q["negative_share"] for q in quality.values() if q["negative_share"] is not None]:
        percent = 100 * np.mean(shares)
        log.info("%.2f%% of the sampled ODF values were negative, and set to 0.", percent)


def sequences_folder(study: Workspace, data: str, measures: Sequence[str]) -> Path:
    """Return where sequences are stored. Those of the default measures have a plain name."""
    default = data == "odf" or tuple(measures) == study.cohort.offer.choose()
    return (
        study.folder
        / "sequences"
        / (data if default else file_name(f"of_{'+'.join(measures)}", 100))
    )


def assemble(
    study: Workspace,
    data: str,
    measures: tuple[str, ...],
    settings: SequenceSettings,
    fitted: Outcome[FitRecord],
    force: bool,
) -> SequencesRecord:
    """Bring up to date the sequences of the scans that were fitted."""
    scans = [scan for scan in study.cohort.scans if scan.id in fitted.results]
    traced = trace_study(study, scans, force)
    log_failures(traced.failures)
    if not any(record["streamlines"] for record in traced.results.values()):
        reasons = [why for record in traced.results.values() for why in record["failed"].values()]
        raise InputError(f"No scan has a usable bundle{f': {reasons[0]}' if reasons else ''}.")
    read = [(content_of(fitted.results[s]), content_of(r)) for s, r in traced.results.items()]
    motion, failures = motion_of(scans), fitted.failures | traced.failures
    stages = key_of(read, motion, fitted.failures, traced.failures)
    options = asdict(settings) | {"cohort": study.cohort.key, "stages": stages}
    options |= {"measures": measures} if {*measures} - {TENSOR} else {}
    if mapped := [name for name in measures if name in study.cohort.offer.scalars]:
        options["maps"] = mapped
    assembly = _Assembly(study, data, measures, fitted.results, traced.results, failures, motion)
    maps = {f"{s.id} {name}": s.map(name) for s in scans for name in measures if name in s.maps}
    job = Job(
        "sequences", sequences_folder(study, data, measures) / RECORD, options, maps, assembly.write
    )
    if not force and (record := job.finished()):
        return record
    assembly.sample(settings.nodes, force)
    return job.result(force)

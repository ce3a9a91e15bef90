"""Sample each scan's fitted image, and its maps, at the nodes of its bundles."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from dmri_dcnn.diffusion.alignment import Pose
from dmri_dcnn.diffusion.directions import CORRECTIONS, tangent_angles
from dmri_dcnn.diffusion.sampling import node_weights
from dmri_dcnn.diffusion.scalars import Array
from dmri_dcnn.diffusion.sequences import BundleSequences
from dmri_dcnn.inference.selection import select_measures
from dmri_dcnn.io.datasets.scans import Scan
from dmri_dcnn.io.formats.images import grid_of, open_image, read_mask, read_voxels
from dmri_dcnn.io.formats.maps import read_map
from dmri_dcnn.io.store.footprints import read_footprints
from dmri_dcnn.io.store.samples import read_samples, write_samples
from dmri_dcnn.io.store.sidecars import Sidecar
from dmri_dcnn.io.store.study import file_name
from dmri_dcnn.kinds import KINDS
from dmri_dcnn.measures import is_never_zero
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


Reader = Callable[[NDArray[np.intp]], Array]
"""Gives an image's values (voxels, ...) at flat voxel numbers. They are 0 where it is unusable."""


def _fitted(image: Path, voxels: NDArray[np.intp]) -> Array:
    return read_voxels(image, voxels).T


def _mapped(scan: Scan, measure: str, voxels: NDArray[np.intp]) -> Array:
    """Return a map's values beside a column of ones, since 0 may be a value of a measure."""
    reference, mask = scan.reference
    grid = grid_of(open_image(reference))
    values = read_map(scan.map(measure), grid, voxels, no_zeros=is_never_zero(measure))
    usable = np.isfinite(values) & np.isin(voxels, read_mask(mask, grid), kind="table")
    return np.column_stack([np.where(usable, values, 0), usable])


def _sample(
    data: str, image: Path, read: Reader, traces: Path, nodes: dict[str, int], pose: Pose, out: Path
) -> SampleRecord:
    footprints = {name: part for name, part in read_footprints(traces).items() if name in nodes}
    voxels = [footprint.voxels for footprint in footprints.values()]
    stored = read(np.concatenate(voxels))
    by_bundle = np.split(stored, np.cumsum(list(map(len, voxels)))[:-1])
    samples, negative, angles, affine = {}, [], [], open_image(image).affine
    for (name, footprint), values in zip(footprints.items(), by_bundle, strict=True):
        reverse = name in pose.reversed
        weights, values = node_weights(footprint, nodes[name], values, reverse=reverse)
        if len(values):
            sample = samples[name] = KINDS[data].sample(weights, values, pose.rotation)
            negative += [share for share in sample.pop("negative", ()) if np.isfinite(share)]
            centre = footprint.centre[:: -1 if reverse else 1]
            if "moments" in sample:
                turns = tangent_angles(sample.pop("moments"), pose.rotation, centre, affine)
                angles += [turns] if turns else []
    write_samples(out / SAMPLES, samples)
    return {
        "bundles": list(samples),
        "negative_share": float(np.mean(negative)) if negative else None,
        "angles": {key: float(np.mean([a[key] for a in angles])) for key in CORRECTIONS if angles},
    }


@dataclass
class Sampler:
    """Samples the bundles that ``nodes`` gives a count for, into the study's folder ``stage``.

    Each map among the ``measures`` gets a folder beside that. `run` comes before `read`.
    """

    study: "Workspace"
    data: str
    measures: tuple[str, ...]
    stage: str
    nodes: dict[str, int]

    def _folder(self, scan: str, measure: str) -> Path:
        return self.study.scan_folder(self.stage + (measure and f"-{file_name(measure)}"), scan)

    def _job(self, scan: Scan, measure: str, pose: Pose) -> Job[SampleRecord]:
        data, image = self.data, fitted_image(self.study, self.data, scan.id)
        read, traces = partial(_fitted, image), footprints_file(self.study, scan.id)
        inputs = {"traces": traces}
        if measure:
            data, image, mask = "scalar", scan.map(measure), scan.reference[1]
            read = partial(_mapped, scan, measure)
            inputs |= {"mask": mask} if mask else {}
        options = {
            "nodes": self.nodes,
            "rotation": pose.rotation,
            "reversed": sorted(pose.reversed),
        }
        work = partial(_sample, data, image, read, traces, self.nodes, pose)
        sidecar = self._folder(scan.id, measure) / RECORD
        return Job("samples", sidecar, options, {"image": image} | inputs, work)

    def run(self, poses: dict[str, Pose], force: bool = False) -> dict[str, SampleRecord]:
        """Sample each scan in its pose. Returns the records of any fitted images."""
        cohort, run = self.study.cohort, self.study.executor.run
        scans = [scan for scan in cohort.scans if scan.id in poses]
        # The fitted image goes by an empty name. One stage for all lets shards share them out.
        images = [""] * cohort.offer.tensor + [
            n for n in self.measures if n in cohort.offer.scalars
        ]
        wanted = [(scan, name) for name in images for scan in scans if name in ("", *scan.maps)]
        jobs = {f"{s.id} {name}".strip(): self._job(s, name, poses[s.id]) for s, name in wanted}
        records = run("Sampling bundles", jobs, force).required().values()
        self._records: dict[str, dict[str, SampleRecord]] = {name: {} for name in images}
        for (scan, name), record in zip(wanted, records, strict=True):
            self._records[name][scan.id] = record
        return self._records.get("", {})

    def read(self, bundle: str) -> BundleSequences:
        """Return the sequences of the scans that have every measure, with NaN at missing nodes."""
        held = [
            {s for s, r in part.items() if bundle in r["bundles"]}
            for part in self._records.values()
        ]
        if not (scans := sorted(set.intersection(*held))):
            return BundleSequences(bundle, self.data, [], np.arange(0), np.empty(0))
        stacked: dict[str, Array] = {}
        nodes = np.arange(self.nodes[bundle])
        for name in self._records:
            samples = [read_samples(self._folder(scan, name) / SAMPLES, bundle) for scan in scans]
            stacked |= {
                name or key: np.array([part[key] for part in samples]) for key in samples[0]
            }
        kind, points = self.data, stacked.pop("points") if "" in self._records else None
        if points is None:
            kind, points = "scalar", np.empty((len(scans), len(nodes), 0))
        return select_measures(
            BundleSequences(bundle, kind, scans, nodes, points, stacked), self.measures
        )

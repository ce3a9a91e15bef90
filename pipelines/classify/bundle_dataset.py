"""A study's sequences, as the bundle classifiers and their baseline read them."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from torch import Tensor

from dmri_dcnn.diffusion.scalars import Array, anisotropy
from dmri_dcnn.diffusion.sequences import BundleSequences
from dmri_dcnn.inference.embedding import Embedding
from dmri_dcnn.io.formats.arrays import open_arrays
from dmri_dcnn.io.store.models import Arrays
from dmri_dcnn.io.store.provenance import Record
from dmri_dcnn.io.store.sequences import read_bundle, read_membership
from dmri_dcnn.pipelines.sequences.assemble import FRAME
from dmri_dcnn.pipelines.sequences.prepare import Prepared
from dmri_dcnn.pipelines.study.cohort import Cohort
from dmri_dcnn.settings import TrainSettings
from dmri_dcnn.stats.design import Indices
from dmri_dcnn.training.examples import Examples

LINE = "line."
"""With a bundle's name, its mean line among a model's arrays."""

_FLAT_NODES, _CURVED_NODES = 30_000, 2000
"""How many pass through a network at once."""


@dataclass(frozen=True)
class BundleSource:
    prepared: Prepared
    names: Sequence[str]

    @property
    def cohort(self) -> Cohort:
        return self.prepared.cohort

    @property
    def failures(self) -> dict[str, str]:
        return self.prepared.failures

    @property
    def key(self) -> object:
        return self.prepared.record["key"], {name: self._scans(name) for name in self.names}

    @property
    def preparation(self) -> Record:
        return {}

    @property
    def frame(self) -> tuple[Record | None, Arrays]:
        """What it takes to sample a new scan as these were. Profile tables have nothing."""
        record = self.prepared.record
        if "nodes" not in record:
            return None, {}
        shells = sorted({tuple(own["shells"] or ()) for own in record["quality"].values()})
        with open_arrays(self.prepared.sequences.with_name(FRAME)) as stored:
            lines = {LINE + name: stored.get_tensor(name) for name in record["nodes"]}
        return {"nodes": record["nodes"], "shells": shells, "odf_order": record["odf_order"]}, lines

    def _scans(self, name: str) -> list[str]:
        return [scan.id for scan in self.cohort.scans if name not in scan.failed_bundles]

    @property
    def scans(self) -> set[str]:
        """Those with any of the bundles."""
        stored = read_membership(self.prepared.sequences)
        return set().union(*({*stored[name].scans} & {*self._scans(name)} for name in self.names))

    def __iter__(self) -> Iterator[BundleSequences]:
        for name in self.names:
            bundle = read_bundle(self.prepared.sequences, name)
            if len(rows := np.flatnonzero(pd.Index(bundle.scans).isin(self._scans(name)))):
                yield bundle.select(rows)

    def for_training(self, training: Collection[str], _held_out: Collection[str]) -> "BundleInputs":
        return BundleInputs(self, Embedding.learn(self, training))

    def scalar_profiles(self, scans: Sequence[str]) -> Array:
        """FA and MD at every node, one row per scan, with NaN for missing bundles."""
        tables = []
        for bundle in self:
            if bundle.kind == "scalar":
                values = bundle.points[..., 0]
            else:
                fa = anisotropy(bundle.points) if bundle.fa is None else bundle.fa
                values = np.hstack([fa, np.trace(bundle.points, axis1=-2, axis2=-1) / 3])
            tables.append(pd.DataFrame(values, bundle.scans).reindex(scans))
        return np.hstack(tables)


@dataclass(frozen=True)
class BundleInputs:
    source: BundleSource
    embedding: Embedding

    @property
    def preprocessing(self) -> tuple[Record, Arrays]:
        frame, lines = self.source.frame
        counts = self.source.prepared.record.get("table_nodes")
        description = self.embedding.description | {"frame": frame, "table_nodes": counts}
        return description, self.embedding.arrays | lines

    def examples(self, scans: Sequence[str], labels: Indices, settings: TrainSettings) -> Examples:
        return as_examples(self.embedding.examples(self.source, scans), labels, settings)


def as_examples(inputs: Tensor, labels: Indices, settings: TrainSettings) -> Examples:
    at_once = (_CURVED_NODES if settings.curved else _FLAT_NODES) // inputs.shape[1:3].numel()
    return Examples.in_memory(inputs, labels, max(1, at_once))

"""Give a study's sequences to the bundle classifiers and their baseline."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from torch import Tensor

from dmri_dcnn.diffusion.scalars import Array
from dmri_dcnn.inference.embedding import Embedding
from dmri_dcnn.io.formats.arrays import open_arrays
from dmri_dcnn.io.store.groups import Arrays
from dmri_dcnn.io.store.sequences import FRAME
from dmri_dcnn.io.store.sidecars import key_of
from dmri_dcnn.kinds import KINDS
from dmri_dcnn.measures import OF_TENSOR, TENSOR, measure_name
from dmri_dcnn.pipelines.classify.dataset import Dataset, Preprocessing
from dmri_dcnn.pipelines.sequences.current import Sequences, current_sequences
from dmri_dcnn.pipelines.study.workspace import Workspace
from dmri_dcnn.settings import TrainSettings
from dmri_dcnn.stats.design import Indices
from dmri_dcnn.training.examples import Examples

LINE = "line."
"""This prefix and a bundle's name give the key of its mean line among a model's arrays."""

_FLAT_NODES, _CURVED_NODES = 30_000, 2000
"""This many nodes pass through a network at once."""


@dataclass(frozen=True)
class BundleDataset(Dataset):
    """Holds a study's sequences, and the mean ``lines`` that let a new scan be sampled alike."""

    sequences: Sequences
    lines: Arrays

    def learn(self, training: Collection[str], held_out: Collection[str]) -> Preprocessing:
        embedding, record, frame = (
            Embedding.learn(self.sequences, training),
            self.sequences.record,
            None,
        )
        if self.lines:
            shells = sorted({tuple(scan["shells"] or ()) for scan in record["quality"].values()})
            frame = {"nodes": record["nodes"], "shells": shells, "odf_order": record["odf_order"]}
        sampling = {"frame": frame, "table_nodes": record.get("table_nodes")}
        return embedding.description | sampling, embedding.arrays | self.lines

    def examples(
        self, learned: Preprocessing, scans: Sequence[str], labels: Indices, settings: TrainSettings
    ) -> Examples:
        return as_examples(Embedding(*learned).examples(self.sequences, scans), labels, settings)


def _as_one_kind(measures: Sequence[str]) -> list[str]:
    """Return the measures for one network. Beside others, a tensor is read as its scalars."""
    names = list(map(measure_name, measures))
    if TENSOR in names and {*names} - {TENSOR, *OF_TENSOR}:
        return [*OF_TENSOR, *(name for name in names if name != TENSOR)]
    return names


def open_bundles(study: Workspace, settings: TrainSettings) -> BundleDataset:
    """Bring the earlier stages up to date, and return the chosen bundles."""
    lines = {}
    with study.working_on(settings.data):
        sequences = current_sequences(
            study, settings.data, _as_one_kind(settings.measures), from_scratch=True
        ).only(settings.bundles)
        if sequences.record["quality"]:
            with open_arrays(
                Path(sequences.inputs["sequences"]["path"]).with_name(FRAME)
            ) as stored:
                lines = {LINE + name: stored.get_tensor(name) for name in sequences.record["nodes"]}
    scans = {name: sequences.scans(name) for name in sequences.members}
    known = sequences.cohort, set().union(*scans.values()), sequences.failures
    key = key_of(sequences.content, scans)
    return BundleDataset(*known, key, sequences.inputs, {}, sequences, lines)


def scalar_profiles(sequences: Sequences, scans: Sequence[str]) -> Array:
    """Return the scalar measures and a tensor's MD, a row per scan, NaN for missing bundles."""
    tables = []
    for bundle in sequences:
        md = KINDS[bundle.kind].columns(bundle.points).get("md")
        values = np.hstack(
            [profile for profile in (*bundle.measures.values(), md) if profile is not None]
        )
        tables.append(pd.DataFrame(values, bundle.scans).reindex(scans))
    return np.hstack(tables)


def as_examples(inputs: Tensor, labels: Indices, settings: TrainSettings) -> Examples:
    at_once = (_CURVED_NODES if settings.curved else _FLAT_NODES) // inputs.shape[1:3].numel()
    return Examples.in_memory(inputs, labels, max(1, at_once))

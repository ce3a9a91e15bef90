"""A study's resampled scans, as the scan classifiers read them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch

from dmri_dcnn.io.store.models import Arrays
from dmri_dcnn.io.store.provenance import Record
from dmri_dcnn.pipelines.raw_scans.signals import SignalReader, Signals
from dmri_dcnn.pipelines.study.cohort import Cohort
from dmri_dcnn.settings import TrainSettings
from dmri_dcnn.stats.design import Indices
from dmri_dcnn.training.examples import Examples

_SCANS_AT_ONCE = 8
"""They are normalised together. The networks bound their own memory."""
_CACHED_BYTES = 2**28


@dataclass(frozen=True)
class ScanInputs:
    reader: SignalReader

    @property
    def preprocessing(self) -> tuple[Record, Arrays]:
        return self.reader.preprocessing

    def examples(self, scans: Sequence[str], labels: Indices, _settings: TrainSettings) -> Examples:
        """They are read from disk whenever they are needed, but for a small cache."""
        first = self.reader.load(scans[0])
        read = lru_cache(_CACHED_BYTES // first.nbytes)(self.reader.load)

        def load(rows: Indices) -> torch.Tensor:
            return torch.from_numpy(np.stack([read(scans[row]) for row in rows]))

        return Examples(load, np.arange(len(scans)), labels, _SCANS_AT_ONCE)


@dataclass(frozen=True)
class ScanSource:
    signals: Signals

    @property
    def cohort(self) -> Cohort:
        return self.signals.cohort

    @property
    def failures(self) -> dict[str, str]:
        return self.signals.failures

    @property
    def key(self) -> object:
        return self.signals.key

    @property
    def preparation(self) -> Record:
        recipe, references = self.signals.resampled.recipe, self.signals.references
        harmonized = {"harmonized": references.site_column} if references else {}
        return {"shell": round(recipe.shell or 0), "order": recipe.order} | harmonized

    @property
    def scans(self) -> set[str]:
        return {*self.signals.scans}

    def for_training(self, _training: Collection[str], held_out: Collection[str]) -> ScanInputs:
        return ScanInputs(self.signals.for_training(held_out))

"""Define what a classifier reads from a study: its bundles, or its resampled scans."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from dmri_dcnn.inference.embedding import Embedding
from dmri_dcnn.io.store.groups import Arrays
from dmri_dcnn.io.store.sidecars import Fingerprint, Json
from dmri_dcnn.models.classifier import Classifier
from dmri_dcnn.models.scan_classifier import ScanClassifier
from dmri_dcnn.pipelines.study.cohort import Cohort
from dmri_dcnn.settings import TrainSettings
from dmri_dcnn.stats.design import Indices
from dmri_dcnn.training.classify import seeded
from dmri_dcnn.training.examples import Examples

Preprocessing = tuple[Json, Arrays]
"""Holds all that it takes to make an example of any scan. It is stored with the model."""


@dataclass(frozen=True)
class Dataset(ABC):
    """Holds a study's data for one kind of classifier. Reading data that have changed raises.

    Attributes
    ----------
    scans, failures
        The scans that have data, and the messages of those that failed in an earlier stage.
    key
        Changes whenever the data do.
    inputs
        The files to name in a result's sidecar, as they were when first read.
    preparation
        The choices of earlier stages that set an evaluation apart from others.
    """

    cohort: Cohort
    scans: set[str]
    failures: dict[str, str]
    key: str
    inputs: dict[str, Fingerprint]
    preparation: Json

    @abstractmethod
    def learn(self, training: Collection[str], held_out: Collection[str]) -> Preprocessing:
        """Learn the preprocessing, without any of the ``held_out`` scans."""

    @abstractmethod
    def examples(
        self, learned: Preprocessing, scans: Sequence[str], labels: Indices, settings: TrainSettings
    ) -> Examples:
        """Return one example for each scan."""


def build_network(settings: TrainSettings, learned: Preprocessing, classes: int) -> Classifier:
    with seeded(settings.seed):
        if settings.reads_bundles:
            return Embedding(*learned).classifier(settings, classes)
        return ScanClassifier(settings.model, classes, learned[0]["recipe"]["order"])

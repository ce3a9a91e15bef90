"""Where each kind of classifier gets its examples and its network."""

from collections.abc import Collection, Sequence
from typing import Protocol

from dmri_dcnn.inference.embedding import Embedding
from dmri_dcnn.io.store.models import Arrays
from dmri_dcnn.io.store.provenance import Record
from dmri_dcnn.io.store.sequences import read_membership
from dmri_dcnn.io.store.study import Study
from dmri_dcnn.models.classifier import Classifier
from dmri_dcnn.models.scan_classifier import ScanClassifier
from dmri_dcnn.pipelines.classify.bundle_dataset import BundleSource
from dmri_dcnn.pipelines.sequences.prepare import prepare
from dmri_dcnn.pipelines.study.cohort import Cohort, chosen_bundles
from dmri_dcnn.settings import TrainSettings
from dmri_dcnn.stats.design import Indices
from dmri_dcnn.training.classify import seeded
from dmri_dcnn.training.examples import Examples


class Inputs(Protocol):
    """Preprocessing that has been learned without the test scans, and applies to any scan."""

    @property
    def preprocessing(self) -> tuple[Record, Arrays]: ...

    def examples(
        self, scans: Sequence[str], labels: Indices, settings: TrainSettings, /
    ) -> Examples: ...


class Source(Protocol):
    """``scans`` are those with data, and ``key`` changes whenever the data do.

    ``preparation`` holds the choices of earlier stages that set an evaluation apart from others.
    """

    @property
    def cohort(self) -> Cohort: ...

    @property
    def failures(self) -> dict[str, str]: ...

    @property
    def key(self) -> object: ...

    @property
    def preparation(self) -> Record: ...

    @property
    def scans(self) -> set[str]: ...

    def for_training(self, training: Collection[str], held_out: Collection[str], /) -> Inputs: ...


def open_source(study: Study, settings: TrainSettings, jobs: int | None) -> Source:
    """Brings the earlier stages up to date."""
    if settings.reads_bundles:
        prepared = prepare(study, settings.data, jobs, from_scratch=True)
        known = list(read_membership(prepared.sequences))
        return BundleSource(prepared, chosen_bundles(settings.bundles, known))
    # DIPY's registration is slow to import.
    from dmri_dcnn.pipelines.classify.scan_dataset import ScanSource
    from dmri_dcnn.pipelines.raw_scans.signals import open_signals

    return ScanSource(open_signals(study, jobs))


def build_network(
    settings: TrainSettings, preprocessing: tuple[Record, Arrays], classes: int
) -> Classifier:
    with seeded(settings.seed):
        if settings.reads_bundles:
            return Embedding(*preprocessing).classifier(settings, classes)
        return ScanClassifier(settings.model, classes, preprocessing[0]["recipe"]["order"])

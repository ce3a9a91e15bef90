"""Predict held-out scans with networks and with their baselines."""

import logging
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch

from dmri_dcnn.io.store.groups import Arrays, read_groups, write_groups
from dmri_dcnn.io.store.sidecars import Sidecar
from dmri_dcnn.models.bundle_classifier import BundleClassifier
from dmri_dcnn.models.classifier import Classifier
from dmri_dcnn.pipelines.classify.bundle_dataset import BundleDataset, open_bundles, scalar_profiles
from dmri_dcnn.pipelines.classify.dataset import Dataset
from dmri_dcnn.pipelines.classify.fold import CHECKPOINT, Fold
from dmri_dcnn.pipelines.classify.labels import Labels
from dmri_dcnn.pipelines.execution.executor import Executor
from dmri_dcnn.pipelines.execution.job import RECORD, Job
from dmri_dcnn.pipelines.sequences.current import current_sequences
from dmri_dcnn.pipelines.study.workspace import Workspace
from dmri_dcnn.settings import TrainSettings
from dmri_dcnn.stats import baselines
from dmri_dcnn.stats.splits import Split
from dmri_dcnn.training.classify import probabilities
from dmri_dcnn.training.devices import torch_threads
from dmri_dcnn.training.examples import Examples

LOGISTIC, MAJORITY, SITE_ONLY = "sparse-logistic", "majority", "site-only"

_PREDICTIONS = "predictions.safetensors"

log = logging.getLogger(__name__)


class FoldRecord(Sidecar):
    """Records one kept training. ``bundles`` are those that its network reads."""

    bundles: list[str]


def open_dataset(study: Workspace, settings: TrainSettings) -> Dataset:
    """Bring the earlier stages up to date, and return what the model reads."""
    if settings.reads_bundles:
        return open_bundles(study, settings)
    from dmri_dcnn.pipelines.classify.scan_dataset import open_scans  # DIPY is slow to load

    return open_scans(study)


def outputs(network: Classifier, examples: Examples) -> Arrays:
    """Return ``probabilities``; and from bundles, ``contributions`` (scans, bundles, classes)."""
    arrays = {"probabilities": probabilities(network, examples)}
    if isinstance(network, BundleClassifier):
        with torch.no_grad():
            parts = torch.cat([network.contributions(piece) for piece in examples]).cpu().numpy()
        arrays["contributions"] = parts - parts.mean(-1, keepdims=True)
    return arrays


@torch_threads(1)
def _test(fold: Fold, folder: Path, out: Path) -> FoldRecord:
    trained = fold.train(folder)
    tested = outputs(trained.network, trained.examples[fold.split.test])
    write_groups(out / _PREDICTIONS, {"test": tested})
    return {"bundles": list(trained.preprocessing[0].get("nodes", ()))}


def network_predictions(
    folds: Sequence[Fold], root: Path, executor: Executor, force: bool = False
) -> list[tuple[Arrays, list[str]]]:
    """Return each fold's `outputs` for its test set, and its bundles. They are kept in ``root``."""
    jobs = {}
    for number, fold in enumerate(folds, 1):
        work = partial(_test, fold, folder := root / fold.key)
        name = f"{fold.settings.model}, training {number}"
        jobs[name] = Job("training", folder / RECORD, {"learner": folder.name}, {}, work)
    records = executor.run("Training", jobs, force).required()
    for job in jobs.values():
        job.sidecar.with_name(CHECKPOINT).unlink(missing_ok=True)
    return [
        (read_groups(job.sidecar.with_name(_PREDICTIONS))["test"], records[name]["bundles"])
        for name, job in jobs.items()
    ]


def baseline_predictions(
    study: Workspace, dataset: Dataset, task: Labels, splits: Sequence[Split]
) -> Mapping[str, list[np.ndarray]]:
    """Return by baseline the probabilities of each split's test set."""
    guesses = {}
    if isinstance(dataset, BundleDataset):
        sequences = dataset.sequences
        if not next(iter(sequences)).measures:
            log.info("The logistic baseline needs FA and MD, and so the tensor stages.")
            sequences = current_sequences(study, "tensor", from_scratch=True).only(
                [*sequences.members]
            )
        profiles = scalar_profiles(sequences, task.scans)
        logistic = partial(baselines.sparse_logistic, profiles, task.labels, task.people)
        numbered = {str(number): split for number, split in enumerate(splits)}
        guesses[LOGISTIC] = [
            *study.executor.map("Baseline", logistic, numbered).required().values()
        ]
    if len(task.site_names) > 1:
        guesses[SITE_ONLY] = [baselines.site_only(task.labels, task.sites, s) for s in splits]
    return guesses | {MAJORITY: [baselines.majority(task.labels, split) for split in splits]}

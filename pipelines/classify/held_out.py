"""Held-out predictions of networks and of their baselines."""

import logging
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch

from dmri_dcnn.errors import InputError
from dmri_dcnn.io.store.models import Arrays, read_groups, write_groups
from dmri_dcnn.io.store.provenance import Record
from dmri_dcnn.io.store.study import Study
from dmri_dcnn.models.bundle_classifier import BundleClassifier
from dmri_dcnn.models.classifier import Classifier
from dmri_dcnn.pipelines.classify.bundle_dataset import BundleSource
from dmri_dcnn.pipelines.classify.datasets import Source
from dmri_dcnn.pipelines.classify.fold import CHECKPOINT, Learner
from dmri_dcnn.pipelines.classify.labels import Task
from dmri_dcnn.pipelines.execution.job import Job, run_stage
from dmri_dcnn.pipelines.execution.workers import run_all
from dmri_dcnn.pipelines.sequences.prepare import prepare
from dmri_dcnn.stats import baselines
from dmri_dcnn.stats.splits import Split
from dmri_dcnn.training.classify import probabilities
from dmri_dcnn.training.devices import workers_for
from dmri_dcnn.training.examples import Examples

LOGISTIC, MAJORITY, SITE_ONLY = "sparse-logistic", "majority", "site-only"

_PREDICTIONS = "predictions.safetensors"

log = logging.getLogger(__name__)


def outputs(network: Classifier, examples: Examples) -> Arrays:
    """``probabilities``; and from bundles, ``contributions`` (scans, bundles, classes)."""
    found = {"probabilities": probabilities(network, examples)}
    if isinstance(network, BundleClassifier):
        with torch.no_grad():
            parts = torch.cat([network.contributions(piece) for piece in examples]).cpu().numpy()
        found["contributions"] = parts - parts.mean(-1, keepdims=True)
    return found


def _test(learner: Learner, folder: Path, out: Path) -> Record:
    torch.set_num_threads(1)
    trained = learner.train(folder)
    found = outputs(trained.network, trained.examples[learner.split.test])
    write_groups(out / _PREDICTIONS, {"test": found})
    return {"bundles": list(trained.inputs.preprocessing[0].get("nodes", ()))}


def network_predictions(
    study: Study, learners: Sequence[Learner], jobs: int | None, *, force: bool = False
) -> list[tuple[Arrays, list[str]]]:
    """Each learner's `outputs` for its test set, and the bundles it read. They are kept."""
    work = {}
    for number, learner in enumerate(learners):
        folder = study.folder / "folds" / (key := learner.key)
        name = f"{learner.settings.model}, training {number + 1}"
        work[name] = Job(folder, {"learner": key}, {}, partial(_test, learner, folder))
    outcome = run_stage("Training", work, workers_for(learners[0].device, jobs), force=force)
    for name, message in outcome.failures.items():
        raise InputError(f"{name}: {message}")
    for job in work.values():
        (job.folder / CHECKPOINT).unlink(missing_ok=True)
    return [
        (read_groups(job.folder / _PREDICTIONS)["test"], outcome.records[name]["bundles"])
        for name, job in work.items()
    ]


def _scalar_profiles(
    study: Study, source: BundleSource, task: Task, jobs: int | None
) -> np.ndarray:
    if next(iter(source)).kind == "odf":
        log.info("The logistic baseline needs FA and MD, and so the tensor stages.")
        source = BundleSource(prepare(study, "tensor", jobs, from_scratch=True), source.names)
    return source.scalar_profiles(task.scans)


def baseline_predictions(
    study: Study, source: Source, task: Task, splits: Sequence[Split], jobs: int | None
) -> Mapping[str, list[np.ndarray]]:
    """By baseline, the probabilities of each split's test set."""
    found = {}
    if isinstance(source, BundleSource):
        profiles = _scalar_profiles(study, source, task, jobs)
        logistic = partial(baselines.sparse_logistic, profiles, task.labels, task.people)
        found[LOGISTIC] = run_all(logistic, splits, jobs, "Logistic baseline")
    if len(task.site_names) > 1:
        found[SITE_ONLY] = [baselines.site_only(task.labels, task.sites, own) for own in splits]
    return found | {MAJORITY: [baselines.majority(task.labels, own) for own in splits]}

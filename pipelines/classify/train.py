"""Train a classifier of a diagnosis on a study, and store it."""

import logging
import time
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from tqdm import tqdm

from dmri_dcnn.errors import InputError
from dmri_dcnn.io.formats.tables import write_table
from dmri_dcnn.io.store.groups import write_groups
from dmri_dcnn.io.store.models import DESCRIPTION, WEIGHTS, ModelRecord
from dmri_dcnn.io.store.ownership import require_ours
from dmri_dcnn.io.store.sidecars import fingerprint
from dmri_dcnn.pipelines.classify import performance
from dmri_dcnn.pipelines.classify.dataset import Dataset
from dmri_dcnn.pipelines.classify.fold import CHECKPOINT, Fold, Trained, as_arrays
from dmri_dcnn.pipelines.classify.held_out import (
    baseline_predictions,
    network_predictions,
    open_dataset,
    outputs,
)
from dmri_dcnn.pipelines.classify.labels import read_labels
from dmri_dcnn.pipelines.execution.cores import usable_cores
from dmri_dcnn.pipelines.execution.executor import Executor
from dmri_dcnn.pipelines.execution.job import Job
from dmri_dcnn.pipelines.study.workspace import Workspace
from dmri_dcnn.settings import Target, TrainSettings
from dmri_dcnn.stats.metrics import Round
from dmri_dcnn.stats.splits import Split
from dmri_dcnn.training.devices import resolve_device, torch_threads

_HISTORY = "history.tsv"
_SECONDS_BETWEEN_MESSAGES = 60

log = logging.getLogger(__name__)


def _train(fold: Fold, folder: Path) -> Trained:
    """Train and show the progress: as a bar on a terminal, or as a line now and then in a log."""
    said = time.monotonic()
    with tqdm(desc="Training", unit="epoch", leave=False, disable=None) as bar:

        def progress(done: int, epochs: int) -> None:
            nonlocal said
            bar.total = epochs
            bar.update(done - bar.n)
            if bar.disable and time.monotonic() - said > _SECONDS_BETWEEN_MESSAGES:
                log.info("Epoch %d of %d is done.", done, epochs)
                said = time.monotonic()

        return fold.train(folder, progress)


def _validate(study: Workspace, fold: Fold, trained: Trained, folder: Path) -> pd.DataFrame | None:
    """Return the validation set's metrics, or None if there is none with every level.

    A bundle classifier has seen everyone, so a twin that has not takes its place.
    """
    task, split, kept = fold.task, fold.validation_split(), study.work_folder("folds", folder)
    if not fold.settings.validation or len({*task.labels[split.test]}) < len(task.levels):
        return None
    if len(trained.validation):
        arrays = outputs(trained.network, trained.examples[split.test])
    else:
        arrays = network_predictions([replace(fold, split=split)], kept, Executor(1))[0][0]
    predicted = {fold.settings.model: [arrays["probabilities"]]}
    predicted |= baseline_predictions(study, fold.dataset, task, [split])
    rounds = {name: [Round(split.test, probs[0])] for name, probs in predicted.items()}
    return performance.metrics_table(task, rounds)


def _write(study: Workspace, fold: Fold, folder: Path, out: Path) -> ModelRecord:
    with torch_threads(study.executor.jobs or usable_cores()):
        trained, task = _train(fold, folder), fold.task
    description, arrays = trained.preprocessing
    weights = as_arrays(trained.network.state_dict())
    write_groups(out / WEIGHTS, {"network": weights, "preprocessing": arrays})
    history = pd.DataFrame(trained.history, columns=["training_loss", "validation_loss"])
    history.insert(0, "epoch", history.index + 1)
    write_table(out / _HISTORY, history)
    metrics = _validate(study, fold, trained, folder)
    return {
        "group": task.target.group,
        "levels": task.levels,
        "settings": asdict(fold.settings),
        "parameters": sum(weight.numel() for weight in trained.network.parameters()),
        "epoch": int(
            trained.history[:, 1].argmin() + 1 if len(trained.validation) else len(history)
        ),
        "validation": None if metrics is None else metrics.dropna(axis=1).to_dict("records"),
        "trained_on": task.scans,
        "weights_sha256": str(fingerprint(out / WEIGHTS)["sha256"]),
        "preprocessing": description,
    }


def train(
    study: Workspace, target: Target, settings: TrainSettings, out: Path, device: str, force: bool
) -> tuple[pd.DataFrame | None, Dataset]:
    """Train and store a model. Returns the metrics of the validation set, if there is one."""
    resolve_device(device)
    if out.is_file():
        raise InputError(f"{out} is a file, and a model is a folder. Choose another --out.")
    require_ours(sidecar := out / DESCRIPTION, (WEIGHTS, _HISTORY))
    task = read_labels(dataset := open_dataset(study, settings), target)
    fold = Fold(dataset, task, settings, Split(np.arange(len(task.scans)), np.arange(0)), device)
    work, content = partial(_write, study, fold, out), (fold.key, task.sites)
    job = Job("training", sidecar, asdict(task.target), {}, work, content, kept=(sidecar,))
    if force:
        (out / CHECKPOINT).unlink(missing_ok=True)
    record = job.result(force=force)
    (out / CHECKPOINT).unlink(missing_ok=True)
    log.info("The model, as of epoch %d, is in %s.", record["epoch"], out)
    if record["validation"] is None:
        return None, dataset
    log.info(
        "These figures are of %d validation subjects%s. For figures to publish, run evaluate.",
        record["validation"][0]["n"],
        "" if settings.reads_bundles else ", who also chose the epoch",
    )
    return pd.DataFrame(record["validation"]), dataset

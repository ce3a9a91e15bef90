"""Apply a stored model to the scans of a study, or to one raw scan."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike

from dmri_dcnn.errors import InputError
from dmri_dcnn.inference.embedding import Embedding
from dmri_dcnn.io.formats.dwi import DwiFiles
from dmri_dcnn.io.formats.tables import find_column, write_table
from dmri_dcnn.io.store.models import DESCRIPTION, ModelRecord, read_model
from dmri_dcnn.io.store.options import recall
from dmri_dcnn.io.store.sidecars import Sidecar, key_of
from dmri_dcnn.listing import listing, log_failures
from dmri_dcnn.models.classifier import Classifier
from dmri_dcnn.pipelines.classify.bundle_dataset import as_examples
from dmri_dcnn.pipelines.classify.dataset import Preprocessing, build_network
from dmri_dcnn.pipelines.classify.fold import as_state
from dmri_dcnn.pipelines.classify.held_out import outputs
from dmri_dcnn.pipelines.classify.new_bundles import bundles_for
from dmri_dcnn.pipelines.classify.performance import probability_table
from dmri_dcnn.pipelines.execution.job import RECORD, Job
from dmri_dcnn.pipelines.study.workspace import Workspace
from dmri_dcnn.settings import ResampleSettings, TrainSettings
from dmri_dcnn.training.devices import resolve_device, torch_threads, workers_for
from dmri_dcnn.training.examples import Examples

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Model:
    record: ModelRecord
    settings: TrainSettings
    preprocessing: Preprocessing
    network: Classifier


@dataclass(frozen=True)
class NewScan:
    """Names a raw scan to classify.

    ``site`` is for a model that harmonises, and ``transform`` for one given its registrations.
    """

    files: DwiFiles
    site: str | None = None
    transform: Path | None = None


@dataclass(frozen=True)
class Predictions:
    """Holds the predictions in a ``table`` with a row for every scan, and n/a for ``failures``."""

    table: pd.DataFrame
    failures: dict[str, str]
    contributions: pd.DataFrame | None = None


class PredictionRecord(Sidecar, total=False):
    """Records one scan's ``probabilities``, or the ``failures`` of a table of predictions."""

    probabilities: list[float]
    failures: dict[str, str]


def load_model(path: Path) -> Model:
    record, arrays = read_model(path)
    try:
        settings = TrainSettings(**record["settings"])
        preprocessing = record["preprocessing"], arrays["preprocessing"]
        network = build_network(settings, preprocessing, len(record["levels"]))
        network.load_state_dict(as_state(arrays["network"]))
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"The {DESCRIPTION} of {path} does not describe its weights. Copy the model again."
        ) from error
    return Model(record, settings, preprocessing, network)


def _table(model: Model, scans: list[str], by_scan: Mapping[str, ArrayLike]) -> pd.DataFrame:
    levels = model.record["levels"]
    rows = np.array([by_scan.get(scan, np.full(len(levels), np.nan)) for scan in scans])
    return pd.DataFrame({"participant_id": scans}).join(probability_table(levels, rows))


def _classify_scan(model: Model, scan: NewScan, device: str) -> np.ndarray:
    from dmri_dcnn.pipelines.classify.scan_dataset import preprocess_new  # DIPY is slow to load

    signal = preprocess_new(model.preprocessing, scan.files, scan.site, scan.transform)
    examples = Examples.in_memory(torch.from_numpy(signal[None]).to(resolve_device(device)), [0])
    return outputs(model.network.to(examples.device), examples)["probabilities"][0]


def predict_scan(model: Model, scan: NewScan, name: str, device: str) -> Predictions:
    if model.settings.reads_bundles:
        raise InputError(
            f"This is a {model.settings.model} model, which reads bundles and not a raw scan. "
            f"Start a study of the new scans with init, and run predict there."
        )
    return Predictions(_table(model, [name], {name: _classify_scan(model, scan, device)}), {})


@torch_threads(1)
def _scan_job(model: Model, scan: NewScan | None, device: str, _out: Path) -> PredictionRecord:
    if scan is None:
        raise InputError("The model reads raw scans, and this one has no dwi.")
    return {"probabilities": _classify_scan(model, scan, device).tolist()}


def _given_transforms(model: Model, study: Workspace) -> dict[str, Path]:
    """Return the study's registrations by scan, if they lead to the model's template."""
    from dmri_dcnn.pipelines.raw_scans.resample_study import STAGE, resample_study, transform_of

    settings = recall(study, STAGE, ResampleSettings)
    if not (settings and settings.transform):
        return {}
    resampled, (description, arrays) = resample_study(study), model.preprocessing
    same = key_of(resampled.space.description) == key_of(description["space"])
    if not (same and np.array_equal(resampled.space.template.values, arrays["template"])):
        return {}
    return {scan: transform_of(study, settings.transform, scan) for scan in resampled.signals}


def _predict_scans(model: Model, study: Workspace, device: str) -> Predictions:
    if study.kind == "profiles":
        raise InputError(f"{model.settings.model} reads raw scans, and this study has only tables.")
    cohort, description = study.cohort, model.preprocessing[0]
    table, sites = cohort.participants.table, {}
    if column := description["site_column"]:
        sites = table[find_column(column, table, study.participants)].dropna().to_dict()
    transforms = _given_transforms(model, study)
    weights, work = model.record["weights_sha256"], {}
    for scan in cohort.scans:
        transform = transforms.get(scan.id)
        new = NewScan(scan.files, sites.get(scan.id), transform) if scan.files else None
        work[scan.id] = Job(
            "prediction",
            study.scan_folder(f"predictions/{weights[:12]}", scan.id) / RECORD,
            {"model": [weights, description], "site": sites.get(scan.id)}
            | (scan.files.options if scan.files else {}),
            (scan.files.paths if scan.files else {})
            | ({"transform": transform} if transform else {}),
            partial(_scan_job, model, new, device),
        )
    outcome = replace(study.executor, jobs=workers_for(device, study.executor.jobs)).run(
        "Classifying", work
    )
    by_scan = {scan: record["probabilities"] for scan, record in outcome.results.items()}
    log_failures(outcome.failures)
    return Predictions(_table(model, list(work), by_scan), outcome.failures)


def _predict_bundles(model: Model, study: Workspace, device: str) -> Predictions:
    embedding, levels = Embedding(*model.preprocessing), model.record["levels"]
    bundles = bundles_for(study, model.settings.data, embedding)
    everyone, distances = bundles.scans, embedding.strangeness(bundles.inputs)
    examples = as_examples(bundles.inputs, np.zeros(len(everyone), int), model.settings)
    present = np.isfinite(distances)
    rows = np.flatnonzero(present.any(1))
    if not len(rows):
        raise InputError(f"No usable scan has any of the model's {listing(embedding.bundles)}.")
    scans = [everyone[row] for row in rows]
    if lacking := sorted({*everyone} - {*scans, *bundles.failures}):
        log.warning("Without any of the model's bundles, so not classified: %s.", listing(lacking))
    if strange := [
        s for s, row in zip(scans, distances[rows], strict=True) if np.nanmedian(row) > 3
    ]:
        log.warning(
            "Over three times as far from the template as the training scans, so check their "
            "processing before you trust their predictions: %s.",
            listing(strange),
        )
    examples = replace(examples[rows], device=resolve_device(device))
    arrays = outputs(model.network.to(examples.device), examples)
    parts = np.where(present[rows, :, None], arrays["contributions"], np.nan)
    index = pd.MultiIndex.from_product(
        [scans, embedding.bundles], names=["participant_id", "bundle"]
    )
    contributions = pd.DataFrame(
        parts.reshape(len(index), -1), index, [f"logit_{level}" for level in levels]
    )
    table = _table(model, everyone, dict(zip(scans, arrays["probabilities"], strict=True)))
    table["bundles"] = present.sum(1)
    return Predictions(table, bundles.failures, contributions.reset_index())


def predict_study(model: Model, study: Workspace, device: str) -> Predictions:
    resolve_device(device)
    classify = _predict_bundles if model.settings.reads_bundles else _predict_scans
    predictions = classify(model, study, device)
    study.executor.stop_if_shard()
    if predictions.table.iloc[:, 2].isna().all():
        raise InputError("No scan could be classified.")
    if seen := predictions.table["participant_id"].isin(model.record["trained_on"]).sum():
        log.warning(
            "%d scan(s) have the IDs of scans that the model was trained on. If they are those, "
            "their predictions say nothing of its accuracy; evaluate measures that.",
            seen,
        )
    return predictions


def write_predictions(
    out: Path, model: Model, predictions: Predictions, inputs: Mapping[str, Path]
) -> None:
    """Write the table, its sidecar, and for a bundle model each bundle's part of the logits."""
    tables, sidecar = {out.name: predictions.table}, out.with_name(f"{out.name}.json")
    if predictions.contributions is not None:
        tables[f"{out.stem}_contributions{out.suffix}"] = predictions.contributions

    def write(draft: Path) -> PredictionRecord:
        for name, table in tables.items():
            write_table(draft / name, table)
        return {"failures": predictions.failures}

    options = {"weights_sha256": model.record["weights_sha256"], "model": model.settings.model}
    Job("prediction", sidecar, options, inputs, write).result(force=True)

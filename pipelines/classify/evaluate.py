"""Measure how well a study's data predict a diagnosis, and write the results to a folder."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd

from dmri_dcnn.errors import InputError
from dmri_dcnn.io.formats.tables import write_table
from dmri_dcnn.io.store.groups import Arrays
from dmri_dcnn.io.store.ownership import require_ours
from dmri_dcnn.io.store.sidecars import Json, Sidecar
from dmri_dcnn.listing import listing
from dmri_dcnn.pipelines.classify import performance
from dmri_dcnn.pipelines.classify.dataset import Dataset
from dmri_dcnn.pipelines.classify.fold import Fold
from dmri_dcnn.pipelines.classify.held_out import (
    MAJORITY,
    SITE_ONLY,
    baseline_predictions,
    network_predictions,
    open_dataset,
)
from dmri_dcnn.pipelines.classify.labels import NO_SITE, Labels, read_labels
from dmri_dcnn.pipelines.execution.job import Job
from dmri_dcnn.pipelines.study.workspace import Workspace
from dmri_dcnn.report.performance import confusion_matrices, contribution_bars, roc_curves
from dmri_dcnn.settings import SCAN_MODELS, SplitSettings, Target, TrainSettings
from dmri_dcnn.stats import splits
from dmri_dcnn.stats.metrics import Round
from dmri_dcnn.stats.splits import Split
from dmri_dcnn.training.devices import resolve_device, workers_for

_HOLD_OUTS = 5
_LEAST_WITHIN_SITES = 0.2

log = logging.getLogger(__name__)


class EvaluationRecord(Sidecar):
    """Records how an evaluation was run, who was left out, and the figures' captions."""

    seed: int
    levels: list[str]
    preparation: Json
    data_key: str
    left_out: dict[str, str]
    captions: dict[str, str]


def plan(task: Labels, settings: SplitSettings, seed: int) -> list[list[Split]]:
    """Return the splits of each round. More repeats leave the earlier rounds as they are."""
    if settings.scheme == "site" and len(task.site_names) < 2:
        raise InputError("--scheme site needs a column of two or more sites. Name it with --site.")
    if settings.scheme == "site" and NO_SITE in task.site_names:
        unknown = task.named(np.flatnonzero(task.sites == task.site_names.index(NO_SITE)))
        raise InputError(
            f"Column '{task.target.site}' is empty for {listing(unknown)}, so their site could not "
            f"be left out. Fill it in, or exclude them."
        )
    rounds = []
    for number in range(settings.repeats or (_HOLD_OUTS if settings.scheme == "holdout" else 1)):
        rng = np.random.default_rng((seed, 2, number))
        if settings.scheme == "holdout":
            in_round = [splits.hold_out(task.labels, task.people, settings.test_share, rng)]
        elif settings.scheme == "cv":
            in_round = splits.cross_validation(task.labels, task.people, settings.folds, rng)
        else:
            in_round = splits.leave_one_site_out(task.sites, task.people)
        for split in in_round:
            where, fix = "in a training set", "Test fewer subjects at a time."
            if settings.scheme == "site":
                where = f"outside site '{task.site_names[task.sites[split.test[0]]]}'"
                fix = "That diagnosis cannot be told from that site; choose others with --levels."
            task.require_every_level(split.train, where, fix)
        tested = np.concatenate([split.test for split in in_round])
        task.require_every_level(tested, "in a test set", "Use --scheme cv.")
        rounds.append(in_round)
    return rounds


def _shuffled(task: Labels, seed: int) -> Labels:
    if splits.share_within_sites(task.labels, task.sites) < _LEAST_WITHIN_SITES:
        raise InputError(
            f"'{task.target.site}' all but determines '{task.target.group}', so shuffling within "
            f"its levels would change next to nothing. Pass --site none to shuffle across them."
        )
    labels = splits.shuffled(task.labels, task.people, task.sites, np.random.default_rng((seed, 3)))
    within = f" within '{task.target.site}'" if task.site_names else ""
    changed = 100 * np.mean(labels != task.labels)
    log.warning("The labels are shuffled%s, which changes %.0f%% of them.", within, changed)
    return replace(task, labels=labels)


def _by_round(planned: list[list[Split]], by_split: Sequence[np.ndarray]) -> list[np.ndarray]:
    remaining = iter(by_split)
    return [np.concatenate([next(remaining) for _ in in_round]) for in_round in planned]


def _by_bundle(by_fold: Sequence[tuple[Arrays, list[str]]]) -> tuple[list[str], list[np.ndarray]]:
    """Return the bundles that any fold read, and each fold's contributions in that order.

    A bundle that a training set all but lacked contributes nothing there.
    """
    bundles = list(dict.fromkeys(name for _, read in by_fold for name in read))
    placed = [np.equal.outer(bundles, read) @ arrays["contributions"] for arrays, read in by_fold]
    return bundles, placed


def _warn_of_sites(task: Labels, metrics: pd.DataFrame) -> None:
    for row in metrics[(metrics["model"] == SITE_ONLY) & (metrics["auc_low"] > 0.5)].itertuples():
        log.warning(
            "'%s' alone predicts '%s' with an AUC of %.2f, so a network may be recognising the "
            "scanner. Compare with --scheme site, and with --shuffle-labels.",
            task.target.site,
            task.target.group,
            row.auc,
        )


def evaluate(
    study: Workspace,
    target: Target,
    models: Sequence[str],
    settings: TrainSettings,
    scheme: SplitSettings,
    *,
    out: Path | None,
    device: str,
    force: bool = False,
) -> tuple[pd.DataFrame, Dataset]:
    """Evaluate ``models`` on the same data and splits, and return the metrics and the dataset."""
    resolve_device(device)
    dataset = open_dataset(study, settings)
    task = read_labels(dataset, target)
    name = "ablation" if tuple(models) == SCAN_MODELS else "+".join(models)
    words = [task.target.group, name, *(f"{k}-{value}" for k, value in dataset.preparation.items())]
    out = out or study.results_folder(words, [target, settings, scheme], skip=("group", "model"))
    require_ours(sidecar := out / "metrics.json", ("metrics.tsv", "predictions.tsv"))
    if scheme.shuffle_labels:
        task = _shuffled(task, settings.seed)
    planned = plan(task, scheme, settings.seed)
    folds = [
        Fold(dataset, task, replace(settings, model=model, seed=seed), split, device)
        for model in models
        for seed, in_round in enumerate(planned, settings.seed)
        for split in in_round
    ]
    executor = replace(study.executor, jobs=workers_for(device, study.executor.jobs))
    by_fold = network_predictions(folds, study.work_folder("folds", out), executor, force)
    executor.stop_if_shard()
    every = list(chain(*planned))
    by_model = {name: by_fold[k * len(every) :][: len(every)] for k, name in enumerate(models)}
    predicted = {name: [a["probabilities"] for a, _ in runs] for name, runs in by_model.items()}
    predicted |= baseline_predictions(study, dataset, task, every)
    tested = _by_round(planned, [split.test for split in every])
    rounds = {
        name: list(map(Round, tested, _by_round(planned, runs))) for name, runs in predicted.items()
    }

    tables = {
        "metrics": performance.metrics_table(task, rounds, splits.reciprocity(every)),
        "predictions": performance.predictions_table(task, rounds),
        "confusion": performance.confusion_table(task, rounds),
    }
    drawn = {name: scored for name, scored in rounds.items() if name != MAJORITY}
    pictures = [draw(task.levels, task.labels, drawn) for draw in (roc_curves, confusion_matrices)]
    if task.site_names:
        tables["sites"] = performance.sites_table(task, rounds)
    if settings.reads_bundles:
        contributions = {}
        for name, runs in by_model.items():
            bundles, parts = _by_bundle(runs)
            contributions[name] = performance.contributions_table(
                task, bundles, rounds[name], _by_round(planned, parts)
            )
        tables["contributions"] = pd.concat(contributions, names=["model"]).reset_index(level=0)
        pictures.append(contribution_bars(contributions))
        leading = contributions[models[0]].head(3)
        shares = (f"{row.bundle} ({row.share:.0%})" for row in leading.itertuples())
        log.info("The largest contributions to %s: %s.", models[0], ", ".join(shares))

    def write(draft: Path) -> EvaluationRecord:
        for name, table in tables.items():
            write_table(draft / f"{name}.tsv", table)
        for picture in pictures:
            picture.save(draft / picture.name)
        return {
            "seed": settings.seed,
            "levels": task.levels,
            "preparation": dataset.preparation,
            "data_key": dataset.key,
            "left_out": task.left_out,
            "captions": {picture.name: picture.caption for picture in pictures},
        }

    chosen = asdict(task.target) | asdict(settings) | asdict(scheme) | {"model": list(models)}
    content = dataset.key, tables, task.left_out
    Job("presentation", sidecar, chosen, dataset.inputs, write, content, (sidecar,)).result()
    _warn_of_sites(task, tables["metrics"])
    log.info("Results are in %s.", out)
    return tables["metrics"], dataset

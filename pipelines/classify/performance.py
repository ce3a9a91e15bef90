"""Tabulate how classifiers did on the scans that they had not seen."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from scipy.special import softmax

from dmri_dcnn.pipelines.classify.labels import Labels
from dmri_dcnn.stats.metrics import METRICS, Round, confusion, decisions, round_scores, summarise

Rounds = Mapping[str, Sequence[Round]]
"""Maps each model's name to its rounds."""


def probability_table(levels: Sequence[str], probabilities: np.ndarray) -> pd.DataFrame:
    """Return the ``predicted`` class and the probabilities, one row per scan.

    ``predicted`` is n/a where classes tie, or there are no probabilities.
    """
    best = probabilities == probabilities.max(1, keepdims=True)
    chosen = [levels[top.argmax()] if top.sum() == 1 else np.nan for top in best]
    table = pd.DataFrame(probabilities, columns=[f"prob_{level}" for level in levels])
    table.insert(0, "predicted", chosen)
    return table


def metrics_table(task: Labels, rounds: Rounds, reciprocity: float = 0) -> pd.DataFrame:
    rows = [
        {
            "model": model,
            "n": len(np.unique(task.people[np.concatenate([run.rows for run in runs])])),
            "rounds": len(runs),
            "positive": task.levels[1] if len(task.levels) == 2 else "each in turn",
            **summarise(task.labels, task.people, runs, reciprocity),
            **round_scores(task.labels, runs).std().add_suffix("_sd"),
        }
        for model, runs in rounds.items()
    ]
    figures = [f"{name}{part}" for name in METRICS for part in ("", "_low", "_high", "_sd")]
    return pd.DataFrame(rows)[["model", "n", "rounds", "positive", *figures]]


def as_text(metrics: pd.DataFrame) -> str:
    """Format the metrics for printing, each with its 95% interval."""
    cells = {
        name: [
            f"{mean:.3f} ({low:.2f}-{high:.2f})"
            for mean, low, high in metrics[[name, f"{name}_low", f"{name}_high"]].to_numpy()
        ]
        for name in METRICS
    }
    return metrics[["model"]].assign(**cells).to_string(index=False)


def predictions_table(task: Labels, rounds: Rounds) -> pd.DataFrame:
    return pd.concat(
        pd.DataFrame(
            {
                "model": model,
                "round": number + 1,
                "participant_id": task.named(run.rows),
                "true": np.array(task.levels)[task.labels[run.rows]],
            }
        ).join(probability_table(task.levels, run.probabilities))
        for model, runs in rounds.items()
        for number, run in enumerate(runs)
    )


def confusion_table(task: Labels, rounds: Rounds) -> pd.DataFrame:
    return pd.DataFrame(
        [
            (model, task.levels[true], task.levels[predicted], scans)
            for model, runs in rounds.items()
            for (true, predicted), scans in np.ndenumerate(confusion(task.labels, runs))
        ],
        columns=["model", "true", "predicted", "scans"],
    )


def sites_table(task: Labels, rounds: Rounds) -> pd.DataFrame:
    """Return the share of each level's scans that were classified rightly, at each site."""
    tested = pd.concat(
        pd.DataFrame(
            {
                "model": model,
                "site": np.array(task.site_names)[task.sites[run.rows]],
                "true": np.array(task.levels)[task.labels[run.rows]],
                "scan": run.rows,
                "right": decisions(run.probabilities)[range(len(run.rows)), task.labels[run.rows]],
            }
        )
        for model, runs in rounds.items()
        for run in runs
    )
    groups = tested.groupby(["model", "site", "true"], sort=False)
    return groups.agg(scans=("scan", "nunique"), recall=("right", "mean")).reset_index()


def contributions_table(
    task: Labels, bundles: Sequence[str], rounds: Sequence[Round], parts: Sequence[np.ndarray]
) -> pd.DataFrame:
    """Return how much each bundle contributes to the predictions, the largest first.

    ``parts`` are each round's centred logits by bundle, shape (scans, bundles, classes).
    ``share`` is a bundle's part of the variance of the logits. The AUCs are of its part alone,
    and of the other parts, without training again.
    """
    centred = np.concatenate([logits - logits.mean(0) for logits in parts])
    covariances = (centred * centred.sum(1, keepdims=True)).sum((0, 2))

    def auc(kept: np.ndarray) -> float:
        partial = [
            Round(run.rows, softmax(logits[:, kept].sum(1, dtype=float), axis=1))
            for run, logits in zip(rounds, parts, strict=True)
        ]
        return round_scores(task.labels, partial)["auc"].mean()

    alone = np.eye(len(bundles), dtype=bool)
    table = pd.DataFrame(
        {
            "bundle": bundles,
            "share": covariances / (covariances.sum() or np.nan),
            "auc_alone": [auc(only) for only in alone],
            "auc_without": [auc(~only) for only in alone],
        }
    )
    return table.sort_values("share", ascending=False, kind="stable")

"""Tables of how classifiers did on the scans that they had not seen."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from scipy.special import softmax

from dmri_dcnn.pipelines.classify.labels import Labels
from dmri_dcnn.stats.metrics import METRICS, Round, confusion, decisions, round_scores, summarise

Rounds = Mapping[str, Sequence[Round]]
"""By model."""


def probability_table(levels: Sequence[str], probabilities: np.ndarray) -> pd.DataFrame:
    """``predicted`` is n/a where classes tie, or there are no probabilities."""
    best = probabilities == probabilities.max(1, keepdims=True)
    chosen = [levels[own.argmax()] if own.sum() == 1 else np.nan for own in best]
    table = pd.DataFrame(probabilities, columns=[f"prob_{level}" for level in levels])
    table.insert(0, "predicted", chosen)
    return table


def metrics_table(task: Labels, rounds: Rounds, reciprocity: float = 0) -> pd.DataFrame:
    rows = [
        {
            "model": model,
            "n": len(np.unique(task.people[np.concatenate([one.rows for one in own])])),
            "rounds": len(own),
            "positive": task.levels[1] if len(task.levels) == 2 else "each in turn",
            **summarise(task.labels, task.people, own, reciprocity),
            **round_scores(task.labels, own).std().add_suffix("_sd"),
        }
        for model, own in rounds.items()
    ]
    figures = [f"{name}{part}" for name in METRICS for part in ("", "_low", "_high", "_sd")]
    return pd.DataFrame(rows)[["model", "n", "rounds", "positive", *figures]]


def as_text(metrics: pd.DataFrame) -> str:
    """Each figure with its 95% interval."""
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
                "participant_id": task.named(one.rows),
                "true": np.array(task.levels)[task.labels[one.rows]],
            }
        ).join(probability_table(task.levels, one.probabilities))
        for model, own in rounds.items()
        for number, one in enumerate(own)
    )


def confusion_table(task: Labels, rounds: Rounds) -> pd.DataFrame:
    return pd.DataFrame(
        [
            (model, task.levels[true], task.levels[predicted], scans)
            for model, own in rounds.items()
            for (true, predicted), scans in np.ndenumerate(confusion(task.labels, own))
        ],
        columns=["model", "true", "predicted", "scans"],
    )


def sites_table(task: Labels, rounds: Rounds) -> pd.DataFrame:
    """The share of each level's scans that were classified rightly, at each site."""
    tested = pd.concat(
        pd.DataFrame(
            {
                "model": model,
                "site": np.array(task.site_names)[task.sites[one.rows]],
                "true": np.array(task.levels)[task.labels[one.rows]],
                "scan": one.rows,
                "right": decisions(one.probabilities)[range(len(one.rows)), task.labels[one.rows]],
            }
        )
        for model, own in rounds.items()
        for one in own
    )
    groups = tested.groupby(["model", "site", "true"], sort=False)
    return groups.agg(scans=("scan", "nunique"), recall=("right", "mean")).reset_index()


def contributions_table(
    task: Labels, bundles: Sequence[str], rounds: Sequence[Round], parts: Sequence[np.ndarray]
) -> pd.DataFrame:
    """``parts`` are each round's centred logits by bundle, shape (scans, bundles, classes).

    ``share`` is a bundle's part of the variance of the logits. The AUCs are of its part alone,
    and of the other parts, without training again.
    """
    centred = np.concatenate([own - own.mean(0) for own in parts])
    covariances = (centred * centred.sum(1, keepdims=True)).sum((0, 2))

    def auc(kept: np.ndarray) -> float:
        partial = [
            Round(one.rows, softmax(own[:, kept].sum(1, dtype=float), axis=1))
            for one, own in zip(rounds, parts, strict=True)
        ]
        return round_scores(task.labels, partial)["auc"].mean()

    alone = np.eye(len(bundles), dtype=bool)
    table = pd.DataFrame(
        {
            "bundle": bundles,
            "share": covariances / (covariances.sum() or np.nan),
            "auc_alone": [auc(own) for own in alone],
            "auc_without": [auc(~own) for own in alone],
        }
    )
    return table.sort_values("share", ascending=False, kind="stable")

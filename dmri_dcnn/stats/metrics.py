"""How well held-out scans were classified, with intervals that count each person once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from dmri_dcnn.stats.design import Indices
from dmri_dcnn.stats.linear_model import Array

METRICS = ("accuracy", "balanced_accuracy", "sensitivity", "specificity", "auc")

_DRAWS = 2000
_DEPENDENCE = 1.5
"""Reciprocity doubles the variance under the null, and skews it. See benchmarks/intervals.py."""


@dataclass(frozen=True)
class Round:
    """The scans tested in one hold-out, or in all folds of one cross-validation.

    ``probabilities`` has the shape (scans, classes).
    """

    rows: Indices
    probabilities: Array


def decisions(probabilities: Array) -> Array:
    """Return 1 for the likeliest class, shared among ties, and 0 for the others."""
    best = probabilities >= probabilities.max(1, keepdims=True)
    return best / best.sum(1, keepdims=True)


def _scores(labels: Indices, probabilities: Array, weights: Array) -> Array:
    """Return the metrics (draws, metrics) for weights (draws, scans).

    With two classes the second is the positive one. With more, each is in turn, against the rest.
    """
    classes, chosen = probabilities.shape[1], decisions(probabilities)
    right = chosen[np.arange(len(labels)), labels]

    def mean(values: Array, among: np.ndarray) -> Array:
        return weights[:, among] @ values[among] / weights[:, among].sum(1)

    recalls = [mean(right, labels == label) for label in range(classes)]
    per_class = []
    for label in range(classes) if classes > 2 else [1]:
        positive, score = labels == label, probabilities[:, label]
        ahead = (1 + np.sign(score[positive, None] - score[~positive])) / 2
        first, second = weights[:, positive], weights[:, ~positive]
        auc = (first @ ahead * second).sum(1) / (first.sum(1) * second.sum(1))
        per_class.append([recalls[label], mean(1 - chosen[:, label], ~positive), auc])
    return np.transpose([mean(right, labels >= 0), np.mean(recalls, 0), *np.mean(per_class, 0)])


def round_scores(labels: Indices, rounds: Sequence[Round]) -> pd.DataFrame:
    """Return a table of the metrics, with one row per round."""
    scores = [_scores(labels[r.rows], r.probabilities, np.ones((1, len(r.rows)))) for r in rounds]
    return pd.DataFrame(np.vstack(scores), columns=METRICS)


def summarise(
    labels: Indices, people: Indices, rounds: Sequence[Round], reciprocity: float = 0
) -> dict[str, float]:
    """Return each metric's mean over rounds (``auc``) and 95% interval (``auc_low``, and so on).

    The interval is a Bayesian bootstrap over people, who keep their weight in every round. Those
    whom a metric counts gain half a person classified rightly, and half a one wrongly. For a
    proportion that gives Jeffreys's interval, so a small set without errors does not look perfect.

    Where people train each other's classifiers (see `splits.reciprocity`), their errors go
    together, and each counts as less than one.
    """
    rng, classes = np.random.default_rng(0), rounds[0].probabilities.shape[1]
    weights = rng.gamma(1 / (1 + _DEPENDENCE * reciprocity), size=(2 * _DRAWS, people.max() + 1))
    # The first draws serve the metrics of everyone, and the others those of one class.
    added = rng.gamma(
        np.repeat([0.5 / classes, 0.5], _DRAWS)[:, None], size=(2 * _DRAWS, 2 * classes)
    )
    added_labels = np.tile(np.arange(classes), 2)
    # Beyond 0 and 1, so that they tie with no real scan.
    extremes = np.vstack([3 * np.eye(classes) - 1, 2 - 3 * np.eye(classes)])
    tested = np.unique(np.concatenate([r.rows for r in rounds]))
    scans_each = len(tested) / len(np.unique(people[tested]))
    draws = np.mean(
        [
            _scores(
                np.concatenate([labels[r.rows], added_labels]),
                np.vstack([r.probabilities, extremes]),
                np.hstack(
                    [weights[:, people[r.rows]], added * scans_each * len(r.rows) / len(tested)]
                ),
            )
            for r in rounds
        ],
        axis=0,
    )
    summary: dict[str, float] = {}
    for (name, scores), spread in zip(round_scores(labels, rounds).items(), draws.T, strict=True):
        of_one_class = classes == 2 and name in ("sensitivity", "specificity")
        low, high = np.quantile(spread.reshape(2, -1)[int(of_one_class)], [0.025, 0.975])
        mean = scores.mean()
        summary |= {name: mean, f"{name}_low": min(low, mean), f"{name}_high": max(high, mean)}
    return summary


def confusion(labels: Indices, rounds: Sequence[Round]) -> Array:
    """Return mean counts per round, with true classes in rows and predicted ones in columns."""
    truth = np.eye(labels.max() + 1)[labels]
    return np.mean([truth[r.rows].T @ decisions(r.probabilities) for r in rounds], axis=0)

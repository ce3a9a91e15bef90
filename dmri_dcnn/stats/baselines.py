"""Baselines for a classifier. Each returns the test scans' probabilities, (scans, classes)."""

import numpy as np
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import StandardScaler

from dmri_dcnn.stats.design import Indices
from dmri_dcnn.stats.linear_model import Array
from dmri_dcnn.stats.splits import Split, cross_validation

_STRENGTHS = (25, 75, 250, 2500)
"""C times the number of scans. With stronger penalties, small cohorts select nothing at all."""


def majority(labels: Indices, split: Split) -> Array:
    """Predict the cohort's commonest class for everyone.

    A training fold's commonest class tends to be rare in its test set.
    """
    return np.eye(labels.max() + 1)[np.full(len(split.test), np.bincount(labels).argmax())]


def site_only(labels: Indices, sites: Indices, split: Split) -> Array:
    """Predict from the share of each class's scans at a site; no guess for an unseen site.

    The shares are the cohort's, like `majority`'s. A fold's are biased against its test scans.
    """
    counts = np.zeros((sites.max() + 1, labels.max() + 1))
    np.add.at(counts, (sites, labels), 1)
    known = np.isin(sites[split.test], sites[split.train])[:, None]
    likelihood = (counts / counts.sum(0))[sites[split.test]] * known + 1e-3
    return likelihood / likelihood.sum(1, keepdims=True)


def sparse_logistic(profiles: Array, labels: Indices, people: Indices, split: Split) -> Array:
    """Predict by L1 logistic regression, with its strength chosen within the training set.

    ``profiles`` has the shape (scans, features), with NaN for missing values.
    """
    known = SimpleImputer(keep_empty_features=True).fit(profiles[split.train]).transform(profiles)
    features = StandardScaler().fit(known[split.train]).transform(known)

    def predict(strength: float, train: Indices, test: Indices) -> Array:
        model = LogisticRegression(
            C=strength / len(train),
            l1_ratio=1,
            solver="liblinear",
            class_weight="balanced",
            random_state=0,
        )
        fitted = OneVsRestClassifier(model).fit(features[train], labels[train])
        return fitted.predict_proba(features[test])

    y = labels[split.train]
    if min(len(np.unique(people[split.train][y == label])) for label in np.unique(y)) < 3:
        return predict(_STRENGTHS[0], split.train, split.test)
    inner = cross_validation(y, people[split.train], 3, np.random.default_rng(0))

    def loss(strength: float) -> float:
        guesses = [predict(strength, split.train[s.train], split.train[s.test]) for s in inner]
        truth = np.concatenate([y[s.test] for s in inner])
        return log_loss(truth, np.vstack(guesses), sample_weight=1 / np.bincount(truth)[truth])

    return predict(min(_STRENGTHS, key=loss), split.train, split.test)

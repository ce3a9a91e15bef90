"""Held-out AUC of each head of the bundle classifier, on simulated cohorts."""

from functools import partial

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.diagnoses import DISEASES, cohort
from benchmarks.rates import arguments, repeat, show
from dmri_dcnn.inference.embedding import Embedding
from dmri_dcnn.settings import TrainSettings
from dmri_dcnn.training.classify import fit, probabilities, seeded
from dmri_dcnn.training.examples import Examples

TRAINING, TEST = 30, 150
HEADS = ("tangent", "invariant", "both")


def trial(disease, rng):
    labels = np.arange(TRAINING + TEST) % 2
    bundles = cohort(rng, disease, labels)
    scans = bundles[0].scans
    embedding = Embedding.learn(bundles, scans[:TRAINING])
    examples = Examples.in_memory(embedding.examples(bundles, scans), labels)
    by_head = {}
    for head in HEADS:
        with seeded(0):
            model = embedding.classifier(TrainSettings(head=head), 2)
        fit(model, examples[:TRAINING])
        by_head[head] = probabilities(model, examples[TRAINING:])
    return {
        name: roc_auc_score(labels[TRAINING:], scores[:, 1]) for name, scores in by_head.items()
    }


if __name__ == "__main__":
    options = arguments(__doc__, sets=4, profiles=False)
    for name in options.only or DISEASES:
        show(name, repeat(name, partial(trial, name), options).mean())

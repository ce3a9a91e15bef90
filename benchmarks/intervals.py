"""How often evaluate's 95% intervals hold the truth, for a nearest-mean classifier of 48 people.

The truth is the mean over cohorts, and so the expected AUC of training on that many people.
"""

from functools import partial

import numpy as np
import pandas as pd
from scipy.special import softmax

from benchmarks.rates import arguments, repeat, show
from dmri_dcnn.stats import splits
from dmri_dcnn.stats.metrics import Round, summarise

_PEOPLE = np.arange(48)
_LABELS, _FEATURES = _PEOPLE % 2, 20


def _hold_outs(count, rng):
    return [[splits.hold_out(_LABELS, _PEOPLE, 0.2, rng)] for _ in range(count)]


SCHEMES = {
    "1 hold-out": partial(_hold_outs, 1),
    "5 hold-outs": partial(_hold_outs, 5),
    "20 hold-outs": partial(_hold_outs, 20),
    "5 folds": lambda rng: [splits.cross_validation(_LABELS, _PEOPLE, 5, rng)],
}


def trial(scheme, separation, rng):
    values = rng.normal(size=(len(_PEOPLE), _FEATURES))
    values[:, 0] += separation * _LABELS

    def guess(split):
        means = [values[split.train][_LABELS[split.train] == label].mean(0) for label in (0, 1)]
        return softmax(-np.square(values[split.test, None] - means).sum(2) / 2, axis=1)

    planned = SCHEMES[scheme](rng)
    rounds = [
        Round(
            np.concatenate([split.test for split in round_splits]),
            np.vstack([*map(guess, round_splits)]),
        )
        for round_splits in planned
    ]
    every = [split for round_splits in planned for split in round_splits]
    return summarise(_LABELS, _PEOPLE, rounds, splits.reciprocity(every))


def coverage(trials, metric):
    truth = trials[metric].mean()
    return (trials[f"{metric}_low"].le(truth) & trials[f"{metric}_high"].ge(truth)).mean()


if __name__ == "__main__":
    options = arguments(__doc__, sets=400, profiles=False)
    for scheme in options.only or SCHEMES:
        for separation in (0, 1.5):
            name = f"{scheme}, separation {separation}"
            trials = repeat(name, partial(trial, scheme, separation), options)
            shares = {
                f"{metric} covered": coverage(trials, metric) for metric in ("auc", "accuracy")
            }
            show(name, pd.Series({"auc": trials["auc"].mean(), **shares}))

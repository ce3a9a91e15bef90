"""What adjusting for two properties of the scans costs and prevents, in the profile test."""

from functools import partial

import numpy as np

from benchmarks.cohorts import as_bundle, as_table
from benchmarks.planted import Effect, plant, read_profiles
from benchmarks.rates import arguments, show_rejections
from dmri_dcnn.inference.statistics import BundleStatistics
from dmri_dcnn.settings import PermtestSettings
from dmri_dcnn.stats.design import DesignSpec, build_design
from dmri_dcnn.stats.permutations import RandomDraws
from dmri_dcnn.stats.pvalues import p_value

SUBJECTS, EFFECT = 44, Effect(("rd",), 0.15, 0.1)
SETTINGS = PermtestSettings(test="profile", geometry="log-euclidean")


def trial(path, rng, *, r, group, bias):
    """Both properties correlate ``r`` with the group. Each SD of the first acts as ``bias``."""
    real = read_profiles(path)[rng.integers(len(read_profiles(path)))][:, 2::6]
    x = np.arange(SUBJECTS) % 2
    measured = r * (2 * x[:, None] - 1) + np.sqrt(1 - r**2) * rng.normal(size=(SUBJECTS, 2))
    drawn = real[rng.integers(len(real), size=SUBJECTS)]
    bundle = as_bundle("a", plant(drawn, group * x + bias * measured[:, 0], EFFECT, rng)[0])
    table = as_table({"x": x, "noise": measured[:, 0], "size": measured[:, 1]})
    plain = build_design(table, DesignSpec("x"))
    named = build_design(table, DesignSpec("x", covariates=("noise", "size")))
    models = {
        "never": plain.restrict(x >= 0).model,
        "always": named.restrict(x >= 0).model,
        "default": plain.restrict(x >= 0, measured).model,
    }
    draws = RandomDraws(0 * x, np.arange(SUBJECTS), 200, int(rng.integers(2**31)))
    return {
        name: p_value(BundleStatistics(bundle, model, None, SETTINGS).nulls(draws).tests["joint"])
        for name, model in models.items()
    }


SCENARIOS = {
    "power, r = 0.3": partial(trial, r=0.3, group=1, bias=0),
    "weak bias, r = 0.6": partial(trial, r=0.6, group=0, bias=0.25),
    "strong bias, r = 0.9": partial(trial, r=0.9, group=0, bias=0.6),
}

if __name__ == "__main__":
    show_rejections(SCENARIOS, arguments(__doc__, sets=400))

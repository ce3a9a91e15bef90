"""How far p_dcnn moves with the network's start, and between the linear and the refit method."""

import sys

import numpy as np
import pandas as pd
from scipy.stats import spearmanr

from benchmarks.cohorts import as_bundle, as_table
from benchmarks.planted import NO_EFFECT, plant, read_profiles
from dmri_dcnn.inference.weight_distance import WeightDistance
from dmri_dcnn.kinds import kind_of
from dmri_dcnn.settings import PermtestSettings
from dmri_dcnn.stats.design import DesignSpec, build_design
from dmri_dcnn.stats.permutations import RandomDraws
from dmri_dcnn.stats.pvalues import exceedance


def compare(profiles, rng):
    everyone = np.arange(len(profiles))
    bundle = as_bundle("a", plant(profiles, 0 * everyone, NO_EFFECT, rng)[0])
    model = (
        build_design(as_table({"x": everyone % 2}), DesignSpec("x")).restrict(everyone >= 0).model
    )
    contrasts = model.contrasts(next(iter(RandomDraws(model.blocks, everyone, 200, 0))))
    [network] = kind_of(bundle).features(bundle, "log-euclidean").networks

    def p_values(method="linear", start=0):
        settings = PermtestSettings(method=method)
        null = WeightDistance(*network, bundle.measured, model, settings, start=start)(contrasts)
        return exceedance(null, null)

    default = p_values()
    others = [("refit", p_values("refit"))]
    others += [("other starts", p_values(start=start)) for start in range(1, 5)]
    return [
        (name, spearmanr(default, p).statistic, np.abs(default - p)[default <= 0.1].mean())
        for name, p in others
    ]


if __name__ == "__main__":
    rng = np.random.default_rng(2027)
    rows = [row for profiles in read_profiles(sys.argv[1]) for row in compare(profiles, rng)]
    table = pd.DataFrame(rows, columns=["against", "rank correlation", "change in p below 0.1"])
    print(table.groupby("against").agg(["min", "median", "max"]).round(3).to_string())

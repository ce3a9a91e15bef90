"""Power against effects planted in real profiles, beside conventional tractometry."""

from functools import partial

import numpy as np
import pandas as pd

from benchmarks.cohorts import as_table, tensor_sequences
from benchmarks.conventional import conventional_tests
from benchmarks.planted import EFFECTS, plant, read_profiles
from benchmarks.rates import arguments, rejections, repeat, show
from dmri_dcnn import permutation_test
from dmri_dcnn.stats.permutations import RandomDraws
from dmri_dcnn.stats.pvalues import p_value

SUBJECTS, PERMUTATIONS = 44, 999


def _compare(tensors, labels, rng):
    table, seed = as_table({"x": labels.astype(int)}), int(rng.integers(2**31))
    results = permutation_test(
        {"a": tensors}, table, group="x", permutations=PERMUTATIONS, seed=seed
    )
    everyone = np.arange(len(labels))
    orders = np.vstack([*RandomDraws(0 * everyone, everyone, PERMUTATIONS + 1, seed)])
    others = conventional_tests(tensors, labels[orders])
    ours = results.pvalues.iloc[0][["p", "p_dcnn", "p_profile"]].to_dict()
    return ours | {name: p_value(values) for name, values in others.items()}, results


def planted(path, effect, rng):
    """Real subjects in random order, so that their own diagnoses are noise."""
    real = read_profiles(path)[rng.integers(len(read_profiles(path)))]
    profiles = real[rng.permutation(len(real))[:SUBJECTS]]
    labels = (np.arange(len(profiles)) % 2).astype(float)
    tensors, centre = plant(profiles, labels, effect, rng)
    row, results = _compare(tensors, labels, rng)
    last, corrected = tensors.shape[1] - 1, results.nodes["p_fwe"]
    peaks = {
        "peak_node": results.pvalues["peak_node"][0] if row["p"] <= 0.05 else None,
        "nodes.tsv": corrected.index[corrected == corrected.min()].to_numpy().mean()
        if corrected.min() <= 0.05
        else None,
    }
    misses = {
        f"miss of {name}": np.nan_to_num(abs(peak / last - centre), nan=1)
        for name, peak in peaks.items()
        if peak is not None
    }
    return row | misses


def autocorrelation(rng):
    """Each node has the same distribution in both groups; neighbours correlate 0.6 or 0.72."""
    tensors = np.concatenate([tensor_sequences(rng, SUBJECTS // 2, 40, r) for r in (0.6, 0.72)])
    return _compare(tensors, np.repeat([0.0, 1.0], SUBJECTS // 2), rng)[0]


def main():
    options = arguments(__doc__, sets=200)
    power = {}
    for name in options.only or EFFECTS:
        trials = repeat(name, partial(planted, options.nodes, EFFECTS[name]), options)
        misses = trials.filter(like="miss of")
        power[name] = rejections(trials.drop(columns=misses.columns))
        show(name, power[name])
        if name.startswith("focal"):
            show("  median", misses.median())
            show("  within 8%", (misses <= 0.08).sum() / misses.notna().sum())
    table = pd.DataFrame(power).T
    show("mean of all", table.mean())
    show("mean of AD, RD and MD", table.drop(index=["tilt", "planarity"], errors="ignore").mean())
    show("autocorrelation", rejections(repeat("autocorrelation", autocorrelation, options)))


if __name__ == "__main__":
    main()

"""What is tested and corrected over several bundles and measures at once."""

import numpy as np

from benchmarks.cohorts import as_table
from dmri_dcnn import permutation_test
from dmri_dcnn.stats.pvalues import westfall_young, westfall_young_interval

LABELS = np.arange(40) % 2
TABLE = as_table({"x": LABELS})


def overall_of(shifts, seed):
    rng = np.random.default_rng(seed)
    bundles = {
        f"b{k}": rng.normal(size=(40, 10)) + rng.normal(shift * LABELS)[:, None]
        for k, shift in enumerate(shifts)
    }
    return permutation_test(bundles, TABLE, group="x", test="profile", permutations=199)


def test_a_weak_effect_in_every_bundle_shows_overall_before_it_shows_in_any():
    # The mean over bundles differs by 3.6 standard errors, and one bundle by 0.9.
    results = [overall_of([0.3] * 16, seed) for seed in range(10)]
    assert sum(result.overall["p"][0] <= 0.05 for result in results) >= 7
    assert sum(result.pvalues["p_fwe"].min() <= 0.05 for result in results) <= 5
    assert results[0].overall.loc[0, ["bundles", "n", "driver"]].tolist() == [16, 40, "value"]


def test_changes_of_opposite_signs_show_overall():
    row = overall_of([0.8, -0.8] * 4, 0).overall.iloc[0]
    assert row["p"] <= 0.01 and row["driver"] == "scattered"


def test_the_overall_p_is_uniform_without_an_effect():
    p = np.array([overall_of([0, 0], seed).overall["p"][0] for seed in range(60)])
    assert abs(p.mean() - 0.5) < 0.12 and (p <= 0.05).sum() <= 7


def test_a_focal_change_of_rd_does_not_show_in_the_row_of_ad():
    rng = np.random.default_rng(0)
    logs = 0.1 * rng.normal(size=(40, 30, 1)) + 0.03 * rng.normal(size=(40, 30, 2))
    logs[:, 14:17, 1] += 0.3 * LABELS[:, None]
    values = {"a": np.exp(logs) * [1.3e-3, 0.5e-3]}
    results = permutation_test(values, TABLE, group="x", measures="ad,rd", permutations=199)
    p = results.measures.set_index("measure")["p"]
    assert p["rd"] == 1 / 200 and p["ad"] > 0.05
    assert results.pvalues["driver"][0] == "RD"


def test_the_interval_of_p_fwe_covers_that_of_endless_permutations():
    """For 18 independent tests, the corrected p is known."""
    rng, covered = np.random.default_rng(0), []
    for p in np.repeat([0.0005, 0.002, 0.01], 60):
        family = rng.exponential(size=(18, 1000))
        family[:, 0] = [-np.log(p)] + [0] * 17
        low, high = westfall_young_interval(family)[0]
        assert low <= westfall_young(family)[0] <= high
        covered.append(low <= 1 - (1 - p) ** 18 <= high)
    assert np.mean(covered) >= 0.93


def test_a_person_whom_no_bundle_can_compare_is_not_in_the_overall_test():
    a, b = np.random.default_rng(0).normal(size=(2, 14, 10))
    a[0] = b[1] = np.nan
    table = as_table({"x": np.arange(14) % 2, "person": np.arange(14) // 2})
    results = permutation_test({"a": a, "b": b}, table, group="x", person="person", test="profile")
    assert results.overall["n"][0] == 12


def test_the_networks_test_alone_sees_no_change_of_level_overall():
    values = np.random.default_rng(0).normal(size=(40, 10)) + 0.5 * LABELS[:, None]
    results = permutation_test({"a": values}, TABLE, group="x", test="dcnn", permutations=199)
    assert results.overall["p"][0] == results.pvalues["p"][0]

"""Groups that differ in noise or in spread, and not in what is tested."""

import numpy as np
import pytest

from benchmarks.cohorts import as_table
from dmri_dcnn import permutation_test
from dmri_dcnn.inference.adjusted_profile import adjusted_test
from dmri_dcnn.simulation.cohort import autoregressive
from dmri_dcnn.stats.design import DesignSpec, build_design
from dmri_dcnn.stats.profile import ChangeKind

LABELS = np.arange(60) % 2


def profiles(rng, people):
    return autoregressive(rng, (30, people), 0.9).T


def model_of(labels, *technical):
    design = build_design(as_table({"x": labels}), DesignSpec("x"))
    return design.restrict(labels >= 0, *technical).model


def with_noise(bundles, noisy):
    rng = np.random.default_rng(0)
    noise = 0.5 * LABELS[:, None] * rng.normal(size=(bundles, 60, 30))
    return {f"b{k}": profiles(rng, 60) + (k < noisy) * noise[k] for k in range(bundles)}


def first_bundle(bundles):
    table = as_table({"x": LABELS})
    return permutation_test(bundles, table, group="x", bundles="b0", permutations=199).pvalues.iloc[
        0
    ]


def test_noise_in_every_bundle_is_no_finding_and_hides_no_change_of_level():
    bundles = with_noise(6, noisy=6)
    row = first_bundle(bundles)
    assert row["p_dcnn_unadjusted"] == 1 / 200 and row["p_dcnn"] > 0.5 and row["p"] > 0.05
    assert first_bundle(bundles | {"b0": bundles["b0"] + LABELS[:, None]})["p"] == 1 / 200


def test_roughness_in_one_bundle_is_a_finding():
    row = first_bundle(with_noise(6, noisy=1))
    assert row["p_dcnn"] == 1 / 200 and row["p"] < 0.05 and row["driver"] == "smoothness"


def test_fewer_than_five_other_bundles_do_not_stand_in_for_noise():
    row = first_bundle(with_noise(5, noisy=5))
    assert row["p_dcnn"] == 1 / 200 and np.isnan(row["p_dcnn_unadjusted"])


@pytest.mark.parametrize(("small", "spread", "weight"), [(20, 2, 0.5), (20, 0.5, 1), (50, 2, 1)])
def test_only_a_small_wide_group_is_weighted_down(small, spread, weight):
    labels = (np.arange(100) < small).astype(int)
    values = np.random.default_rng(0).normal(size=(100, 200)) * np.where(labels, spread, 1)[:, None]
    weights = model_of(labels).weighted_for(values + 5 * labels[:, None]).weights
    np.testing.assert_allclose(weights, np.where(labels, weight, 1), rtol=0.05)


def test_a_small_wide_group_seldom_gives_a_significant_node():
    labels, rng = (np.arange(56) < 6).astype(int), np.random.default_rng(0)
    table, spread = as_table({"x": labels}), np.where(labels, 3, 1)[:, None]
    smallest = [
        permutation_test(
            {"a": spread * profiles(rng, 56)}, table, group="x", test="profile", permutations=99
        )
        .nodes["p_fwe"]
        .min()
        for _ in range(100)
    ]
    assert np.mean(np.array(smallest) <= 0.05) <= 0.1


def test_a_property_of_the_scans_is_adjusted_for_only_if_it_may_act():
    rng = np.random.default_rng(0)
    acting, values = rng.normal(size=60), profiles(rng, 60)
    values += acting[:, None]
    basis = np.linalg.qr(np.column_stack([np.ones(60), values, rng.normal(size=60)]))[0]
    model = model_of(LABELS, np.column_stack([basis[:, -1], acting]))
    test = adjusted_test(ChangeKind("level", [values[..., None]], 1, {"a": 1}), model)
    np.testing.assert_allclose(test.model.technical, model.technical[:, 1:])


def test_a_node_that_is_the_same_in_everyone_is_no_finding():
    labels = (np.arange(40) >= 30).astype(int)
    values = profiles(np.random.default_rng(0), 40) * (1 + labels[:, None])
    values[:, 0] = 0.7
    table = as_table({"x": labels})
    results = permutation_test({"a": values}, table, group="x", test="profile", permutations=199)
    assert results.nodes["p_fwe"][0] == 1

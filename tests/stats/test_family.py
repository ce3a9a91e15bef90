"""The whole test, on sequences with known truth."""

import numpy as np
import pytest
from scipy import stats
from scipy.spatial.transform import Rotation

from benchmarks.cohorts import as_table, odf_sequences, tensor_sequences
from benchmarks.planted import Effect, plant
from dmri_dcnn import permutation_test
from dmri_dcnn.diffusion.odfs import directions

FLAT = {"permutations": 199, "geometry": "log-euclidean"}
LABELS = np.arange(40) % 2
P_COLUMNS = ["p", "p_dcnn", "p_profile", "p_fa"]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def result_of(points, columns=None, **options):
    table = as_table(columns or {"x": LABELS})
    return permutation_test({"a": points}, table, group="x", **FLAT | options)


def planted(rng, dose, quantities, size, width=0.06):
    logs = np.log(np.linalg.eigvalsh(tensor_sequences(rng, len(dose), 40)))[..., [2, 1]]
    return plant(logs, dose, Effect(quantities, width, size), rng)


@pytest.mark.parametrize(
    ("quantity", "size", "driver"),
    [
        ("rd", 0.3, "RD"),
        ("ad", 0.2, "AD"),
        ("tilt", 0.3, "direction"),
        ("planarity", 0.2, "planarity"),
    ],
)
def test_a_focal_effect_is_found_named_and_placed(rng, quantity, size, driver):
    tensors, centre = planted(rng, LABELS, (quantity,), size)
    results = result_of(tensors)
    row, nodes = results.pvalues.iloc[0], results.nodes
    assert (row["p"], row["driver"]) == (1 / 200, driver)
    assert abs(row["peak_node"] / 39 - centre) < 0.08
    significant = nodes["node"][nodes["p_fwe"] < 0.02] / 39
    assert len(significant) and (significant - centre).abs().max() < 0.16


def test_effect_sizes_recover_what_was_planted(rng):
    labels = np.arange(200) % 2
    tensors = planted(rng, labels, ("rd", "tilt"), 0.15, width=np.inf)[0]
    row = result_of(tensors, {"x": labels}, test="profile").pvalues.iloc[0]
    assert np.log(row["rd_mean_1"] / row["rd_mean_0"]) == pytest.approx(0.15, abs=0.03)
    assert row["rd_diff"] == pytest.approx(row["rd_mean_1"] - row["rd_mean_0"])
    assert row["angle_low"] < np.degrees(0.15) < row["angle_high"]
    assert row["angle"] == pytest.approx(np.degrees(0.15), abs=1.5)
    assert row["fa_d_high"] < 0 and row["ad_d_low"] < 0 < row["ad_d_high"]


def test_a_continuous_predictor_gets_a_slope_per_unit(rng):
    score = rng.normal(20, 10, 40)
    tensors = planted(rng, score - 20, ("rd",), 0.01, width=np.inf)[0]
    row = result_of(tensors, {"x": score}).pvalues.iloc[0]
    assert row["p"] == 1 / 200
    rd = np.linalg.eigvalsh(tensors)[..., :2].mean((1, 2))
    assert row["rd_slope"] == pytest.approx(stats.linregress(score, rd).slope)


@pytest.mark.parametrize("method", ["linear", "refit"])
def test_the_omnibus_test_finds_the_one_group_that_differs(rng, method):
    tensors = np.concatenate([tensor_sequences(rng, 12, 30, r) for r in (0.4, 0.4, 0.85)])
    columns, settings = {"x": np.repeat([*"abc"], 12)}, {"method": method, "steps": 10}
    assert result_of(tensors, columns, **settings).pvalues["p"][0] <= 0.01
    assert result_of(tensors, columns, levels=("a", "b"), **settings).pvalues["p"][0] > 0.05


@pytest.mark.parametrize("data", ["tensor", "odf"])
def test_a_confounder_is_a_finding_until_it_is_adjusted_for(rng, data):
    age = rng.normal(size=40) + 1.5 * LABELS
    tensors = planted(rng, age - age.mean(), ("rd",), 0.2, width=0.3)[0]
    points = odf_sequences(tensors, directions()) if data == "odf" else tensors
    columns = {"x": LABELS, "age": age}
    assert result_of(points, columns, data=data).pvalues["p"][0] < 0.02
    assert result_of(points, columns, data=data, covariates=("age",)).pvalues["p"][0] > 0.05


def test_copies_of_a_scan_add_no_evidence(rng):
    tensors = planted(rng, LABELS, ("rd",), 0.05)[0]
    once = result_of(tensors).pvalues
    columns = {"x": LABELS.repeat(3), "who": [f"p{index:02d}" for index in np.arange(40).repeat(3)]}
    thrice = result_of(tensors.repeat(3, axis=0), columns, person="who").pvalues
    np.testing.assert_allclose(thrice[["n", *P_COLUMNS]], once[["n", *P_COLUMNS]])


def test_the_frame_and_the_unit_do_not_matter(rng):
    tensors, turn = tensor_sequences(rng, 40, 12), Rotation.from_rotvec([0.5, -1, 2]).as_matrix()
    # Reading undoes a factor of 1000, so the rest of this one reaches the statistics.
    before, after = (
        result_of(t, geometry="affine-invariant") for t in (tensors, 1500 * turn @ tensors @ turn.T)
    )
    np.testing.assert_allclose(after.pvalues[P_COLUMNS], before.pvalues[P_COLUMNS], atol=0.006)
    np.testing.assert_allclose(after.nodes["p_fwe"], before.nodes["p_fwe"])


def test_the_observed_labelling_is_treated_like_any_other(rng):
    tensors = tensor_sequences(rng, 8, 12)
    nulls = [
        result_of(tensors, {"x": x}, method="refit", steps=10).nulls["joint"]["a"]
        for x in ([0, 1] * 4, [0] * 4 + [1] * 4)
    ]
    np.testing.assert_allclose(*np.sort(nulls), atol=1e-3)


@pytest.mark.parametrize("adjusted", [False, True])
def test_linear_and_refit_rank_permutations_alike(rng, adjusted):
    tensors, columns = (
        tensor_sequences(rng, 40, 20),
        {"x": LABELS, "age": rng.normal(size=40) + LABELS},
    )
    options = {"test": "dcnn", "permutations": 49, "covariates": ("age",) * adjusted}
    linear, refit = (
        result_of(tensors, columns, method=method, **options).nulls["dcnn"]["a"]
        for method in ("linear", "refit")
    )
    assert stats.spearmanr(linear, refit).statistic > 0.98


def test_null_p_values_are_uniform_with_a_confounder(rng):
    rows = []
    for seed in range(120):
        age = rng.normal(size=40) + LABELS
        tensors = tensor_sequences(rng, 40, 8) + 3e-5 * np.eye(3) * age[:, None, None, None]
        results = result_of(tensors, {"x": LABELS, "age": age}, covariates=("age",), seed=seed)
        rows.append(results.pvalues[P_COLUMNS])
    for p_values in np.vstack(rows).T:
        assert stats.kstest(p_values, "uniform").pvalue > 0.002


def test_each_bundle_is_enumerated_over_its_own_subjects_or_explained(rng):
    whole = tensor_sequences(rng, 10, 10)
    bundles = {name: whole.copy() for name in ("all", "most", "one patient")}
    bundles["most"][9] = bundles["one patient"][[3, 5, 7, 8, 9]] = np.nan
    people, options = as_table({"x": LABELS[:10]}), FLAT | {"permutations": 999}
    table = permutation_test(bundles, people, group="x", **options).pvalues
    assert table["relabellings"][:2].tolist() == [252, 126]
    assert (table["p_fwe"] >= table["p"])[:2].all()
    assert table["n_1"].tolist() == [5, 4, 1]
    assert np.isnan(table["p"][2]) and "has 1 subject" in table["note"][2]

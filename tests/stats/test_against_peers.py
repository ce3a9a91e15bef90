import numpy as np
import pytest
import statsmodels.api as sm
from nilearn.mass_univariate import permuted_ols
from scipy import stats

from benchmarks.cohorts import as_table, tensor_sequences
from benchmarks.conventional import cluster_mass, conventional_tests, freedman_lane, t_statistics
from dmri_dcnn import permutation_test
from dmri_dcnn.diffusion.scalars import anisotropy
from dmri_dcnn.stats.design import DesignSpec, build_design
from dmri_dcnn.stats.effects import Effects
from dmri_dcnn.stats.pvalues import p_value


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def model_for(columns, **spec):
    design = build_design(as_table(columns), DesignSpec("x", **spec))
    return design.restrict(np.ones(len(design.table), dtype=bool)).model


def row_for(tensors, columns, **spec):
    options = {"test": "profile", "permutations": 9999, **spec}
    return permutation_test({"a": tensors}, as_table(columns), group="x", **options).pvalues.iloc[0]


def nilearn_p(x, values, confounds=None):
    result = permuted_ols(
        x[:, None] - x.mean(), values, confounds, n_perm=9999, random_state=0, verbose=0
    )
    return 10 ** -result["logp_max_t"].max()


def cohort(rng, subjects=40):
    x, tensors = np.arange(subjects) % 2, tensor_sequences(rng, subjects, 12)
    tensors[x == 1] += 5e-6 * np.eye(3)
    return x, tensors, anisotropy(tensors)


@pytest.mark.parametrize("adjusted", [False, True])
def test_p_fa_agrees_with_nilearn(rng, adjusted):
    x, tensors, fa = cohort(rng)
    age = rng.normal(size=40) + 0.5 * x
    ours = row_for(tensors, {"x": x, "age": age}, covariates=("age",) * adjusted)["p_fa"]
    theirs = nilearn_p(x, fa.mean(1, keepdims=True), age[:, None] if adjusted else None)
    assert 0.005 < theirs < 0.5
    assert ours == pytest.approx(theirs, abs=0.01)
    nuisance = sm.add_constant(age)[:, : 1 + adjusted]
    literal = freedman_lane(fa.mean(1), x, nuisance, rng, 9999)
    assert literal == pytest.approx(theirs, abs=0.01)


def test_enumerated_p_fa_equals_scipys_exact_test(rng):
    x, tensors, fa = cohort(rng, 12)
    fa = fa.mean(1)
    row = row_for(tensors, {"x": x})
    exact = stats.permutation_test((fa[x == 0], fa[x == 1]), lambda a, b: a.mean() - b.mean())
    assert row["p_fa"] == pytest.approx(exact.pvalue)
    assert (row["relabellings"], row["exact"], row["p_min"]) == (924, "yes", 2 / 924)


def test_enumerated_paired_p_fa_equals_the_sign_flip_test(rng):
    x, tensors, fa = cohort(rng, 16)
    row = row_for(tensors, {"x": x, "who": np.arange(16) // 2}, person="who")
    differences = np.diff(fa.mean(1).reshape(-1, 2))[:, 0]
    exact = stats.permutation_test((differences,), np.mean, permutation_type="samples")
    assert (row["p_fa"], row["relabellings"]) == (pytest.approx(exact.pvalue), 256)


def test_the_benchmarks_max_t_agrees_with_nilearn(rng):
    x, tensors, fa = cohort(rng)
    labels = np.vstack([x, rng.permuted(np.tile(x, (9999, 1)), axis=1)]).astype(float)
    expected = stats.ttest_ind(fa[x == 1], fa[x == 0]).statistic
    np.testing.assert_allclose(t_statistics(fa, labels[:1])[0], expected)
    ours = p_value(conventional_tests(tensors, labels)["max-t FA"])
    assert ours == pytest.approx(nilearn_p(x, fa), abs=0.02)


def test_cluster_mass_sums_the_excess_of_the_largest_run():
    threshold = stats.t.isf(0.025, 38)
    t = np.array([[3, 4, 0, 4.5, -3, -3], [-5, -5, 0, 0, 0, 3], [0, 0, 0, 0, 0, 1]])
    np.testing.assert_allclose(cluster_mass(t, 40), [7 - 2 * threshold, 10 - 2 * threshold, 0])


def test_the_omnibus_score_is_the_robust_wald_form(rng):
    model = model_for({"x": np.arange(30) % 4, "age": rng.normal(size=30)}, covariates=("age",))
    responses = model.responses(rng.normal(size=(30, 1, 2)))
    contrasts = model.contrasts(rng.permutation(30)[None])
    columns = contrasts[0, :-1]
    sums = columns @ responses.residuals[..., 0].T
    variance = columns * responses.energy[:, 0] @ columns.T
    assert responses.scores(contrasts)[0, 0] == pytest.approx(
        np.trace(sums.T @ np.linalg.solve(variance, sums))
    )


def test_effects_match_statsmodels(rng):
    x, age = np.arange(60) % 3, rng.normal(size=60)
    values = rng.normal(size=60) * (1 + x) + x + age
    effects = Effects(model_for({"x": x, "age": age}, covariates=("age",)))
    fit = sm.OLS(
        values, np.column_stack([x == 0, x == 1, x == 2, age - age.mean()]).astype(float)
    ).fit(cov_type="HC2")
    np.testing.assert_allclose(effects.means(values), fit.params[:3])
    contrast = fit.t_test([[-1, 1, 0, 0], [-1, 0, 1, 0]])
    ours = effects.difference(values[:, None])
    np.testing.assert_allclose(ours.value[:, 0], contrast.effect)
    np.testing.assert_allclose((ours.high - ours.value)[:, 0] / contrast.sd, 2.03, atol=0.02)
    d = effects.standardised(values[:, None]).value[:, 0]
    np.testing.assert_allclose(d, contrast.effect / np.sqrt(fit.scale))


def test_intervals_cover_the_truth_with_unequal_groups(rng):
    x = np.repeat([0, 1], [40, 10])
    effects = Effects(model_for({"x": x}))
    values = rng.normal(size=(50, 3000)) * (1 + x[:, None]) + x[:, None]
    difference = effects.difference(values)
    assert 0.935 < ((difference.low < 1) & (difference.high > 1)).mean() < 0.975
    length = effects.lengths(values.reshape(50, -1, 2))
    assert ((length.low < 2**0.5) & (length.high > 2**0.5))[0, 1:].mean() > 0.95


def test_several_visits_are_tested_by_each_persons_own_slope(rng):
    time, person = np.tile([0.0, 1, 2, 3], 8), np.repeat(np.arange(8), 4)
    tensors = tensor_sequences(rng, 32, 8)
    tensors += 1e-5 * np.eye(3) * (rng.normal(0.5, 1, 8)[person] * time)[:, None, None, None]
    row = row_for(tensors, {"x": time, "who": person}, person="who", continuous=("x",))
    slopes = np.polyfit(time[:4], anisotropy(tensors).mean(1).reshape(8, 4).T, 1)[0]
    exact = stats.permutation_test((slopes,), np.mean, permutation_type="samples")
    assert (row["p_fa"], row["relabellings"]) == (pytest.approx(exact.pvalue), 256)
    interval = stats.ttest_1samp(slopes, 0).confidence_interval()
    np.testing.assert_allclose([row["fa_slope_low"], row["fa_slope_high"]], interval)


def test_a_paired_d_is_in_units_of_the_spread_between_people(rng):
    x, person = np.arange(40) % 2, np.arange(40) // 2
    values = 10 * rng.normal(size=20)[person] + x + rng.normal(size=40)
    d = Effects(model_for({"x": x, "who": person}, person="who")).standardised(values[:, None])
    assert d.value[0, 0] == pytest.approx(stats.ttest_ind(values[1::2], values[::2])[0] / 10**0.5)

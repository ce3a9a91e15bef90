import numpy as np
import pytest
from scipy import stats

from dmri_dcnn.stats.pvalues import (
    benjamini_hochberg,
    harmonic_mean,
    monte_carlo_interval,
    neg_log_p,
    p_value,
    westfall_young,
)


def test_p_counts_the_observed_and_its_ties():
    assert p_value(np.array([2.0, 1, 2 - 1e-13, 3, 0])) == 3 / 5
    assert p_value(np.array([9.0, 1, 2, 3])) == 1 / 4


def test_surprise_keeps_the_order_and_treats_entries_alike():
    values = np.random.default_rng(0).chisquare(2, 3000).round(2)
    assert (stats.rankdata(neg_log_p(values)) == stats.rankdata(values)).all()
    np.testing.assert_allclose(neg_log_p(values[::-1])[::-1], neg_log_p(values))


def test_joint_and_family_wise_p_are_exact_over_all_choices_of_the_observed():
    parts = np.random.default_rng(0).chisquare(3, (4, 200))
    rolled = [np.roll(parts, shift, axis=1) for shift in range(200)]
    assert sum(p_value(harmonic_mean([*each], [5, 1, 1, 2])) <= 0.05 for each in rolled) == 10
    assert sum(westfall_young([*each]).min() <= 0.05 for each in rolled) == 10


def test_the_correction_keeps_its_resolution_over_many_bundles():
    family = np.random.default_rng(0).chisquare(2, (72, 1000))
    family[0, 0] = 60
    assert westfall_young([*family])[0] == 1 / 1000


def test_step_down_matches_sidak_for_independent_tests():
    family = np.random.default_rng(0).random((3, 40_000))
    family[:, 0] = 1 - np.array([0.2, 0.02, 0.05])
    np.testing.assert_allclose(
        westfall_young([*family]), [0.2, 1 - 0.98**3, 1 - 0.95**2], atol=0.006
    )


def test_q_matches_scipy():
    p = np.random.default_rng(0).random(30) ** 3
    np.testing.assert_allclose(benjamini_hochberg(p), stats.false_discovery_control(p))


@pytest.mark.parametrize("reached", [0, 250, 5000])
def test_the_monte_carlo_interval_matches_scipy(reached):
    expected = stats.binomtest(reached, 5000).proportion_ci()
    np.testing.assert_allclose(
        monte_carlo_interval((reached + 1) / 5001, 5000), expected, atol=1e-9
    )

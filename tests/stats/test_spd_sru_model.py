"""``permtest --model spd-sru``, on sequences with known truth."""

import numpy as np
import pytest
from scipy import stats
from scipy.spatial.transform import Rotation

from benchmarks.cohorts import as_table, odf_sequences, tensor_sequences
from dmri_dcnn import permutation_test
from dmri_dcnn.diffusion.odfs import directions
from dmri_dcnn.diffusion.scalars import anisotropy
from dmri_dcnn.errors import InputError
from dmri_dcnn.report.references import REFERENCES
from tests.quality.profiles import profile_study, profile_table, two_groups
from tests.report.reading import Page
from tests.support import analyse

SRU = {"permutations": 99, "test": "dcnn", "model": "spd-sru", "geometry": "log-euclidean"}
HALVES = np.repeat([0, 1], 12)


def null_of(points, covariates=(), **options):
    table = as_table({"x": HALVES, **dict(covariates)})
    options = SRU | {"covariates": list(covariates)} | options
    return permutation_test({"a": points}, table, group="x", **options).nulls["dcnn"]["a"]


@pytest.mark.parametrize(
    "options", [{}, {"geometry": "affine-invariant"}, {"method": "refit", "steps": 1}]
)
def test_a_change_of_autocorrelation_is_found(options):
    rng = np.random.default_rng(0)
    tensors = np.concatenate([tensor_sequences(rng, 12, 20, r) for r in (0.4, 0.85)])
    assert null_of(tensors, **options).argmax() == 0


def test_linear_and_refit_agree_with_a_covariate_and_are_not_the_dcnn():
    rng = np.random.default_rng(0)
    tensors, age = tensor_sequences(rng, 24, 12), rng.normal(size=24) + HALVES
    linear, refit, dcnn = (
        null_of(tensors, {"age": age}, permutations=29, steps=5, **options)
        for options in ({}, {"method": "refit"}, {"model": "dcnn"})
    )
    assert stats.spearmanr(linear, refit).statistic > 0.98
    assert not np.allclose(linear, dcnn, rtol=0.1)


def test_the_frame_and_the_unit_do_not_matter():
    tensors = tensor_sequences(np.random.default_rng(0), 24, 12)
    turn = Rotation.from_rotvec([0.5, -1, 2]).as_matrix()
    # Reading undoes a factor of 1000, so the rest of this one reaches the statistic.
    np.testing.assert_allclose(null_of(1500 * turn @ tensors @ turn.T), null_of(tensors), rtol=1e-3)


@pytest.mark.parametrize("method", ["linear", "refit"])
@pytest.mark.parametrize("kind", ["odf", "scalar"])
def test_data_that_are_not_tensors_are_refused(kind, method):
    tensors = tensor_sequences(np.random.default_rng(0), 24, 6)
    points = odf_sequences(tensors, directions()) if kind == "odf" else anisotropy(tensors)
    with pytest.raises(InputError, match=r"only diffusion tensors.*Pass --model dcnn"):
        null_of(points, method=method, data="odf" if kind == "odf" else "tensor")


def test_the_report_names_the_model_that_was_run(tmp_path):
    people = two_groups(12)
    study = profile_study(tmp_path, profile_table(people["participant_id"], ("a",)), people)
    analyse(study, "--group", "group", "--model", "spd-sru", "--permutations", 99)
    page = Page(study / "out")
    text = page.text["methods-text"]
    assert "For the SPD-SRU test" in text and "for the SPD-SRU and" in text
    assert "DCNN" not in text and "Zhen" not in text
    assert REFERENCES["Chakraborty et al., 2018"] in page.text["references"]

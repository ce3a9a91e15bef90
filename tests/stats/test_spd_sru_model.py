"""``permtest --model spd-sru``, on sequences with known truth."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from scipy.spatial.transform import Rotation

from benchmarks.cohorts import analyse_arrays, as_bundle, as_table, odf_sequences, tensor_sequences
from dmri_dcnn.diffusion.odfs import directions
from dmri_dcnn.errors import InputError
from dmri_dcnn.report.references import REFERENCES
from dmri_dcnn.settings import PermtestSettings
from dmri_dcnn.stats.design import DesignSpec
from tests.quality.profiles import profile_study, profile_table, two_groups
from tests.report.reading import Page
from tests.support import analyse

SRU = PermtestSettings(permutations=99, test="dcnn", model="spd-sru", geometry="log-euclidean")
HALVES = np.repeat([0, 1], 12)


def null_of(bundle, settings=SRU, **covariates):
    bundle = as_bundle("a", bundle) if isinstance(bundle, np.ndarray) else bundle
    table, spec = as_table({"x": HALVES} | covariates), DesignSpec("x", covariates=(*covariates,))
    return analyse_arrays([bundle], table, spec, settings).nulls["dcnn"]["a"]


@pytest.mark.parametrize(
    "options", [{}, {"geometry": "affine-invariant"}, {"method": "refit", "steps": 1}]
)
def test_a_change_of_autocorrelation_is_found(options):
    rng = np.random.default_rng(0)
    tensors = np.concatenate([tensor_sequences(rng, 12, 20, r) for r in (0.4, 0.85)])
    assert null_of(tensors, replace(SRU, **options)).argmax() == 0


def test_linear_and_refit_agree_with_a_covariate_and_are_not_the_dcnn():
    rng = np.random.default_rng(0)
    tensors, age = tensor_sequences(rng, 24, 12), rng.normal(size=24) + HALVES
    linear, refit, dcnn = (
        null_of(tensors, replace(SRU, permutations=29, steps=5, **options), age=age)
        for options in ({}, {"method": "refit"}, {"model": "dcnn"})
    )
    assert stats.spearmanr(linear, refit).statistic > 0.98
    assert not np.allclose(linear, dcnn, rtol=0.1)


def test_the_frame_and_the_unit_do_not_matter():
    tensors = tensor_sequences(np.random.default_rng(0), 24, 12)
    turn = Rotation.from_rotvec([0.5, -1, 2]).as_matrix()
    np.testing.assert_allclose(null_of(1000 * turn @ tensors @ turn.T), null_of(tensors), rtol=1e-3)


@pytest.mark.parametrize("method", ["linear", "refit"])
@pytest.mark.parametrize("kind", ["odf", "scalar"])
def test_data_that_are_not_tensors_are_refused(kind, method):
    tensors = tensor_sequences(np.random.default_rng(0), 24, 6)
    bundle = as_bundle("a", odf_sequences(tensors, directions()) if kind == "odf" else tensors)
    if kind == "scalar":
        bundle = replace(bundle, kind=kind, points=bundle.fa[..., None])
    with pytest.raises(InputError, match=r"only diffusion tensors.*Pass --model dcnn"):
        null_of(bundle, replace(SRU, method=method))


def test_the_report_names_the_model_that_was_run(tmp_path):
    people = two_groups(12)
    study = profile_study(tmp_path, profile_table(people["participant_id"], ("a",)), people)
    analyse(study, "--group", "group", "--model", "spd-sru", "--permutations", 99)
    page = Page(study / "out")
    text = page.text["methods-text"]
    assert "For the SPD-SRU test" in text and "0.15 for the SPD-SRU" in text
    assert "DCNN" not in text and "Zhen" not in text
    assert REFERENCES["Chakraborty et al., 2018"] in page.text["references"]

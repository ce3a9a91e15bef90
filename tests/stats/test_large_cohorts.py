"""The sparse forms equal the dense ones, and nothing is subjects by subjects."""

import tracemalloc

import numpy as np
import pytest
from scipy import stats

from benchmarks.cohorts import as_table
from dmri_dcnn.io.datasets.participants import join_participants
from dmri_dcnn.io.datasets.scans import Scan
from dmri_dcnn.stats.balance import unadjusted_differences
from dmri_dcnn.stats.design import DesignSpec, build_design
from dmri_dcnn.stats.effects import Effects
from dmri_dcnn.stats.linear_model import residualize
from dmri_dcnn.stats.profile import ChangeKind, ProfileTest

QUESTIONS = {
    "plain": DesignSpec("group", covariates=("age",)),
    "twins": DesignSpec("group", covariates=("age",), blocks="pair"),
    "visits": DesignSpec("group", person="pair"),
    "averaged": DesignSpec("kind", person="pair"),
}


def design_and_model(count, spec):
    rng, pair = np.random.default_rng(0), np.arange(count) // 2
    age = rng.normal(size=count)
    age[0] = 300  # Nearly all of this covariate's leverage.
    columns = {"group": np.arange(count) % 2, "pair": pair, "kind": pair % 2, "age": age}
    design = build_design(as_table(columns), spec)
    return design, design.restrict(np.ones(count, dtype=bool)).model


@pytest.mark.parametrize("name", ["plain", "twins"])
def test_intervals_have_bell_and_mccaffreys_degrees_of_freedom(name):
    model = design_and_model(30, QUESTIONS[name])[1]
    nuisance = np.hstack([model.blocks[:, None] == np.unique(model.blocks), model.covariates])
    whole = np.hstack([nuisance, model.predictor[:, 1:]])
    values = np.random.default_rng(1).normal(size=(30, 1))
    estimator, leaves = np.linalg.pinv(whole)[-1], np.eye(30) - whole @ np.linalg.pinv(whole)
    weighted = (estimator / np.sqrt(leaves.diagonal()))[:, None] * leaves
    sizes = np.linalg.eigvalsh(weighted @ weighted.T)
    margin = stats.t(sizes.sum() ** 2 / (sizes @ sizes)).ppf(0.975) * np.linalg.norm(
        weighted @ values
    )
    difference = Effects(model).difference(values)
    np.testing.assert_allclose(difference.high[0], estimator @ values + margin, rtol=1e-9)
    residuals = values - nuisance @ np.linalg.lstsq(nuisance, values)[0]
    np.testing.assert_allclose(residualize(model.nuisance, values), residuals, atol=1e-12)


@pytest.mark.parametrize("spec", QUESTIONS.values(), ids=QUESTIONS)
def test_memory_is_far_below_one_value_per_pair_of_subjects(spec):
    count = 6000
    values = np.random.default_rng(1).normal(size=(count, 4, 1))
    tracemalloc.start()
    design, model = design_and_model(count, spec)
    unadjusted_differences(design)
    scan = ProfileTest(ChangeKind("FA", [values], 1).averaged(model), model)
    scan.evidence(model.contrasts(np.arange(len(model.blocks))[None]))
    Effects(model).standardised(model.average(values[..., 0]))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < count**2


def test_people_are_joined_through_a_chain_of_ids(tmp_path):
    """b's two scans tie a, by one ID, to c, by another."""
    scans = [Scan("a"), Scan("b_ses-1", "b", "1"), Scan("b_ses-2", "b", "2"), Scan("c"), Scan("d")]
    rows = (f"{scan.id},{person}\n" for scan, person in zip(scans, "xxyyz", strict=True))
    (tmp_path / "table.csv").write_text("participant_id,person_id\n" + "".join(rows))
    joined = join_participants(tmp_path / "table.csv", scans)
    assert joined.table[joined.person].tolist() == ["a", "a", "a", "a", "d"]

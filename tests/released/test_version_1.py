"""What release 0.1 stored opens whole, and gives the same numbers where the method is the same."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dmri_dcnn
from dmri_dcnn.io.store.results import read_results
from tests.support import command, read_tsv

TEST = "--group", "group", "--permutations", 199, "--jobs", 1
OF_THE_STATISTIC = [
    *("p", "p_fwe", "q", "p_dcnn", "p_dcnn_unadjusted", "p_profile", "p_low", "p_high"),
    *("driver", "peak_node"),
]
ANALYSES = {
    "scans/results/group_tensor_permutations-199": ("--study", "scans"),
    "scans/results/group_odf_permutations-199": ("--study", "scans", "--data", "odf"),
    "tables/results/group_tensor_covariates-age_permutations-199": (
        *("--study", "tables", "--covariates", "age"),
    ),
}


@pytest.fixture(params=["with inputs", "without inputs"])
def studies(released, request):
    if request.param == "without inputs":
        shutil.rmtree("scans/tracula")
        Path("tables/nodes.csv").unlink()


def assert_same(table, expected, tolerance=1e-5):
    pd.testing.assert_frame_equal(table[expected.columns], expected, rtol=tolerance, atol=1e-9)


@pytest.mark.parametrize("stored", ANALYSES)
def test_a_test_gives_the_stored_effects_and_subjects(studies, stored):
    log = command("permtest", *ANALYSES[stored], *TEST, "--out", "again").stderr
    assert "Fitting" not in log and "Sampling" not in log
    for name in ("pvalues.tsv", "nodes.tsv", "subjects.tsv"):
        table, expected = read_tsv(Path("again", name)), read_tsv(Path(stored, name))
        assert {*expected} <= {*table}
        assert_same(table, expected.drop(columns=OF_THE_STATISTIC, errors="ignore"))


@pytest.mark.parametrize("stored", ANALYSES)
def test_stored_results_open_with_their_own_p_values(released, stored):
    results, expected = read_results(Path(stored)), read_tsv(Path(stored, "pvalues.tsv"))
    assert_same(results.pvalues, expected.select_dtypes("number").dropna(axis=1), 0)
    assert results.measures.empty and results.overall.empty


def test_stored_results_get_a_report(studies):
    for study in ("scans", "tables"):
        command("report", "--study", study, "--jobs", 1)
    for stored in ANALYSES:
        assert "lh.cst" in Path(stored, "report.html").read_text()
    assert not list(Path().rglob("earlier")) and not list(Path().rglob(".written"))


def test_the_sequences_are_whole(studies):
    command("export", "--study", "scans", "--out", "export.csv")
    expected = pd.read_csv("expected/export.csv")
    assert_same(pd.read_csv("export.csv"), expected, 1e-12)
    tensors = dmri_dcnn.open_study("scans").sequences()["lh.cst"]
    stored = expected.query("tractID == 'lh.cst'")
    np.testing.assert_allclose(tensors[..., 0, 1].ravel(), stored["dxy"], rtol=1e-7)
    assert dmri_dcnn.open_study("scans").sequences("odf")["lh.cst"].shape == (8, 8, 362)


@pytest.mark.parametrize("model", ["bundle-model", "scan-model"])
def test_a_model_gives_the_stored_predictions(released, model):
    shutil.rmtree("scans/predictions")
    command("predict", model, "--study", "scans", "--out", "again.tsv", "--jobs", 1)
    assert_same(read_tsv("again.tsv"), read_tsv(f"expected/{model}.tsv"), 1e-4)


def test_signals_are_not_resampled_again(released):
    measures = Path("scans/resampling.tsv").read_bytes()
    log = command("resample-healpix", "--study", "scans", "--aligned", "--order", 2).stderr
    assert "Resampling:" not in log and Path("scans/resampling.tsv").read_bytes() == measures


@pytest.mark.parametrize("deleted", [(), ("figures",)])
def test_new_results_move_the_stored_ones_aside_with_their_report(released, deleted):
    stored = Path(next(iter(ANALYSES)))
    for name in deleted:
        shutil.rmtree(stored / name)
    before = {file.relative_to(stored): file.read_bytes() for file in stored.rglob("*.*")}
    settings = Path("scans/study.toml")
    settings.write_text(settings.read_text().replace("exclude = []", 'exclude = ["sub-001"]'))
    command("permtest", "--study", "scans", *TEST)
    (earlier,) = (stored / "earlier").iterdir()
    assert {name: (earlier / name).read_bytes() for name in before} == before
    assert not (stored / "report.html").exists() and not (stored / "figures").exists()
    command("report", stored, "--study", "scans")

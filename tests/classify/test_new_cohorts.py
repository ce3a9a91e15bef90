"""Bundle classifiers trained on one TRACULA tree, and applied to another."""

from dataclasses import replace

import numpy as np
import pytest

from dmri_dcnn.inference.embedding import Embedding
from dmri_dcnn.pipelines.classify.bundle_dataset import open_bundles
from dmri_dcnn.pipelines.classify.new_bundles import bundles_for
from dmri_dcnn.pipelines.classify.predict import load_model
from dmri_dcnn.pipelines.execution.executor import Executor
from dmri_dcnn.pipelines.study.demo import write_cohort
from dmri_dcnn.pipelines.study.workspace import Workspace
from dmri_dcnn.simulation.cohort import Change, Group
from tests.classify.test_bundle_commands import QUICK, predict
from tests.support import SMALL_PROTOCOL, command, init_tracula, read_tsv

TILT = {"lh.cst": Change(tilt_degrees=25, width=0.2)}


def make_study(folder, per_group, seed, protocol=SMALL_PROTOCOL, **everyone):
    groups = {"control": Group(**everyone), "patient": Group(changes=TILT, **everyone)}
    write_cohort(folder, protocol, groups, per_group, seed, jobs=1)
    init_tracula(folder / "study", folder)
    return folder / "study"


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return make_study(tmp_path_factory.mktemp("training"), 8, seed=0)


@pytest.fixture(scope="module", params=["tensor", "odf"])
def model(request, study):
    options = "--group", "group", "--model", "dcnn", "--data", request.param, "--validation", 0
    command("train", "--study", study, *options, *QUICK, "--out", study / request.param)
    return study / request.param


def test_new_scans_are_brought_into_the_models_frame(model, tmp_path):
    """In their own frame they would all be tilted, and have fewer nodes. One runs backwards."""
    bundles = dict(SMALL_PROTOCOL.bundles)
    bundles["lh.cst"] = bundles["lh.cst"][::-1]
    protocol = replace(SMALL_PROTOCOL, bundles=bundles)
    write_cohort(tmp_path / "backwards", protocol, {"control": Group()}, 1, seed=2, jobs=1)
    new = make_study(tmp_path, 3, seed=1, pitch_degrees=25, size=0.85)
    (tmp_path / "tracula/sub-001").rename(tmp_path / "replaced")
    (tmp_path / "backwards/tracula/sub-001").rename(tmp_path / "tracula/sub-001")
    table, log = predict(model, new)
    assert table["predicted"].tolist() == ["control", "patient"] * 3
    assert "far from the template" not in log

    settings = new / "study.toml"
    others = ", ".join(f'"sub-00{number}"' for number in range(1, 6))
    settings.write_text(settings.read_text().replace("exclude = []", f"exclude = [{others}]"))
    alone = predict(model, new)[0]
    assert alone.index.tolist() == ["sub-006"]
    assert alone["prob_patient"].item() == pytest.approx(table["prob_patient"]["sub-006"], abs=1e-6)


def test_training_scans_are_read_as_they_were_in_training(model, study):
    stored, study = load_model(model), Workspace.open(study, Executor(1))
    embedding = Embedding(*stored.preprocessing)
    again = bundles_for(study, stored.settings.data, embedding)
    first = embedding.examples(open_bundles(study, stored.settings).sequences, again.scans)
    np.testing.assert_allclose(again.inputs, first, atol=0.02 * first.std())


def test_scans_of_another_shell_are_not_classified(model, tmp_path):
    new = make_study(tmp_path, 1, 1, replace(SMALL_PROTOCOL, shells=(700,)))
    assert "sub-002: It was fitted to b = 700, but the model's scans to b = 1000" in predict(
        model, new, status=1
    )


def test_a_model_of_scans_refuses_profile_tables(model, study, tmp_path):
    for stage in ("fit-tensors", "bundle-seq"):
        command(stage, "--study", study, "--jobs", 1)
    command("export", "--study", study, "--out", tmp_path / "nodes.tsv")
    inputs = "--profiles", tmp_path / "nodes.tsv", "--participants", study / "../participants.tsv"
    command("init", tmp_path, *inputs)
    assert "this is a study of profile tables" in predict(model, tmp_path, status=1)


def test_odfs_are_evaluated_beside_the_fa_baseline(study, tmp_path):
    options = "--group", "group", "--model", "dcnn", "--data", "odf", "--scheme", "cv", "--folds", 2
    command("evaluate", "--study", study, *options, *QUICK, "--out", tmp_path)
    auc = read_tsv(tmp_path / "metrics.tsv", index_col="model")["auc"]
    assert auc["dcnn"] > 0.85 > auc["sparse-logistic"]
    assert read_tsv(tmp_path / "contributions.tsv")["bundle"][0] == "lh.cst"

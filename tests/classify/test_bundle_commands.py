"""train, evaluate and predict on tables of profiles."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from benchmarks.cohorts import as_table, tensor_sequences, write_tables
from dmri_dcnn.pipelines.classify import fold
from dmri_dcnn.training import classify
from tests.support import command, read_tsv

QUICK = "--epochs", 40, "--jobs", 1
LEVELS = np.array(["control", "=AD", "PD"])


def make_study(folder, seed, subjects=45, nodes=16, edit=lambda table: table):
    """AD has a higher RD in bundle a, and PD a higher AD in b. Bundle c says nothing."""
    rng, labels = np.random.default_rng(seed), np.arange(subjects) % 3
    bundles = {name: tensor_sequences(rng, subjects, nodes) for name in "abc"}
    for label, name, change in ((1, "a", [1.35, 1.35, 1]), (2, "b", [1, 1, 1.25])):
        values, vectors = np.linalg.eigh(bundles[name][labels == label])
        bundles[name][labels == label] = vectors * (values * change)[..., None, :] @ vectors.mT
    order = np.arange(subjects)
    columns = {"dx": LEVELS[labels], "site": order // 15, "family": order // 6 * 3 + labels}
    table = as_table(columns | {"ward": labels == 0, "age": rng.uniform(50, 80, subjects)})
    inputs = write_tables(folder / "data", bundles, table)
    edit(pd.read_csv(inputs[1])).to_csv(inputs[1], index=False)
    command("init", folder, *inputs)
    return folder


def without_some_bundles(table):
    lost = table["subjectID"].str[-1].isin([*"05"]) & (table["tractID"] == "c")
    return table[~lost]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return make_study(tmp_path_factory.mktemp("study"), 0, edit=without_some_bundles)


def train(study, out, *more, status=0):
    options = "--study", study, "--group", "dx", "--model", "dcnn", "--out", out
    return command("train", *options, *QUICK, *more, status=status)


def evaluate(study, out, *more, status=0):
    options = "--study", study, "--group", "dx", "--model", "dcnn", "--out", out
    return command("evaluate", *options, *QUICK, *more, status=status)


def predict(model, study, status=0):
    result = command("predict", model, "--study", study, "--out", study / "p.tsv", status=status)
    return result.stderr if status else (read_tsv(study / "p.tsv", index_col=0), result.stderr)


@pytest.fixture(scope="module")
def model(study):
    result = train(study, study / "model")
    assert "sparse-logistic" in result.stdout
    return study / "model"


def test_three_classes_are_told_apart_by_the_right_bundles(study, tmp_path):
    evaluate(
        study, tmp_path, "--scheme", "cv", "--folds", 3, "--person", "family", "--model", "spd-sru"
    )
    metrics = read_tsv(tmp_path / "metrics.tsv", index_col="model")
    assert list(metrics.index) == ["dcnn", "spd-sru", "sparse-logistic", "site-only", "majority"]
    assert (metrics["balanced_accuracy"][:2] > 0.85).all() and (metrics["n"] == 24).all()
    assert metrics.loc["majority", "balanced_accuracy"] == pytest.approx(1 / 3)
    shares = read_tsv(tmp_path / "contributions.tsv").pivot(index="bundle", columns="model")[
        "share"
    ]
    assert (shares.loc["c"] < 0.1).all() and np.allclose(shares.sum(), 1)
    predictions = read_tsv(tmp_path / "predictions.tsv").query("model == 'dcnn'")
    assert predictions["participant_id"].is_unique and len(predictions) == 45
    assert {*predictions["true"]} == {"control", "'=AD", "PD"}
    for name in ("roc", "confusion", "contributions"):
        assert (tmp_path / f"{name}.png").read_bytes().startswith(b"\x89PNG")


def test_shuffled_labels_give_chance(study, tmp_path):
    evaluate(study, tmp_path, "--scheme", "site", "--shuffle-labels")
    assert read_tsv(tmp_path / "metrics.tsv")["auc"][0] == pytest.approx(0.5, abs=0.2)
    assert len(read_tsv(tmp_path / "sites.tsv").query("model == 'dcnn'")) == 9


def test_folds_are_kept_until_a_label_changes(study, tmp_path):
    study = shutil.copytree(study, tmp_path / "copy")
    options = "--levels", "control,pd", "--bundles", "b", "--balance", "mixup", "--repeats"
    assert "1 done, 0 up to date" in evaluate(study, tmp_path, *options, 1).stderr
    assert "1 done, 1 up to date" in evaluate(study, tmp_path, *options, 2).stderr
    row = read_tsv(tmp_path / "metrics.tsv").iloc[0]
    rounds = read_tsv(tmp_path / "predictions.tsv").query("model == 'dcnn'").groupby("round")
    aucs = [roc_auc_score(rows["true"] == "PD", rows["prob_PD"]) for _, rows in rounds]
    assert row["positive"] == "PD" and row["auc"] == pytest.approx(np.mean(aucs))
    people = study / "data" / "participants.csv"
    people.write_text(people.read_text().replace("control", "PD", 1))
    assert "2 done, 0 up to date" in evaluate(study, tmp_path, *options, 2).stderr


def test_a_test_scans_data_do_not_reach_the_others_predictions(study, tmp_path):
    def predictions(study):
        evaluate(study, tmp_path, "--repeats", 1, "--epochs", 10)
        return read_tsv(tmp_path / "predictions.tsv", index_col="participant_id").filter(
            like="prob"
        )

    before = predictions(study)
    changed = before.index[0]

    def edit(table):
        table.loc[table["subjectID"] == changed, ["dxx", "dyy", "dzz"]] *= 3
        return without_some_bundles(table)

    after = predictions(make_study(tmp_path / "changed", 0, edit=edit))
    assert not np.allclose(before.loc[changed], after.loc[changed])
    pd.testing.assert_frame_equal(before.drop(changed), after.drop(changed), atol=1e-6)


def test_a_model_classifies_another_study_whoever_else_is_in_it(model, tmp_path):
    table, _ = predict(model, make_study(tmp_path / "new", 1, edit=without_some_bundles))
    truth = np.array(["control", "'=AD", "PD"])[np.arange(45) % 3]
    assert (table["predicted"] == truth).mean() > 0.85
    assert list(table)[:4] == ["predicted", "prob_control", "prob_=AD", "prob_PD"]
    parts = read_tsv(tmp_path / "new" / "p_contributions.tsv", index_col=[0, 1])
    assert parts.loc["sub-0000", "c"].isna().all() and table["bundles"]["sub-0000"] == 2
    alone = make_study(tmp_path / "one", 1, edit=lambda rows: rows.query("subjectID == 'sub-0007'"))
    pd.testing.assert_frame_equal(predict(model, alone)[0], table.loc[["sub-0007"]], atol=1e-5)


def eigenvalues_only(table):
    return table.iloc[:, :3].assign(ad=table["dxx"] + table["dyy"], rd=table["dzz"])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"nodes": 32}, "a has 32 nodes, but the model's had 16"),
        ({"edit": lambda rows: rows.query("nodeID > 0")}, "a has 15 nodes"),
        ({"edit": eigenvalues_only}, "trained on tensors, but a holds AD and RD"),
        ({"edit": lambda rows: rows.assign(tractID="x" + rows["tractID"])}, "has only xa, xb, xc"),
    ],
)
def test_a_study_that_the_model_does_not_fit_is_refused(model, tmp_path, changes, message):
    assert message in predict(model, make_study(tmp_path, 1, 6, **changes), status=1)


def test_scans_unlike_the_training_set_are_named(model, tmp_path):
    def edit(table):
        table.loc[table["subjectID"] == "sub-0002", table.columns[3:]] *= 2
        return table

    assert (
        "their predictions: sub-0002." in predict(model, make_study(tmp_path, 1, 6, edit=edit))[1]
    )


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        ("model.safetensors", lambda data: data[:-9], "missing, damaged or from another model"),
        ("model.json", lambda data: data[:99], "is damaged"),
        ("model.json", lambda data: data.replace(b'"both"', b'"tangent"'), "does not describe"),
        ("model.json", lambda data: data.replace(b'version": 1', b'version": 9'), "Upgrade"),
    ],
)
def test_a_damaged_model_is_refused(study, model, tmp_path, file, damage, message):
    copy = shutil.copytree(model, tmp_path / "model")
    (copy / file).write_bytes(damage((copy / file).read_bytes()))
    assert message in predict(copy, study, status=1)


def test_predictions_never_replace_an_input(study, model):
    people = study / "data" / "participants.csv"
    for out in (people, model / "model", model / "history.tsv"):
        result = command("predict", model, "--study", study, "--out", out, status=1)
        assert "which this command did not write" in result.stderr


def test_predictions_that_became_the_participants_table_are_not_replaced(model, tmp_path):
    predict(model, make_study(tmp_path, 1, 6))
    inputs = "--profiles", tmp_path / "data/nodes.csv", "--participants", tmp_path / "p.tsv"
    command("init", tmp_path, *inputs, "--force")
    assert "is one of the inputs" in predict(model, tmp_path, status=1)


@pytest.mark.parametrize(
    ("verb", "name", "message"),
    [
        (train, "model.json", "model.json is damaged or is another program's"),
        (evaluate, "sites.tsv", "holds sites.tsv"),
    ],
)
def test_the_users_files_are_not_replaced(study, tmp_path, verb, name, message):
    (tmp_path / name).write_text('{"mine": 1}')
    assert message in verb(study, tmp_path, "--epochs", 1, status=1).stderr
    assert (tmp_path / name).read_text() == '{"mine": 1}'


def test_profiles_that_run_the_other_way_are_refused(real_data, tmp_path):
    nodes = pd.read_csv(real_data / "als/nodes.csv").query("tractID == 'Right Corticospinal'")
    for name, table in ("same", nodes), ("turned", nodes.assign(nodeID=99 - nodes["nodeID"])):
        table.to_csv(tmp_path / f"{name}.csv")
        people = "--participants", real_data / "als/subjects.csv"
        command("init", tmp_path / name, "--profiles", tmp_path / f"{name}.csv", *people)
    train(tmp_path / "same", tmp_path / "model", "--group", "class")
    assert predict(tmp_path / "model", tmp_path / "same")[0]["predicted"].notna().all()
    assert "from its other end" in predict(tmp_path / "model", tmp_path / "turned", status=1)


def test_validation_figures_follow_the_site_column(tmp_path):
    study, people = make_study(tmp_path, 0, 24, 8), tmp_path / "data/participants.csv"
    before = train(study, tmp_path / "model").stdout
    table = pd.read_csv(people)
    table.assign(site=table["dx"].where(table.index > 0)).to_csv(people, index=False)
    assert train(study, tmp_path / "model").stdout != before
    log = evaluate(study, tmp_path, "--scheme", "site", status=1).stderr
    assert "'site' is empty for sub-0000" in log
    assert "all but determines" in evaluate(study, tmp_path, "--shuffle-labels", status=1).stderr
    across = "--shuffle-labels", "--site", "none", "--repeats", 1
    assert "are shuffled, which changes" in evaluate(study, tmp_path, *across).stderr


def test_person_may_join_people_but_not_part_them(tmp_path):
    study, people = make_study(tmp_path, 0, 24, 8), tmp_path / "data/participants.csv"
    table = pd.read_csv(people)
    table.assign(person_id=table.index % 12).to_csv(people, index=False)
    log = evaluate(study, tmp_path, "--person", "family", status=1).stderr
    assert "would treat them as different people" in log


def test_interrupted_training_resumes_to_the_same_weights(study, model, tmp_path, monkeypatch):
    monkeypatch.setattr(fold, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    with monkeypatch.context() as patch:
        schedule = classify._one_cycle

        def interrupted(progress):
            if progress > 0.5:
                raise KeyboardInterrupt
            return schedule(progress)

        patch.setattr(classify, "_one_cycle", interrupted)
        train(study, tmp_path, status=130)
    assert "holds no finished model" in predict(tmp_path, study, status=1)
    assert "Resuming after epoch 20" in train(study, tmp_path).stderr
    digests = [
        json.loads((out / "model.json").read_text())["weights_sha256"] for out in (model, tmp_path)
    ]
    assert digests[0] == digests[1] and not list(tmp_path.glob("*checkpoint*"))


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ("--group age", 1, "a quantity cannot be classified"),
        ("--levels control", 1, "is 'control' for everyone"),
        ("--scheme site --site ward", 1, "No one outside site 'False' is '=AD'"),
        ("--bundles z", 1, "There is no bundle 'z'"),
        ("--model gevnet", 2, "separately"),
        ("--model cnn", 2, "--model takes ablation"),
        ("--folds 3", 2, "is for --scheme cv only"),
    ],
)
def test_a_question_that_cannot_be_answered_says_why(study, tmp_path, options, status, message):
    assert message in evaluate(study, tmp_path, *options.split(), status=status).stderr


def test_a_site_that_predicts_the_diagnosis_is_a_warning(study, tmp_path):
    log = evaluate(study, tmp_path, "--site", "ward", "--epochs", 1, "--test-share", 0.5).stderr
    assert "'ward' alone predicts 'dx'" in log

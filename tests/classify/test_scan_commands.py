"""train, evaluate and predict on raw scans."""

import json

import numpy as np
import pytest

from benchmarks.ablation import write_phantoms
from dmri_dcnn.settings import SCAN_MODELS
from tests.classify.test_bundle_commands import predict
from tests.signals.conftest import SITES
from tests.signals.phantoms import Scanner, files_of, pose, resample, start_study, write_scan
from tests.support import command, read_tsv


def phantom_study(folder, per_class, seed):
    command("init", folder, *write_phantoms(folder / "scans", per_class, side=8, seed=seed))
    return folder


def test_ckn2_and_gevnet_learn_angle_and_texture_and_classify_new_scans(tmp_path):
    study = phantom_study(tmp_path / "training", 60, seed=0)
    resample(study, "--aligned")
    options = "--group", "class", "--model", "ckn2+gevnet", "--jobs", 1
    command("train", "--study", study, *options, "--out", tmp_path / "model")
    new = phantom_study(tmp_path / "new", 10, seed=1)
    command("predict", tmp_path / "model", "--study", new, "--out", new / "p.tsv", "--jobs", 1)
    truth = read_tsv(new / "scans/participants.tsv")["class"]
    assert (read_tsv(new / "p.tsv")["predicted"] == truth).mean() > 0.75


@pytest.fixture(scope="module")
def harmonised(tmp_path_factory):
    folder, people = tmp_path_factory.mktemp("sites"), {}
    for site, scanner in SITES.items():
        for number in range(8):
            write_scan(folder / f"{site}{number}", scanner, len(people), lesion=number > 4)
            people[f"{site}{number}"] = {"site": site, "dx": ["control", "patient"][number > 4]}
    study = start_study(folder, people)
    resample(study, "--voxel-size", 12)
    options = "--study", study, "--group", "dx", "--jobs", 1
    command("harmonize", *options, "--site", "site", "--reference", "control")
    command("train", *options, "--model", "ckn2+gevnet", "--epochs", 2, "--out", study / "model")
    return study


def predict_one(study, scan, *more, status=0):
    named = [word for role, path in files_of(scan).paths.items() for word in (f"--{role}", path)]
    out = scan / "p.tsv"
    result = command("predict", study / "model", *named, "--out", out, *more, status=status)
    return result.stderr if status else read_tsv(out, index_col=0)


def test_one_raw_scan_is_classified_as_it_is_in_a_study(harmonised):
    table, log = predict(harmonised / "model", harmonised)
    assert "16 scan(s) have the IDs of scans that the model was trained on" in log
    alone = predict_one(harmonised, harmonised.parent / "Bern6", "--site", "bern", "--id", "x")
    assert alone.loc["x", "prob_patient"] == pytest.approx(table.loc["Bern6", "prob_patient"])
    description = json.loads((harmonised / "model/model.json").read_text())
    assert description["preprocessing"]["sites"] == ["Bern", "Oslo"]


@pytest.mark.parametrize(
    ("scanner", "head", "options", "message"),
    [
        (Scanner(), None, (), "the scan's is not given"),
        (Scanner(), None, ("--site", "Rome"), "knows Bern, Oslo but not 'Rome'"),
        (Scanner(shells=(2000,)), None, ("--site", "Oslo"), "2000"),
        (Scanner(directions=12), None, ("--site", "Oslo"), "too few directions"),
        (Scanner(), pose(scale=0.45), ("--site", "Oslo"), "Registration to the template failed"),
    ],
)
def test_a_scan_that_the_model_does_not_fit_is_refused(
    harmonised, tmp_path, scanner, head, options, message
):
    scan = write_scan(tmp_path, scanner, 0, head)
    assert message in predict_one(harmonised, scan, *options, status=1)


def test_one_command_gives_the_ablation_table(harmonised, tmp_path):
    options = "--group", "dx", "--model", "ablation", "--repeats", 1, "--balance", "mixup"
    quick = "--epochs", 1, "--jobs", 1
    command("evaluate", "--study", harmonised, *options, *quick, "--out", tmp_path)
    metrics = read_tsv(tmp_path / "metrics.tsv", index_col="model")
    assert list(metrics.index) == [*SCAN_MODELS, "site-only", "majority"]
    assert metrics["auc"].between(0, 1).all() and (metrics["n"] == 3).all()


def test_a_harmonised_study_cannot_leave_a_site_out(harmonised):
    options = "--group", "dx", "--model", "ckn2", "--scheme", "site", "--jobs", 1
    assert (
        "harmonize --off" in command("evaluate", "--study", harmonised, *options, status=1).stderr
    )


def test_an_evaluation_says_how_its_scans_were_prepared(harmonised):
    options = "--group", "dx", "--model", "gevnet", "--repeats", 1, "--epochs", 1, "--jobs", 1
    (harmonised / "resampling.tsv").unlink()
    command("evaluate", "--study", harmonised, *options)
    (path,) = harmonised.glob("results/dx_gevnet_shell-1000_order-6_harmonized-site_*/metrics.json")
    assert json.loads(path.read_text())["preparation"]["harmonized"] == "site"
    assert len(read_tsv(harmonised / "resampling.tsv")) == 16


def test_given_transforms_are_found_from_any_folder(harmonised, tmp_path):
    files = harmonised.parent
    inputs = "--manifest", files / "manifest.tsv", "--participants", files / "participants.tsv"
    command("init", tmp_path, *inputs)
    for scan in read_tsv(files / "manifest.tsv")["participant_id"]:
        np.savetxt(tmp_path / f"{scan}.txt", np.eye(4))
    template = "--template", harmonised / "template/template.nii.gz", "--voxel-size", 12
    resample(
        tmp_path, *template, "--transform", tmp_path / "{id}.txt", "--transform-format", "mrtrix"
    )
    options = "--group", "dx", "--model", "gevnet", "--epochs", 1, "--out", tmp_path / "model"
    command("train", "--study", tmp_path, *options)
    table, log = predict(tmp_path / "model", tmp_path)
    assert table["predicted"].notna().all() and "has no transform" not in log

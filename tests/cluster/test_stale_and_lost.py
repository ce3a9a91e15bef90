"""No stale number passes for a current one, and no file of the user's is lost."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dmri_dcnn.errors import InputError
from dmri_dcnn.io.store.study import Study, read_study
from dmri_dcnn.pipelines.classify import evaluate
from dmri_dcnn.pipelines.sequences import fit_tensors
from tests.cluster.support import QUICK, tables
from tests.support import analyse, command, read_tsv

PROGRAM = Path(sys.executable).with_name("dmri-dcnn")
EVALUATE = "evaluate", "--group=group", "--model=dcnn", "--epochs=2", "--repeats=1"


@pytest.fixture
def lab(profiles_folder, small_tree):
    """A folder with nodes.csv and people.tsv, and their study beside them."""
    shutil.copy(small_tree / "participants.tsv", profiles_folder / "people.tsv")
    init(profiles_folder)
    return profiles_folder


def init(lab, *more, table="people.tsv"):
    inputs = "--profiles", lab / "nodes.csv", "--participants", lab / table
    return command("init", lab / "study", *inputs, *more)


def exclude(study, text='exclude = ["sub-001"]'):
    settings = study / "study.toml"
    settings.write_text(settings.read_text().replace("exclude = []", text))


def test_a_forced_fit_with_other_numbers_reaches_the_results(sampled_study, monkeypatch):
    before, fit = analyse(sampled_study, *QUICK, verb="permtest")[0], fit_tensors.fit_tensors

    def doubled(signal, *rest):
        return fit(np.square(signal / signal.max()), *rest)

    monkeypatch.setattr(fit_tensors, "fit_tensors", doubled)
    command("fit-tensors", "--study", sampled_study, "--force", "--jobs", 1)
    after = analyse(sampled_study, *QUICK, verb="permtest")[0]
    np.testing.assert_allclose(after["md_mean_control"], 2 * before["md_mean_control"], rtol=0.05)


def test_profiles_replaced_during_an_evaluation_stop_it_and_no_fold_is_kept(lab, monkeypatch):
    plan = evaluate.plan

    def after_a_change(*arguments):
        pd.read_csv(lab / "nodes.csv").query("nodeID > 1").to_csv(lab / "nodes.csv")
        command("export", "--study", lab / "study")
        return plan(*arguments)

    monkeypatch.setattr(evaluate, "plan", after_a_change)
    log = command(*EVALUATE, "--study", lab / "study", "--jobs", 1, status=1).stderr
    assert "sequences.h5 changed while it was in use" in log
    assert not [*lab.glob("study/folds/*/*"), *lab.glob("study/results/*/*")]


def test_a_link_is_followed_anew_each_time(lab):
    (lab / "current.tsv").symlink_to("people.tsv")
    init(lab, "--force", table="current.tsv")
    read_tsv(lab / "people.tsv")[1:].to_csv(lab / "corrected.tsv", sep="\t", index=False)
    (lab / "current.tsv").unlink()
    (lab / "current.tsv").symlink_to("corrected.tsv")
    assert (analyse(lab / "study", *QUICK, verb="permtest")[0]["n"] == 7).all()


def test_inputs_beside_a_study_move_with_it_or_stay_behind(lab, tmp_path):
    copy = shutil.copytree(lab, tmp_path / "copy")
    assert read_study(copy / "study").participants == copy / "people.tsv"
    alone = shutil.copytree(lab / "study", tmp_path / "elsewhere/study")
    assert read_study(alone).participants == lab / "people.tsv"


def test_a_copy_never_takes_a_strangers_table_for_its_own(lab, tmp_path):
    copy = shutil.copytree(lab, tmp_path / "copy")
    (copy / "people.tsv").write_text("edited")
    assert read_study(copy / "study").participants == copy / "people.tsv"
    for change in (lambda file: file.write_text("another"), Path.unlink):
        change(copy / "nodes.csv")
        with pytest.raises(InputError, match=f"{copy}/people.tsv differs from {lab}/people.tsv"):
            read_study(copy / "study")
    settings = copy / "study/study.toml"
    settings.write_text(settings.read_text().replace("made_in", "# made_in"))
    assert read_study(copy / "study").participants == copy / "people.tsv"


def test_a_copied_folder_of_inputs_is_told_from_a_strangers(lab, tmp_path):
    command(
        "init", lab / "study", "--profiles", lab, "--participants", lab / "people.tsv", "--force"
    )
    copy = shutil.copytree(lab, tmp_path / "copy")
    (copy / "people.tsv").write_text("edited")
    assert read_study(copy / "study").source == copy
    (copy / "nodes.csv").write_text("another")
    with pytest.raises(InputError, match="differs from"):
        read_study(copy / "study")


@pytest.mark.parametrize(
    ("words", "mine"),
    [
        (("fit-tensors", "ONE SCAN", "--out", "out"), "out/fa.nii.gz"),
        (("fit-odfs", "ONE SCAN", "--out", "out"), "out/odf.json"),
        (("resample-healpix", "ONE SCAN", "--out", "out/pixels.nii"), "out/pixels.nii"),
        (("resample-healpix", "--aligned"), "resampling.tsv"),
        (("run", *QUICK, "--out", "out"), "out/figures/profiles.pdf"),
        (("run", *QUICK, "--out", "out"), "out/report.html"),
        ((*EVALUATE, "--out", "out"), "out/roc.png"),
        (("train", *EVALUATE[1:4], "--out", "out"), "out/history.tsv"),
    ],
)
def test_no_writer_replaces_the_users_file(sampled_study, small_tree, monkeypatch, words, mine):
    monkeypatch.chdir(sampled_study)
    Path(mine).parent.mkdir(parents=True, exist_ok=True)
    Path(mine).write_text("mine")
    dmri = small_tree / "tracula/sub-001/dmri"
    scan = "--dwi", dmri / "dwi.nii.gz", "--bval", dmri / "bvals", "--bvec", dmri / "bvecs"
    words = [part for word in words for part in (scan if word == "ONE SCAN" else [word])]
    assert Path(mine).name in command(*words, "--jobs", 1, status=1).stderr
    assert Path(mine).read_text() == "mine"


@pytest.mark.parametrize(
    ("words", "mine"),
    [
        (("fit-tensors", "ONE SCAN", "--out", "out", "--force"), "out/fa.nii.gz"),
        (("run", *QUICK, "--out", "out", "--force"), "out/figures/profiles.pdf"),
        (("export", "--out", "out/e.csv"), "out/e.csv"),
    ],
)
def test_a_file_that_the_user_changed_moves_aside(
    sampled_study, small_tree, monkeypatch, words, mine
):
    monkeypatch.chdir(sampled_study)
    dmri = small_tree / "tracula/sub-001/dmri"
    scan = "--dwi", dmri / "dwi.nii.gz", "--bval", dmri / "bvals", "--bvec", dmri / "bvecs"
    words = [part for word in words for part in (scan if word == "ONE SCAN" else [word])]
    command(*words, "--jobs", 1)
    edits = {letter * Path(mine).stat().st_size for letter in (b"a", b"b")}
    for edit in edits:
        Path(mine).write_bytes(edit)
        os.utime(mine, (1e9, 1e9))
        assert Path(mine).name in command(*words, "--jobs", 1).stderr
    assert {file.read_bytes() for file in Path("out/earlier").rglob("*.*")} == edits
    assert Path(mine).read_bytes() not in edits


@pytest.mark.parametrize("damage", [Path.unlink, lambda file: file.write_text("{")])
def test_a_stage_without_its_sidecar_is_done_again(sampled_study, damage):
    analyse(sampled_study, *QUICK, verb="permtest")
    before = tables(sampled_study / "out")
    for stage in ("tensors/sub-001", "bundles/sub-002", "sequences/tensor", "tests/*"):
        damage(next(sampled_study.glob(f"{stage}/*.json")))
    (sampled_study / "tensors/sub-001/fa.nii.gz").write_text("mine")
    assert (analyse(sampled_study, *QUICK, verb="permtest")[0]["n"] == 8).all()
    assert tables(sampled_study / "out") == before
    assert next(sampled_study.glob("tensors/sub-001/earlier/*/fa.nii.gz")).read_text() == "mine"


def test_a_damaged_sidecar_does_not_switch_the_guard_off(lab):
    (lab / "pvalues.json").write_text("{")
    (lab / "subjects.tsv").write_text("mine")
    log = command("permtest", "--study", lab / "study", *QUICK, "--out", lab, status=1).stderr
    assert "pvalues.json is damaged" in log and (lab / "subjects.tsv").read_text() == "mine"


def test_a_sidecar_cannot_claim_files_outside_its_folder(lab):
    analyse(lab / "study", *QUICK, verb="permtest")
    sidecar, claims = (
        lab / "study/out/pvalues.json",
        f'"../../nodes.csv": 1, "{lab}/people.tsv": 1,',
    )
    sidecar.write_text(sidecar.read_text().replace('"outputs": {', '"outputs": {' + claims))
    analyse(lab / "study", *QUICK, verb="permtest")
    assert (lab / "nodes.csv").exists() and (lab / "people.tsv").exists()


def test_init_keeps_the_exclusions_and_their_reasons(lab):
    exclude(lab / "study", 'exclude = [\n  "sub-001",  # moved a lot\n]')
    with (lab / "study/study.toml").open("a") as settings:
        settings.write('"sub-002" = ["lh.cst"]\n')
    init(lab, "--force", "--id-column", "participant_id")
    study = read_study(lab / "study")
    assert (study.exclude, study.exclude_bundles) == (["sub-001"], {"sub-002": ["lh.cst"]})
    assert study.id_column and "moved a lot" in (lab / "study/study.toml").read_text()


@pytest.mark.parametrize("fault", ["", "not toml [", "unknown = 1"])
def test_init_drops_only_what_it_cannot_keep(lab, fault):
    settings = lab / "study/study.toml"
    exclude(lab / "study", f'exclude = [\n  "sub-001",  # moved\n  "sub-099",\n]\n{fault}')
    old = settings.read_text() + '"sub-002" = ["lh.cst", "gone"]\n"sub-098" = ["lh.cst"]\n'
    settings.write_text(old)
    inputs = "--profiles", lab / "people.tsv", "--participants", lab / "people.tsv"
    command("init", lab / "study", *inputs, "--force", status=1)
    assert settings.read_text() == old and not (lab / "study/earlier").exists()
    assert "Dropped: sub-099, gone of sub-002, lh.cst of sub-098" in init(lab, "--force").stderr
    study = read_study(lab / "study")
    assert (study.exclude, study.exclude_bundles) == (["sub-001"], {"sub-002": ["lh.cst"]})
    assert [file.read_text() for file in lab.glob("study/earlier/*/study.toml")] == [old]


def test_a_report_whose_results_were_deleted_does_not_stay_beside_new_ones(lab):
    out = lab / "study/out"
    analyse(lab / "study", *QUICK)
    for file in (out / "pvalues.json", out / "null.npz", *out.glob("*.tsv")):
        file.unlink()
    exclude(lab / "study")
    analyse(lab / "study", *QUICK, verb="permtest")
    assert not (out / "report.html").exists() and not (out / "figures").exists()
    assert len(list(out.glob("earlier/*/report.html"))) == 1


@pytest.mark.parametrize("out", ["study/results/first", "other/out"])
def test_naming_the_wrong_study_leaves_a_report_in_place(lab, out):
    command("run", "--study", lab / "study", *QUICK, "--out", lab / out, "--jobs", 1)
    (lab / "other").mkdir(exist_ok=True)
    shutil.copy(lab / "study/study.toml", lab / "other")
    exclude(lab / "other")
    assert "--study" in command("report", lab / out, "--study", lab / "other", status=1).stderr
    assert (lab / out / "report.html").exists() and not (lab / out / "earlier").exists()


def test_a_sensitivity_check_moves_the_first_results_aside(lab):
    study = lab / "study"
    analyse(study, *QUICK)
    first = tables(study / "out")
    analyse(study, *QUICK, "--force")
    assert not (study / "out/earlier").exists()
    exclude(study)
    assert (analyse(study, *QUICK, verb="permtest")[0]["n"] == 7).all()
    (earlier,) = (study / "out/earlier").iterdir()
    assert tables(earlier) == first and (earlier / "figures/profiles.pdf").exists()
    assert (earlier / "report.html").exists() and not (study / "out/report.html").exists()


@pytest.mark.parametrize(
    ("words", "main"), [(EVALUATE, "metrics.tsv"), (("train", *EVALUATE[1:4]), "model.safetensors")]
)
def test_evaluations_and_models_move_aside_too(lab, words, main):
    command(*words, "--study", lab / "study", "--out", lab / "out", "--jobs", 1)
    first = (lab / "out" / main).read_bytes()
    exclude(lab / "study")
    command(*words, "--study", lab / "study", "--out", lab / "out", "--jobs", 1)
    assert [file.read_bytes() for file in lab.glob(f"out/earlier/*/{main}")] == [first]


def test_the_report_of_stale_results_cannot_pass_for_current(lab):
    study = lab / "study"
    analyse(study, *QUICK)
    exclude(study)
    assert "out of date" in command("report", study / "out", "--study", study, status=1).stderr
    assert not (study / "out/report.html").exists() and not (study / "out/figures").exists()
    assert len(list(study.glob("out/earlier/*/report.html"))) == 1


def test_results_are_written_though_no_one_reads_the_log(lab):
    unread, pipe = os.pipe()
    os.close(unread)
    words = [PROGRAM, "run", *map(str, QUICK), "--jobs=1", "--out=out"]
    assert subprocess.run(words, cwd=lab / "study", stdout=pipe, stderr=pipe).returncode == 0
    assert (lab / "study/out/report.html").exists()


@pytest.mark.parametrize("words", [EVALUATE, ("run", *QUICK), ("train", *EVALUATE[1:4])])
def test_someone_elses_study_is_only_read(lab, monkeypatch, words):
    monkeypatch.setattr(Study, "writable", False)
    command(*words, "--study", lab / "study", "--out", lab / "out", "--jobs", 1)
    assert [file.name for file in (lab / "study").iterdir()] == ["study.toml"]

"""Keeping finished work, and what happens with bad input."""

import json
import os
import shutil
import subprocess
import sys

import nibabel as nib
import numpy as np
import pytest

from dmri_dcnn.errors import InputError
from dmri_dcnn.pipelines.execution.workers import run_all
from tests.support import analyse, command, init_tracula, read_tsv

QUICK = "--group", "group", "--geometry", "log-euclidean"


@pytest.fixture
def study(small_tree, tmp_path):
    shutil.copytree(small_tree, tmp_path / "data", symlinks=True)
    init_tracula(tmp_path / "study", tmp_path / "data")
    return tmp_path / "study"


def dmri(study, subject="sub-003"):
    return study.parent / "data/tracula" / subject / "dmri"


def stage(study, *words, status=0):
    return command(*words, "--study", study, "--jobs", 1, status=status).stderr


def permtest(study, *more, status=0):
    stage(study, "fit-tensors", status=status)
    stage(study, "bundle-seq", status=status)
    return analyse(study, *QUICK, *more, verb="permtest", status=status)


def keep_volumes(folder, rows):
    image = nib.load(folder / "dwi.nii.gz")
    nib.save(
        nib.Nifti1Image(np.asanyarray(image.dataobj)[..., rows], image.affine),
        folder / "dwi.nii.gz",
    )
    for name in ("dwi.bvals", "dwi.bvecs"):
        np.savetxt(folder / name, np.loadtxt(folder / name)[rows])


def test_work_is_redone_only_when_an_input_or_option_changes(study):
    assert "8 done" in stage(study, "fit-tensors")
    (dmri(study) / "dwi.nii.gz").touch()
    assert " done," not in stage(study, "fit-tensors")
    keep_volumes(dmri(study), slice(0, 30))
    (study / "tensors/sub-005/fa.nii.gz").unlink()
    assert "2 done, 6 up to date" in stage(study, "fit-tensors")
    assert "8 done" in stage(study, "fit-tensors", "--max-b", 1200)
    stage(study, "bundle-seq", "--nodes", 12)
    log = analyse(study, *QUICK, verb="permtest")[1]
    assert log.count(" done,") == 1 and "Testing bundles: 3 done" in log
    assert " done," not in analyse(study, *QUICK, verb="permtest")[1]
    assert "Testing bundles: 3 done" in analyse(study, *QUICK, "--force", verb="permtest")[1]
    assert len(read_tsv(study / "out/nodes.tsv")) == 36


def test_a_changed_scan_or_table_never_gives_a_stale_result(study):
    before, _ = permtest(study)
    shutil.copy(dmri(study, "sub-001") / "dwi.nii.gz", dmri(study) / "dwi.nii.gz")
    after, log = analyse(study, *QUICK, verb="permtest")
    assert "Fitting tensors: 1 done" in log
    assert (after["fa_mean_control"] != before["fa_mean_control"]).all()
    table = study.parent / "data/participants.tsv"
    table.write_text(table.read_text().replace("control", "patient", 1))
    assert analyse(study, *QUICK, verb="permtest")[0]["n_patient"].tolist() == [5, 5, 5]


def test_the_seed_alone_fixes_the_table_and_the_nulls_are_saved(study):
    def run(name, *more):
        command(
            "permtest",
            "--study",
            study,
            "--group",
            "group",
            "--permutations",
            49,
            "--force",
            "--out",
            study / name,
            *more,
        )
        return (study / name / "pvalues.tsv").read_bytes()

    permtest(study)
    assert (
        run("one", "--jobs", 1) == run("two", "--jobs", 2) != run("other", "--jobs", 1, "--seed", 1)
    )
    with np.load(study / "one/null.npz") as null:
        counted = (null["joint"] >= null["joint"][:, :1] - 1e-8).mean(1)
    np.testing.assert_allclose(counted, read_tsv(study / "one/pvalues.tsv")["p"])
    sidecar = json.loads((study / "one/pvalues.json").read_text())
    assert (sidecar["seed"], sidecar["options"]["permutations"]) == (0, 49)
    assert len(sidecar["inputs"]["participants"]["sha256"]) == 64


def test_analyses_get_folders_of_their_own(study):
    permtest(study)
    for more in ([], ["--covariates", "age"]):
        stage(study, "permtest", "--group", "Group", "--test", "profile", *more)
    names = {folder.name for folder in (study / "results").iterdir()}
    assert names == {"group_tensor_test-profile", "group_tensor_covariates-age_test-profile"}


def test_a_missing_or_damaged_bundle_costs_that_bundle_only(study):
    tracts = dmri(study).parent / "dpath"
    (tracts / "lh.cst_avg16_syn_bbr/path.pd.trk").unlink()
    damaged = tracts / "cc.genu_avg16_syn_bbr/path.pd.trk"
    damaged.write_bytes(damaged.read_bytes()[:3000])
    assert permtest(study)[0]["n"].to_dict() == {"cc.genu": 7, "lh.cst": 7, "rh.cst": 8}
    out = read_tsv(study / "out/subjects.tsv").query("included == 'no'").set_index("bundle")
    assert out["participant_id"].tolist() == ["sub-003"] * 2
    assert (
        "truncated" in out.loc["cc.genu", "reason"] and "path.pd.trk" in out.loc["lh.cst", "reason"]
    )


def truncate(folder):
    (folder / "dwi.nii.gz").write_bytes((folder / "dwi.nii.gz").read_bytes()[:200_000])


@pytest.mark.parametrize(
    ("damage", "file", "message"),
    [
        (truncate, "nii.gz", "truncated"),
        (lambda folder: keep_volumes(folder, slice(0, 8)), "bvecs", "at least 6 directions"),
        (lambda folder: keep_volumes(folder, slice(3, None)), "bvals", "no b=0 volume"),
        (lambda folder: (folder / "dwi.bvals").write_text("0 1000"), "bvals", "counts disagree"),
        (lambda folder: (folder / "dwi.nii.gz").unlink(), "nii.gz", "does not exist"),
    ],
)
def test_a_bad_scan_is_named_and_stops_no_other(study, damage, file, message):
    damage(dmri(study))
    errors = [
        line for line in stage(study, "fit-tensors", status=1).splitlines() if "Error" in line
    ]
    assert len(errors) == 1
    assert all(part in errors[0] for part in ("sub-003", file, message))
    fitted = {path.name for path in (study / "tensors").iterdir() if path.is_dir()}
    assert fitted == {f"sub-00{number}" for number in (1, 2, 4, 5, 6, 7, 8)}


def test_run_finishes_without_a_bad_scan_but_fails_until_it_is_excluded(study):
    truncate(dmri(study))
    failed, _ = analyse(study, *QUICK, status=1)
    settings = study / "study.toml"
    settings.write_text(settings.read_text().replace("exclude = []", 'exclude = ["sub-003"]'))
    assert failed.equals(analyse(study, *QUICK)[0])
    assert failed["n"].tolist() == [7, 7, 7]


def test_mistakes_in_the_question_are_caught_before_any_fitting(study):
    assert "Did you mean 'group'?" in stage(study, "run", "--group", "gruop", status=1)
    assert "fit-tensors" in stage(study, "permtest", "--group", "group", status=1)
    assert [path.name for path in study.iterdir()] == ["study.toml"]


def test_a_table_without_matching_ids_makes_no_study(small_tree, tmp_path):
    (tmp_path / "table.csv").write_text("participant_id,group\nann,a\nbob,b\n")
    inputs = "--tracula", small_tree / "tracula", "--participants", tmp_path / "table.csv"
    assert "No ID in column" in command("init", tmp_path / "study", *inputs, status=1).stderr
    assert not (tmp_path / "study").exists()


def test_odfs_need_one_protocol_and_enough_directions(study):
    keep_volumes(dmri(study), slice(0, 20))
    assert "sub-003" in stage(study, "fit-odfs", status=1).split("needs 28")[0]
    inside = nib.load(study / "odfs/sub-001/odf.nii.gz").get_fdata().any(-1)
    assert 0 < inside.mean() < 0.1
    bvals = dmri(study, "sub-006") / "dwi.bvals"
    np.savetxt(bvals, 2 * np.loadtxt(bvals))
    assert "b = 2000 in sub-006" in stage(study, "fit-odfs", status=1)


def test_an_export_read_back_gives_the_same_p_values(study):
    original, _ = permtest(study)
    stage(study, "export", "--out", study / "nodes.csv")
    copy = study.parent / "copy"
    command(
        "init",
        copy,
        "--profiles",
        study / "nodes.csv",
        "--participants",
        study.parent / "data/participants.tsv",
    )
    columns = ["p", "p_dcnn", "p_profile", "p_fa", "rd_diff"]
    np.testing.assert_allclose(
        analyse(copy, *QUICK, verb="permtest")[0][columns], original[columns], rtol=1e-5
    )


def test_exported_odfs_lie_on_the_sphere(study):
    for words in (
        ["fit-odfs"],
        ["bundle-seq", "--data", "odf", "--nodes", 5],
        ["export", "--data", "odf"],
    ):
        stage(study, *words)
    points = read_tsv(study / "sequences/odf.tsv").filter(regex=r"^s\d+$").to_numpy()
    assert points.shape == (8 * 3 * 5, 724) and points.min() >= 0
    np.testing.assert_allclose(np.linalg.norm(points, axis=1), 1, atol=1e-6)


def test_a_study_still_runs_away_from_its_scans(study):
    before, _ = permtest(study)
    shutil.rmtree(study.parent / "data/tracula")
    after, log = analyse(study, *QUICK, verb="permtest")
    assert before.equals(after) and "unchecked" in log
    settings = study / "study.toml"
    settings.write_text(settings.read_text().replace("exclude = []", 'exclude = ["sub-003"]'))
    stage(study, "export")
    assert read_tsv(study / "sequences/tensor.tsv")["subjectID"].nunique() == 7


def test_logs_hold_no_progress_bars_without_a_terminal(study):
    assert "\r" not in stage(study, "fit-tensors")


def test_help_imports_no_heavy_library():
    code = "import sys, dmri_dcnn.cli.main; print(*{'numpy', 'torch', 'pandas'} & {*sys.modules})"
    assert (
        subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout.strip()
        == b""
    )


def test_a_dead_worker_gives_a_message():
    with pytest.raises(InputError, match="a worker was killed"):
        run_all(os._exit, [1, 1], 2, "Testing")

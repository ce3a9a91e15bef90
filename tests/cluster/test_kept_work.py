"""Kept work never stands in for a different result, and results never replace others' files."""

import errno
import shutil

import numpy as np
import pandas as pd
import pytest
import torch

from dmri_dcnn.errors import InputError
from dmri_dcnn.io.formats import tractograms
from dmri_dcnn.pipelines.execution.job import REVISIONS
from dmri_dcnn.pipelines.permtest import run as permtest
from dmri_dcnn.pipelines.sequences import current
from tests.cluster.support import QUICK, job_in, jobs_named, tables
from tests.support import analyse, command, init_tracula, read_tsv


@pytest.mark.parametrize("fault", [OSError(errno.ESTALE, "Stale file handle"), MemoryError()])
def test_a_passing_fault_is_not_kept_as_a_damaged_bundle(fresh_study, monkeypatch, fault):
    def failing(path):
        if "sub-002/dpath/lh.cst" in str(path):
            raise fault

    with monkeypatch.context() as patch:
        patch.setattr(tractograms, "_check_size", failing)
        result = command("run", "--study", fresh_study, *QUICK, "--jobs", 1, status=1)
    assert "sub-002/dpath/lh.cst" in result.stderr
    assert (analyse(fresh_study, *QUICK)[0]["n"] == 8).all()


@pytest.fixture
def table_study(profiles_folder, small_tree, tmp_path):
    lab = profiles_folder
    shutil.copy(small_tree / "participants.tsv", lab / "subjects.tsv")
    command("init", tmp_path / "tables", "--profiles", lab, "--participants", lab / "subjects.tsv")
    return tmp_path / "tables"


def test_a_table_that_changes_after_it_was_read_is_read_again(table_study, monkeypatch):
    path, original = table_study.parent / "lab/nodes.csv", current.screen_sequences

    def after_a_change(*arguments, **options):
        pd.read_csv(path).replace({"lh.cst": "rh.cst", "rh.cst": "lh.cst"}).to_csv(path)
        return original(*arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(current, "screen_sequences", after_a_change)
        log = command("permtest", "--study", table_study, *QUICK, status=1).stderr
    assert "nodes.csv changed while it was in use" in log
    assert analyse(table_study, *QUICK, verb="permtest")[0]["rd_d"].idxmax() == "rh.cst"


@pytest.mark.parametrize(
    ("words", "out"),
    [
        (("permtest", *QUICK), "lab"),
        (("export",), "lab/nodes.csv"),
        (("export",), "tables/study.toml"),
    ],
)
def test_out_never_replaces_the_users_files(table_study, words, out):
    result = command(*words, "--study", table_study, "--out", table_study.parent / out, status=1)
    assert "which this command did not write" in result.stderr
    for _ in range(2):
        command(*words, "--study", table_study, "--out", table_study / "ours", "--jobs", 1)


def test_a_job_never_replaces_its_input(tmp_path):
    (tmp_path / "tensor").write_text("mine")
    job = job_in(tmp_path, {"in": tmp_path / "tensor"}, lambda out: (out / "tensor").touch() or {})
    with pytest.raises(InputError, match="did not write"):
        job.result()
    assert (tmp_path / "tensor").read_text() == "mine"


def test_a_failed_scan_is_described_as_it_is_now_and_stays_out_when_archived(small_tree, tmp_path):
    tree, study = shutil.copytree(small_tree, tmp_path / "tree"), tmp_path / "study"
    init_tracula(study, tree)
    for count in (2, 4):
        for path in tree.glob("tracula/sub-003/dmri/*bvals"):
            path.write_text("0 1000 " * (count // 2))
        analyse(study, *QUICK, status=1)
        assert f"{count} b-values" in (study / "out/subjects.tsv").read_text()
    before = tables(study / "out")
    (tree / "tracula").rename(tree / "away")
    analyse(study, *QUICK, verb="permtest", status=1)
    assert tables(study / "out") == before


def test_options_outlive_a_stages_results(sampled_study):
    log = command("bundle-seq", "--study", sampled_study, "--nodes", 10, "--jobs", 1).stderr
    assert "nodes was None" in log
    shutil.rmtree(sampled_study / "sequences")
    analyse(sampled_study, *QUICK, verb="permtest")
    assert len(read_tsv(sampled_study / "out/nodes.tsv")) == 30
    (sampled_study / "options/tensors.json").write_text("[]")
    assert "is damaged" in command("run", "--study", sampled_study, *QUICK, status=1).stderr
    command("fit-tensors", "--study", sampled_study, "--jobs", 1)


def test_work_is_redone_when_the_methods_change(tmp_path, monkeypatch):
    job = jobs_named(tmp_path, "a")["a"]
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert job.result() == job.finished()
    monkeypatch.setitem(REVISIONS, "tensors", REVISIONS["tensors"] + 1)
    assert job.finished() is None


@pytest.mark.parametrize(
    "exhaust",
    [
        lambda: torch.empty(2**60),
        lambda: np.empty(2**50),
        torch.OutOfMemoryError,
        lambda: ImportError("libtorch_cpu.so: failed to map segment from shared object"),
    ],
)
def test_running_out_of_memory_is_a_message(sampled_study, monkeypatch, exhaust):
    def failing(*_arguments, **_options):
        raise exhaust()

    monkeypatch.setattr(permtest, "run_family", failing)
    result = command("permtest", "--study", sampled_study, *QUICK, status=1)
    assert "Memory ran out" in result.stderr

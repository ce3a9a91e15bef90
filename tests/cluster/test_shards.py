"""Shards, and several processes on one study."""

import shutil
from functools import partial

import pytest

from benchmarks.interruption import finished_work, leftovers
from tests.cluster.support import QUICK, REFIT, in_fork, status_of, tables
from tests.support import analyse, command, init_tracula


def stage(study, *words, status=0):
    return command(*words, "--study", study, "--jobs", 1, status=status).stderr


def at_once(study, *commands):
    runs = [in_fork(partial(stage, study, *words)) for words in commands]
    assert [status_of(run) for run in runs] == [0] * len(runs)


def test_shards_do_every_stage_but_write_no_result(fresh_study, expected):
    run = "run", *REFIT, "--out", fresh_study / "out"
    assert "Shard 2/3 is done" in stage(fresh_study, *run, "--shard", "2/3")
    fitted = {path.parent.name for path in fresh_study.glob("tensors/*/tensor.json")}
    assert fitted == {"sub-002", "sub-005", "sub-008"}
    assert not (fresh_study / "sequences/tensor/sequences.h5").exists()
    kept = {}
    for _ in ("fitting", "tracing", "sampling", "refitting", "testing"):
        at_once(fresh_study, *([*run, "--shard", f"{index}/3"] for index in (1, 2, 3)))
        assert kept.keys() <= (kept := finished_work(fresh_study)).keys()
    assert not (fresh_study / "out").exists()
    assert " done," not in analyse(fresh_study, *REFIT, verb="permtest")[1]
    assert tables(fresh_study / "out") == expected and not leftovers(fresh_study)


def test_the_last_command_does_what_shards_left_undone(sampled_study, expected):
    stage(sampled_study, "permtest", *REFIT, "--shard", "1/2")
    assert "ranges: 1 done, 2 up to date" in analyse(sampled_study, *REFIT, verb="permtest")[1]
    assert tables(sampled_study / "out") == expected


def test_one_round_of_shards_fits_every_odf(sampled_study):
    shutil.rmtree(sampled_study / "bundles")
    for shard in ("1/2", "2/2"):
        assert "Fitting ODFs: 4 done" in stage(sampled_study, "fit-odfs", "--shard", shard)
    assert " done," not in stage(sampled_study, "fit-odfs")


def test_a_failed_scan_fails_its_shard_and_holds_up_no_other(small_tree, tmp_path):
    data, study = shutil.copytree(small_tree, tmp_path / "data", symlinks=True), tmp_path / "study"
    init_tracula(study, data)
    (data / "tracula/sub-001/dmri/dwi.bvals").write_text("0 1000")
    assert "sub-001" in stage(study, "run", *QUICK, "--shard", "1/2", status=1)
    assert "Tracing bundles: 4 done" in stage(study, "run", *QUICK, "--shard", "2/2")


def test_commands_with_different_options_at_once_do_not_mix(sampled_study):
    at_once(sampled_study, ["bundle-seq", "--nodes", 8], ["bundle-seq", "--nodes", 9])
    assert "Sampling" not in analyse(sampled_study, *QUICK, verb="permtest")[1]
    assert len((sampled_study / "out/nodes.tsv").read_text().splitlines()) - 1 in (24, 27)


@pytest.mark.parametrize(
    "words",
    [
        ["--shard", "0/2"],
        ["--shard", "3/2"],
        ["--shard", "1"],
        ["--shard", "1/2", "--slurm"],
        ["--shard", "1/2", "--dwi", __file__],
        ["--slurm-option", "mem=1G"],
        ["--slurm", "--slurm-option", "array=0-3"],
        ["--slurm", "--slurm-option", "comment=a\nb"],
        ["--slurm", "--slurm-option", "a b=c"],
    ],
)
def test_bad_usage_is_refused(tmp_path, words):
    assert words[0] in stage(tmp_path, "fit-tensors", *words, status=2)

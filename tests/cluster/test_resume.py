"""Kills, full disks, and tests that are kept only while they are true."""

import gc
import os
import re
import resource
import shutil
import signal
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from benchmarks.interruption import finished_work, leftovers
from dmri_dcnn.errors import InputError
from dmri_dcnn.inference import weight_distance
from dmri_dcnn.inference.refits import plan_refits
from dmri_dcnn.inference.statistics import BundleStatistics
from dmri_dcnn.inference.weight_distance import WeightDistance
from dmri_dcnn.io.formats.hdf5 import new_hdf5
from dmri_dcnn.pipelines.permtest import run as permtest
from dmri_dcnn.pipelines.study import demo
from dmri_dcnn.report import page
from dmri_dcnn.stats.linear_model import LinearModel
from dmri_dcnn.stats.permutations import RandomDraws
from tests.cluster.support import QUICK, REFIT, in_fork, job_in, status_of, tables
from tests.support import analyse, command

_CHANGES = {"os.rename", "os.remove", "os.mkdir", "os.rmdir"}


def test_a_run_killed_again_and_again_redoes_nothing_and_gives_the_same_bytes(
    fresh_study, expected, monkeypatch
):
    def run_until(due):
        """Die just before that change to the file system, counted from the first new file."""
        changes = []

        def watch(event, _arguments):
            if event == "os.rename" or (changes and event in _CHANGES):
                changes.append(event)
                if len(changes) == due:
                    os.kill(os.getpid(), signal.SIGKILL)

        gc.disable()  # It would copy all of the parent's memory.
        sys.addaudithook(watch)
        analyse(fresh_study, *REFIT)

    monkeypatch.setattr(page, "render", lambda *_: ("Drawing is slow.", []))
    rng, kept, kills = np.random.default_rng(0), {}, 0
    while status := status_of(in_fork(partial(run_until, rng.integers(1, 60)))):
        assert status == -signal.SIGKILL and (kills := kills + 1) < 100
        assert kept.items() <= (kept := finished_work(fresh_study)).items()
    assert kills >= 20 and kept.items() <= (kept := finished_work(fresh_study)).items()
    assert tables(fresh_study / "out") == expected and not leftovers(fresh_study)
    assert " done," not in analyse(fresh_study, *REFIT)[1]
    assert kept == finished_work(fresh_study)


@pytest.mark.parametrize("lost", ["tensors/sub-002", "sequences/tensor/sequences.h5", "out"])
def test_a_full_disk_gives_a_message_and_leaves_nothing_unfinished(
    finished_study, expected, tmp_path, lost
):
    study = shutil.copytree(finished_study, tmp_path / "study")
    (shutil.rmtree if (study / lost).is_dir() else os.unlink)(study / lost)
    kept = finished_work(study)

    def run_without_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
        log = command(
            "run", "--study", study, "--out", study / "out", *REFIT, "--jobs", 1, status=1
        )
        assert "make room" in log.stderr

    assert status_of(in_fork(run_without_room)) == 0
    assert finished_work(study).keys() == kept.keys() and not leftovers(study)
    analyse(study, *REFIT, verb="permtest")
    assert tables(study / "out") == expected


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")
def test_hdf5_neither_overlooks_nor_crashes_on_a_full_disk():
    with pytest.raises(OSError, match="No space left"), new_hdf5(Path("/dev/full")) as file:
        file["small"], file["large"] = np.ones(10), np.ones(100_000)


def test_an_interrupted_demo_resumes_but_no_other_folder_is_taken(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(demo, "_PER_GROUP", 1)
    with monkeypatch.context() as patch:
        patch.setattr(demo, "write_table", interrupt)
        command("demo", tmp_path, "--jobs", 1, status=130)
    demo.write_demo(tmp_path, 0, 1)
    assert (tmp_path / "study.toml").exists()
    assert "not empty" in command("demo", tmp_path, "--seed", 1, status=1).stderr


def test_a_bundles_test_is_kept_until_what_it_uses_changes(sampled_study, small_tree):
    table = shutil.copy(small_tree / "participants.tsv", sampled_study)
    settings = sampled_study / "study.toml"
    settings.write_text(re.sub(r'"[^"]*/participants', '"participants', settings.read_text()))

    def tested(*more):
        log = analyse(sampled_study, *QUICK, "--covariates", "age", *more, verb="permtest")[1]
        return int(log.partition("Testing bundles: ")[2][:1] or 0)

    def edit(column, value):
        rows = [line.split("\t") for line in (sampled_study / table).read_text().splitlines()]
        rows[1][rows[0].index(column)] = value
        (sampled_study / table).write_text("\n".join(map("\t".join, rows)))

    assert (tested("--bundles", "lh.cst"), tested(), tested()) == (1, 2, 0)
    edit("sex", "other")
    assert tested() == 0
    edit("age", "64.001")
    assert (tested(), tested("--seed", 1), tested()) == (3, 3, 0)


def test_a_table_edited_during_a_run_stops_it(sampled_study, small_tree, monkeypatch):
    table = sampled_study / "participants.tsv"
    shutil.copy(small_tree / "participants.tsv", table)
    settings = sampled_study / "study.toml"
    settings.write_text(re.sub(r'"[^"]*/participants', '"participants', settings.read_text()))
    edited = table.read_text().replace("control", "patient", 1)
    monkeypatch.setattr(permtest, "warn_of_left_out", lambda _: table.write_text(edited))
    run = "run", "--study", sampled_study, *QUICK, "--jobs", 1
    assert "participants.tsv changed while it was in use" in command(*run, status=1).stderr
    assert not list(sampled_study.glob("results/*/*"))


def test_an_input_that_changes_while_it_is_used_gives_no_result(tmp_path):
    source = tmp_path / "input"
    source.write_text("old")
    job = job_in(tmp_path / "out", {"input": source}, lambda _: {"n": source.write_text("newer")})
    with pytest.raises(InputError, match="changed while"):
        job.result()
    assert not (tmp_path / "out").exists()


def test_a_fault_of_the_host_stops_the_family_and_is_not_kept(sampled_study, monkeypatch):
    def no_device(_name):
        raise InputError("No GPU here.")

    with monkeypatch.context() as patch:
        patch.setattr(weight_distance, "resolve_device", no_device)
        log = command("permtest", "--study", sampled_study, *QUICK, "--jobs", 1, status=1).stderr
    assert "No GPU here" in log
    assert analyse(sampled_study, *QUICK, verb="permtest")[0]["p"].notna().all()


def test_refits_in_ranges_equal_refits_in_one_pass(sampled_study, monkeypatch):
    def nulls():
        more = "--permutations", 300, "--covariates", "age", "--bundles", "cc.genu", "--force"
        assert (
            "Refitting ranges: 2 done" in analyse(sampled_study, *REFIT, *more, verb="permtest")[1]
        )
        with np.load(sampled_study / "out/null.npz") as stored:
            return stored["dcnn"]

    def each_grouping_once(self, contrasts):
        memberships = self._model.memberships(contrasts).round(9) + 0.0
        keys = [frozenset(map(np.ndarray.tobytes, rows)) for rows in memberships]
        if new := {key: row for row, key in enumerate(keys) if key not in known}:
            known.update(zip(new, refit(self, contrasts[[*new.values()]]), strict=True))
        return np.array([known[key] for key in keys])

    in_ranges, run, refit, known = nulls(), BundleStatistics.nulls, WeightDistance.__call__, {}
    monkeypatch.setattr(WeightDistance, "__call__", each_grouping_once)
    monkeypatch.setattr(
        BundleStatistics, "nulls", lambda self, orders, _refitted: run(self, orders)
    )
    assert np.ptp(in_ranges) > 0
    np.testing.assert_array_equal(in_ranges, nulls())


def test_slow_refits_come_in_short_ranges_that_hold_each_grouping_once():
    labels, nothing = np.arange(10) % 2, np.empty((10, 0))
    model = LinearModel(np.eye(10), np.eye(2)[labels], np.zeros(10, int), nothing, nothing)
    chunks = list(RandomDraws(model.blocks, np.arange(10), 600, seed=0))
    plan = plan_refits(model, chunks, steps=500, batched=False)
    refitted = np.concatenate([chunks[part.chunk][part.rows] for part in plan.ranges])

    def groupings(orders):
        return labels[orders] == labels[orders[:, :1]]

    assert len(plan.ranges) > 50 and len(np.unique(groupings(refitted), axis=0)) == len(refitted)
    np.testing.assert_array_equal(groupings(refitted[plan.sources]), groupings(np.vstack(chunks)))

"""Against a real one-node Slurm, from scripts/slurm."""

import os
import shutil
import subprocess
import sys

import pytest

from dmri_dcnn.errors import InputError
from dmri_dcnn.pipelines.execution.executor import Executor
from tests.cluster.support import REFIT, ROOT, in_fork, jobs_named, tables, wait_for
from tests.support import analyse, command

_CANNOT_RUN = 77


@pytest.fixture(scope="module")
def clients(tmp_path_factory):
    """A folder of Slurm's commands that enter the namespaces of a running scripts/slurm."""
    script = [ROOT / "scripts/slurm", "sh", "-c", "echo $SLURM_CONF; read -r _"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(script, text=True, **pipes) as cluster:
        if not (conf := cluster.stdout.readline().strip()):
            assert cluster.wait() == _CANNOT_RUN
            pytest.skip(cluster.stderr.read())
        folder = tmp_path_factory.mktemp("clients")
        for name in ("sbatch", "squeue", "scancel"):
            (folder / name).write_text(
                f"#!/bin/sh\nexec nsenter --target {cluster.pid} --net --mount "
                f'env -C "$PWD" SLURM_CONF={conf} {shutil.which(name)} "$@"\n'
            )
            (folder / name).chmod(0o755)
        yield folder


@pytest.fixture
def cache(clients, tmp_path, monkeypatch):
    """Where submitit's files go. They must all be gone afterwards."""
    monkeypatch.setenv("PATH", f"{clients}:{os.environ['PATH']}")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "my cache"))
    yield tmp_path / "my cache"
    wait_for(lambda: not list((tmp_path / "my cache").iterdir()))


def on_slurm(work, jobs, **options):
    return Executor(jobs, slurm=options).run("Testing", work)


def queue(fields):
    words = ["squeue", "--noheader", "--array", f"--format={fields}"]
    return subprocess.run(words, capture_output=True, text=True, check=True).stdout.splitlines()


def test_refits_give_the_same_bytes_and_run_no_code_from_the_study(
    cache, sampled_study, expected, monkeypatch
):
    monkeypatch.chdir(sampled_study)
    (sampled_study / "numpy.py").write_text("raise SystemExit(1)")
    log = analyse(sampled_study, *REFIT, "--slurm", verb="permtest")[1]
    assert log.count("waiting for Slurm job") == 2
    assert tables(sampled_study / "out") == expected
    assert not [*sampled_study.rglob("*.pkl"), *sampled_study.rglob("x")]


def test_a_failed_job_stops_no_other_even_from_within_an_allocation(cache, tmp_path, monkeypatch):
    for name in ("SLURM_JOB_ID", "SLURM_ARRAY_JOB_ID", "SLURM_ARRAY_TASK_ID", "OMP_NUM_THREADS"):
        monkeypatch.setenv(name, "7")
    monkeypatch.setenv("SQUEUE_PARTITION", "other")
    outcome = on_slurm(jobs_named(tmp_path, "a", "bad", "c"), 1)
    assert outcome.failures == {"bad": "It is bad."}
    assert [(record["name"], record["threads"]) for record in outcome.results.values()] == [
        ("a", "1"),
        ("c", "1"),
    ]


def test_a_dead_task_is_noticed_and_the_others_work_is_kept(cache, tmp_path):
    work = jobs_named(tmp_path, "a", "fatal")
    with pytest.raises(InputError, match=r"did not finish \(1 FAILED\)"):
        on_slurm(work, None)
    assert work["a"].finished() and not work["fatal"].finished()


def test_options_arrive_as_text_and_a_killed_parent_takes_its_array_along(
    cache, tmp_path, monkeypatch
):
    monkeypatch.setenv("SBATCH_TIMELIMIT", "9")
    comment = """it's "$(touch x)" #1"""
    work = jobs_named(tmp_path, "endless-1", "endless-2", "endless-3")
    parent = in_fork(lambda: on_slurm(work, None, time="7", mem="100M", comment=comment))
    wait_for(lambda: list(tmp_path.glob("endless-*/.draft-*/*/pid")))
    assert queue("%l %m %k") == [f"7:00 100M {comment}"] * 3
    assert [folder.stat().st_mode & 0o777 for folder in cache.iterdir()] == [0o700]
    parent.kill()
    wait_for(lambda: not queue("%T"))


def test_sbatchs_refusal_is_passed_on(cache, tmp_path):
    with pytest.raises(InputError, match=r"(?s)Slurm refused.*invalid partition"):
        on_slurm(jobs_named(tmp_path, "a"), None, partition="nowhere")


def test_without_sbatch_or_the_extra_there_is_a_clear_message(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "needs sbatch" in command("fit-tensors", "--slurm", status=1).stderr
    monkeypatch.setitem(sys.modules, "submitit", None)
    assert "pip install submitit" in command("fit-tensors", "--slurm", status=1).stderr

"""How many workers there are, and how they end."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

from benchmarks.interruption import leftovers
from dmri_dcnn.errors import InputError
from dmri_dcnn.pipelines.execution import cores
from dmri_dcnn.pipelines.execution.executor import Executor
from tests.cluster.support import ROOT, in_fork, jobs_named, status_of, wait_for

_STAGE = """
import sys
from dmri_dcnn.cli.main import main
from dmri_dcnn.pipelines.execution.executor import Executor
from tests.cluster.support import jobs_named

@main.command()
def stage():
    Executor(2).run("Testing", jobs_named(".", "quick", "endless-1", "endless-2"))

main(["stage"])
"""


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    """A host of 64 cores, without any limit yet."""
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(cores, "cpu_count", lambda: 64)
    monkeypatch.setattr(cores, "_CGROUPS", tmp_path)
    monkeypatch.setattr(cores, "_MEMBERSHIP", tmp_path / "membership")
    (tmp_path / "membership").write_text("2:cpu,cpuacct:/jobs/one\n0::/users/ann\n")
    return tmp_path


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, 64),
        ({"SLURM_CPUS_PER_TASK": "4", "SLURM_CPUS_ON_NODE": "16"}, 4),
        ({"SLURM_CPUS_ON_NODE": "16"}, 16),
        ({"SLURM_CPUS_ON_NODE": "16", "SLURM_STEP_TASKS_PER_NODE": "8(x2)"}, 2),
        ({"NSLOTS": "3"}, 3),
        ({"NSLOTS": "100", "NCPUS": "many"}, 64),
    ],
)
def test_a_schedulers_allocation_limits_the_cores(cgroups, variables, expected):
    os.environ.update(variables)
    assert cores.usable_cores() == expected


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"users/ann/cpu.max": "max 100000", "users/cpu.max": "250000 100000"}, 3),
        (
            {"cpu,cpuacct/jobs/cpu.cfs_quota_us": "50", "cpu,cpuacct/jobs/cpu.cfs_period_us": "10"},
            5,
        ),
        ({"cpu,cpuacct/cpu.cfs_quota_us": "-1", "cpu,cpuacct/cpu.cfs_period_us": "10"}, 64),
    ],
)
def test_the_quota_of_any_enclosing_cgroup_limits_the_cores(cgroups, files, expected):
    for name, text in files.items():
        (cgroups / name).parent.mkdir(parents=True, exist_ok=True)
        (cgroups / name).write_text(text + "\n")
    assert cores.usable_cores() == expected


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="there is no affinity here")
def test_affinity_limits_the_cores():
    def bound():
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        sys.exit(cores.usable_cores())

    assert status_of(in_fork(bound)) == 1


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_workers_end_with_their_parent_and_import_nothing_from_its_folder(tmp_path, how):
    (tmp_path / "pickle.py").write_text("open('imported', 'w')")
    parent = psutil.Popen(
        [sys.executable, "-P", "-c", _STAGE],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        stderr=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    wait_for(lambda: len(list(tmp_path.glob("endless-*/.draft-*/*/pid"))) == 2)
    children = parent.children(recursive=True)
    (os.killpg if how == signal.SIGINT else os.kill)(parent.pid, how)
    # The pipe closes only when every process that inherited it has gone.
    log = parent.communicate(timeout=30)[1].decode()
    assert len(children) >= 2 and not (tmp_path / "imported").exists()
    finished = [name for name, job in jobs_named(tmp_path, "quick").items() if job.finished()]
    assert finished == ["quick"] and not list(tmp_path.glob("endless-*/record.json"))
    if how == signal.SIGINT:
        assert parent.returncode == 130 and "Traceback" not in log and not leftovers(tmp_path)


def test_a_dead_worker_loses_no_finished_work(tmp_path):
    work = jobs_named(tmp_path, "a", "b", "c", "fatal")
    with pytest.raises(InputError, match="a worker was killed"):
        Executor(2).run("Testing", work)
    records = [record for job in work.values() if (record := job.finished())]
    assert len(records) >= 2 and {record["threads"] for record in records} == {"1"}
    assert not work["fatal"].finished() and not leftovers(tmp_path)

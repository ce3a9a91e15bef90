"""Cheap jobs, and ways to run a command where it can be killed."""

import os
import time
from functools import partial
from multiprocessing import get_context
from pathlib import Path

from dmri_dcnn.errors import InputError
from dmri_dcnn.pipelines.execution.job import RECORD, Job

ROOT = Path(__file__).parents[2]
QUICK = "--group", "group", "--geometry", "log-euclidean", "--permutations", 49
REFIT = *QUICK, "--method", "refit", "--steps", 3


def act(name, out):
    """What a job does depends on its name."""
    (out / "pid").write_text(str(os.getpid()))
    if name == "bad":
        raise InputError("It is bad.")
    if name == "fatal":
        os._exit(1)
    if name.startswith("endless"):
        time.sleep(100)
    return {"name": name, "threads": os.environ["OMP_NUM_THREADS"]}


def job_in(folder, inputs, work):
    return Job("tensors", folder / RECORD, {}, inputs, work)


def jobs_named(folder, *names):
    return {name: job_in(Path(folder) / name, {}, partial(act, name)) for name in names}


def in_fork(work):
    """Start ``work`` in a copy of this process, which has the heavy libraries already."""
    process = get_context("fork").Process(target=work)
    process.start()
    return process


def status_of(process):
    process.join(60)
    return process.exitcode


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return value


def tables(folder):
    return [(folder / name).read_bytes() for name in ("pvalues.tsv", "nodes.tsv", "subjects.tsv")]

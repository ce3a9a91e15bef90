"""Run independent tasks in parallel, with results that do not depend on how many run at once."""

import os
import signal
import threading
import time
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor
from typing import TypeVar

from joblib import Parallel, delayed, parallel_config
from tqdm import tqdm

from dmri_dcnn.errors import InputError
from dmri_dcnn.pipelines.execution.cores import usable_cores
from dmri_dcnn.pipelines.execution.environment import one_thread_each

Task = TypeVar("Task")
Result = TypeVar("Result")


def worker_count(jobs: int | None, tasks: int) -> int:
    """By default, the cores that this process may use."""
    return max(1, min(jobs or usable_cores(), tasks))


def _follow(parent: int) -> None:
    """Make a worker end with its parent, however that dies. Ctrl-C is the parent's to handle."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


def run_all(
    work: Callable[[Task], Result], tasks: Sequence[Task], jobs: int | None, label: str
) -> list[Result]:
    """Results in the order of the tasks. Each task has one thread; a terminal shows progress."""
    if not tasks:
        return []
    # loky takes the growth from importing torch for a leak, and replaces the worker. No harm done.
    warnings.filterwarnings("ignore", "A worker stopped while some jobs")
    start = {"initializer": _follow, "initargs": (os.getpid(),)}
    with one_thread_each(), parallel_config("loky", inner_max_num_threads=1, **start):
        pool = Parallel(worker_count(jobs, len(tasks)), return_as="generator", max_nbytes=None)
        try:
            results = pool(delayed(work)(task) for task in tasks)
            return list(tqdm(results, label, len(tasks), leave=False, disable=None))
        except BrokenExecutor as error:
            raise InputError(
                f"{label}: a worker was killed, most likely for lack of memory. Finished work "
                f"is kept; run again with fewer --jobs."
            ) from error

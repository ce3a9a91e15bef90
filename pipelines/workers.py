"""Run independent tasks in parallel, with results that do not depend on how many run at once."""

import os
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor
from typing import TypeVar

from joblib import Parallel, cpu_count, delayed, parallel_config
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from dmri_dcnn.errors import InputError

Task = TypeVar("Task")
Result = TypeVar("Result")

# glibc would hand every large temporary back to the system, and fault it in again.
_KEEP_FREED_MEMORY = {"MALLOC_TRIM_THRESHOLD_": str(2**30), "MALLOC_MMAP_THRESHOLD_": str(2**25)}


def worker_count(jobs: int | None, tasks: int) -> int:
    """By default, the cores that this process may use."""
    return max(1, min(jobs or cpu_count(), tasks))


def run_all(
    work: Callable[[Task], Result], tasks: Sequence[Task], jobs: int | None, label: str
) -> list[Result]:
    """Results in the order of the tasks. Each task has one thread; a terminal shows progress."""
    for name, value in _KEEP_FREED_MEMORY.items():
        os.environ.setdefault(name, value)
    # loky takes the growth from importing torch for a leak, and replaces the worker. No harm done.
    warnings.filterwarnings("ignore", "A worker stopped while some jobs")
    with parallel_config("loky", inner_max_num_threads=1), threadpool_limits(1):
        pool = Parallel(worker_count(jobs, len(tasks)), return_as="generator", max_nbytes=None)
        results = pool(delayed(work)(task) for task in tasks)
        try:
            return list(tqdm(results, label, len(tasks), leave=False, disable=None))
        except BrokenExecutor as error:
            raise InputError(
                f"{label}: a worker was killed, most likely for lack of memory. Finished scans "
                f"are kept; run again with fewer --jobs."
            ) from error

"""Run independent tasks in parallel, with results that do not depend on how many run at once."""

import os
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager

from joblib import Parallel, delayed, parallel_config
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from dmri_dcnn.errors import InputError, Item, Result
from dmri_dcnn.pipelines.execution.cores import usable_cores

FOR_WORKERS = {
    **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"),
    # A new Python would import modules from the current folder, which may be someone's study.
    "PYTHONSAFEPATH": "1",
    # glibc would hand every large temporary back to the system, and fault it in again.
    "MALLOC_TRIM_THRESHOLD_": str(2**30),
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
}


def _assign(values: Mapping[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


@contextmanager
def variables(values: Mapping[str, str | None]) -> Iterator[None]:
    """Set environment variables for the block; None removes one."""
    before = {name: os.environ.get(name) for name in values}
    _assign(values)
    try:
        yield
    finally:
        _assign(before)


@contextmanager
def one_thread_each() -> Iterator[None]:
    """Limit this process, and the libraries and processes that it starts, for the block.

    Rounding depends on the number of threads, so this gives the same results on any host.
    """
    with variables(FOR_WORKERS), threadpool_limits(1):
        yield


def worker_count(jobs: int | None, tasks: int) -> int:
    """Return how many processes to start: by default, the cores that this one may use."""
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
    work: Callable[[Item], Result], tasks: Sequence[Item], jobs: int | None, label: str
) -> list[Result]:
    """Return the results in the order of the tasks. A terminal shows the progress."""
    config = parallel_config(
        "loky", inner_max_num_threads=1, initializer=_follow, initargs=(os.getpid(),)
    )
    with one_thread_each(), config, warnings.catch_warnings():
        # loky takes the growth from importing torch for a leak, and replaces the worker.
        warnings.filterwarnings("ignore", "A worker stopped while some jobs")
        pool = Parallel(worker_count(jobs, len(tasks)), return_as="generator", max_nbytes=None)
        try:
            results = pool(delayed(work)(task) for task in tasks)
            return list(tqdm(results, label, len(tasks), leave=False, disable=None))
        except BrokenExecutor as error:
            raise InputError(
                f"{label}: a worker was killed, most likely for lack of memory. Finished work "
                f"is kept; run again with fewer --jobs."
            ) from error

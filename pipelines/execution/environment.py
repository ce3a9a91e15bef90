"""The environment in which work is done, here and in the processes that are started for it."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from threadpoolctl import threadpool_limits

FOR_WORKERS = {
    **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"),
    # A new Python would import modules from the current folder, which may be someone's study.
    "PYTHONSAFEPATH": "1",
}
# glibc would hand every large temporary back to the system, and fault it in again.
_KEEP_FREED_MEMORY = {"MALLOC_TRIM_THRESHOLD_": str(2**30), "MALLOC_MMAP_THRESHOLD_": str(2**25)}


def _assign(values: Mapping[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


@contextmanager
def variables(values: Mapping[str, str | None]) -> Iterator[None]:
    """Set variables for the block; None removes one."""
    before = {name: os.environ.get(name) for name in values}
    _assign(values)
    try:
        yield
    finally:
        _assign(before)


@contextmanager
def one_thread_each() -> Iterator[None]:
    """Limit this process, and the libraries and processes that it starts in the block.

    Rounding depends on the number of threads, so this also makes results independent of the host's
    number of cores.
    """
    for name, value in _KEEP_FREED_MEMORY.items():
        os.environ.setdefault(name, value)
    with variables(FOR_WORKERS), threadpool_limits(1):
        yield

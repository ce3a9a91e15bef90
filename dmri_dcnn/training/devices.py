"""Where networks are fitted."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from dmri_dcnn.errors import InputError


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """Set torch's number of threads for the block."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def resolve_device(name: str) -> torch.device:
    """Return the torch device of this name; ``auto`` takes a GPU if there is one."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"torch finds no device {name}. Pass --device cpu.")
    return device


def workers_for(name: str, jobs: int | None) -> int | None:
    """Return the number of processes; by default one on a GPU, whose memory they would share."""
    return jobs or (1 if name != "cpu" and torch.cuda.is_available() else None)

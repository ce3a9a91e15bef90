"""Time the installed command, and other programs."""

import resource
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil


class Cost(NamedTuple):
    """``cpu_seconds`` and the peak resident ``gigabytes`` are of a program and its workers."""

    seconds: float
    cpu_seconds: float
    gigabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s | {self.cpu_seconds:.1f} s | {self.gigabytes:.2f} GB"


def _children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def program_cost(words: Sequence[object]) -> Cost:
    """Messages are shown only if the program fails."""
    began, cpu_before, peak = time.perf_counter(), _children_cpu_seconds(), 0
    process = psutil.Popen([*map(str, words)], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    while process.returncode is None:
        with suppress(psutil.NoSuchProcess):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in family))
        with suppress(subprocess.TimeoutExpired):
            messages = process.communicate(timeout=0.1)[1]
    if process.returncode:
        raise SystemExit(f"{' '.join(map(str, words))} failed:\n{messages.decode()}")
    return Cost(time.perf_counter() - began, _children_cpu_seconds() - cpu_before, peak / 1e9)


def command_cost(*arguments: object) -> Cost:
    return program_cost([Path(sys.executable).with_name("dmri-dcnn"), "--quiet", *arguments])


def timed(*arguments: object) -> tuple[float, float]:
    """Seconds and peak GB of ``dmri-dcnn``."""
    cost = command_cost(*arguments)
    return cost.seconds, cost.gigabytes

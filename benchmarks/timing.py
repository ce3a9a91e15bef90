"""Time the installed command, and other programs."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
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


def _resident_bytes(pid: int) -> int:
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        return sum(
            member.memory_info().rss for member in (process, *process.children(recursive=True))
        )
    return 0


def program_cost(words: Sequence[object]) -> Cost:
    """Messages are shown only if the program fails."""
    with tempfile.TemporaryFile("w+") as messages, ThreadPoolExecutor(1) as waiter:
        began, peak = time.perf_counter(), 0
        process = subprocess.Popen([*map(str, words)], stdout=subprocess.DEVNULL, stderr=messages)
        ending = waiter.submit(lambda: (*os.wait4(process.pid, 0), time.perf_counter()))
        while not wait([ending], 0.1).done:
            peak = max(peak, _resident_bytes(process.pid))
        _, process.returncode, usage, ended = ending.result()
        if process.returncode:
            messages.seek(0)
            raise SystemExit(f"{' '.join(map(str, words))} failed:\n{messages.read()}")
    return Cost(ended - began, usage.ru_utime + usage.ru_stime, peak / 1e9)


def command_cost(*arguments: object) -> Cost:
    return program_cost([Path(sys.executable).with_name("dmri-dcnn"), "--quiet", *arguments])


def timed(*arguments: object) -> tuple[float, float]:
    """Seconds and peak GB of ``dmri-dcnn``."""
    cost = command_cost(*arguments)
    return cost.seconds, cost.gigabytes

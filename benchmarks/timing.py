"""Time the installed command."""

import subprocess
import sys
import time
from pathlib import Path

import psutil


def timed(*arguments: object) -> tuple[float, float]:
    """Seconds, and the peak GB resident in the command and its workers together."""
    program = Path(sys.executable).with_name("dmri-dcnn")
    began, peak = time.perf_counter(), 0
    process = psutil.Popen([program, "--quiet", *map(str, arguments)], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        try:
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in family))
        except psutil.NoSuchProcess:
            continue
        time.sleep(0.1)
    if process.returncode:
        raise SystemExit(f"dmri-dcnn {arguments[0]} failed")
    return time.perf_counter() - began, peak / 1e9

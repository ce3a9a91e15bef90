"""How many cores this process may really use."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from joblib import cpu_count

_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_ALLOCATIONS = "SLURM_CPUS_PER_TASK", "NSLOTS", "NCPUS", "PBS_NUM_PPN", "LSB_DJOB_NUMPROC"
"""Of Slurm, Grid Engine, PBS, Torque and LSF, which need not bind a job to its cores."""


def _number(variable: str) -> int:
    """Return the number that a variable starts with, or 0."""
    digits = re.match(r"[0-9]+", os.environ.get(variable, ""))
    return int(digits[0]) if digits else 0


def _allocations() -> Iterator[int]:
    yield from filter(None, map(_number, _ALLOCATIONS))
    if (on_node := _number("SLURM_CPUS_ON_NODE")) and not _number("SLURM_CPUS_PER_TASK"):
        yield on_node // (_number("SLURM_STEP_TASKS_PER_NODE") or 1)


def _quotas() -> Iterator[int]:
    """Yield the quotas of this process's cgroup and those above it. joblib sees only one."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else []:
        _, controllers, place = line.split(":", 2)
        names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
        group = Path(place.lstrip("/"))
        for level in (group, *group.parents):
            with suppress(OSError, ValueError):  # No such file, or a quota of "max".
                texts = ((_CGROUPS / controllers / level / name).read_text() for name in names)
                quota, period = map(int, " ".join(texts).split())
                if quota > 0:
                    yield math.ceil(quota / period)


def usable_cores() -> int:
    """Return the least of the CPU affinity, the cgroups' quotas and a scheduler's allocation."""
    return max(1, min([cpu_count(), *_quotas(), *_allocations()]))

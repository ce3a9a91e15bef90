"""Run tasks as one Slurm job array, through submitit.

submitit hands tasks over as pickles. They lie in a new folder that only the user can enter,
outside any study, and go with it. No pickle is read back: results are found in the study.
"""

import logging
import os
import re
import shutil
import signal
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from dmri_dcnn.errors import InputError, Item, Outcome, Result, attempt_each
from dmri_dcnn.pipelines.execution.workers import FOR_WORKERS, variables

Share = Mapping[str, Item]

_ARRAY_TASKS, _MOST_ARRAY_TASKS = 100, 1000
"""Without --jobs, and with it: Slurm's default MaxArraySize is 1001."""
_RESERVED = {
    *("array", "chdir", "clusters", "error", "job-name", "nodes", "ntasks", "ntasks-per-node"),
    *("output", "parsable", "quiet", "test-only", "wait", "wrap"),
}
_VARIABLES = {"array": "ARRAY_INX", "mem": "MEM_PER_NODE", "time": "TIMELIMIT"}
"""The SBATCH_ variables that are not named after their option."""
_ENDED = {
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY"),
    *("PREEMPTED", "TIMEOUT"),
}
_LONGEST_POLL, _FILE_DELAY, _OUTAGE = 30, 60, 900
"""In seconds: between queries; for files to show on this host; for the controller to return."""
_GUARD = 'read -r _; scancel --name="$1"; rm -rf -- "$2"'

log = logging.getLogger(__name__)


def parse_option(text: str) -> tuple[str, str]:
    """Split NAME=VALUE, or a flag's NAME. Raises `ValueError` for what a script cannot hold."""
    name, _, value = text.removeprefix("--").partition("=")
    if not re.fullmatch(r"[a-z][a-z0-9-]+", name):
        raise ValueError("write one of sbatch's long options, such as partition=short.")
    if name in _RESERVED:
        raise ValueError(f"'{name}' cannot be changed.")
    if not value.isprintable() or "\\" in value:
        raise ValueError(f"the value of '{name}' must be one line, without backslashes.")
    return name, value


def require_slurm() -> None:
    if find_spec("submitit") is None:
        raise InputError("--slurm needs submitit. Install it with: pip install submitit")
    for program in ("sbatch", "squeue", "scancel", "srun"):
        if shutil.which(program) is None:
            raise InputError(
                f"--slurm needs {program}, which is not on the PATH. Run this on a host that can "
                f"submit Slurm jobs, or use --shard with another scheduler."
            )


def _interfering(options: Mapping[str, str]) -> Iterator[str]:
    """Yield variables that would override an option, hide the array, or describe another job."""
    for name in (*options, *_RESERVED):
        yield "SBATCH_" + _VARIABLES.get(name, name.upper().replace("-", "_"))
    for name in os.environ:
        of_job = "SLURM_JOB_ID" in os.environ and re.match(r"SLURM_(?!CONF|JWT|CLUSTERS)", name)
        if of_job or name.startswith(("SQUEUE_", "SCANCEL_")):
            yield name


@contextmanager
def _private_folder() -> Iterator[Path]:
    """Yield a folder, after which the array is named. Both end with this process, even if killed.

    A guard sees to that. It waits for the end of a pipe, which the system closes in any case.
    """
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute()
    if not str(cache).isprintable() or re.search(r"[%\\]", str(cache)):
        raise InputError(f"Slurm cannot write logs under {cache}. Set XDG_CACHE_HOME to another.")
    cache.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="dmri-dcnn-", dir=cache))
    with subprocess.Popen(
        ["sh", "-c", _GUARD, "guard", folder.name, folder],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ):
        yield folder


def _perform(work: Callable[[Share], None], tasks: Share) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # submitit would ignore scancel's signal.
    work(tasks)


def _submit(
    folder: Path, work: Callable[[Share], None], shares: Sequence[Share], options: Mapping[str, str]
) -> str:
    import submitit

    executor = submitit.SlurmExecutor(folder)
    executor.update_parameters(
        job_name=folder.name,
        time=None,
        wckey=None,
        # Spelled out, as a site may have sbatch drop the environment.
        setup=[f"export {name}={value}" for name, value in FOR_WORKERS.items()],
        use_srun=False,
        stderr_to_stdout=True,
        array_parallelism=len(shares),
        additional_parameters={name: value or True for name, value in options.items()},
    )
    try:
        jobs = executor.map_array(_perform, [work] * len(shares), shares)
    except submitit.core.utils.FailedJobError as error:
        raise InputError(
            f"Slurm refused the jobs. Check --slurm-option, and that sinfo answers.\n{error}"
        ) from error
    return jobs[0].job_id.partition("_")[0]


def _await(name: str, label: str) -> Counter[str]:
    """Wait for the tasks' last states. sacct would need accounting, which not every site has."""
    query = ["squeue", "--all", "--array", "--noheader", "--states=all", "--format=<%T>"]
    began = answered = time.monotonic()
    while True:
        time.sleep(min(0.5 + (time.monotonic() - began) / 10, _LONGEST_POLL))
        reply = subprocess.run([*query, f"--name={name}"], capture_output=True, text=True)
        if reply.returncode == 0:
            states, answered = Counter(re.findall(r"<(\w+)>", reply.stdout)), time.monotonic()
            if states.keys() <= _ENDED:
                return states
        elif time.monotonic() - answered > _OUTAGE:
            raise InputError(f"{label}: Slurm no longer answers. {reply.stderr.strip()}")


def _last_words(folder: Path) -> str:
    logs = sorted(folder.glob("*.out"))
    if not logs:
        return (
            f"No task wrote a log: if the nodes cannot write to {folder.parent}, set "
            f"XDG_CACHE_HOME to a folder that they share."
        )
    ends = (file.read_text(errors="replace").strip().rpartition("\n")[2] for file in logs)
    faults = dict.fromkeys(end for end in ends if end and not end.startswith("submitit INFO"))
    return "\n".join(list(faults)[:3])


def run_array(
    work: Callable[[Share[Item]], None],
    tasks: Share[Item],
    collect: Callable[[Item], Result | None],
    jobs: int | None,
    label: str,
    options: Mapping[str, str],
) -> Outcome[Result]:
    """Deal the tasks out to at most ``jobs`` array tasks, which call ``work`` on their share.

    ``collect`` finds a task's result in the files that it wrote.
    """
    count = min(jobs or _ARRAY_TASKS, _MOST_ARRAY_TASKS, len(tasks))
    with variables(dict.fromkeys(_interfering(options))), _private_folder() as folder:
        shares = [dict([*tasks.items()][first::count]) for first in range(count)]
        array = _submit(folder, work, shares, options)
        log.info("%s: waiting for Slurm job %s, of %d task(s).", label, array, count)
        states = _await(folder.name, label)
        faults = ", ".join(f"{n} {state}" for state, n in states.items() if state != "COMPLETED")
        deadline = time.monotonic() + (0 if faults else _FILE_DELAY)
        while time.monotonic() < deadline:
            outcome = attempt_each(collect, tasks)
            if len(outcome.results) + len(outcome.failures) == len(tasks):
                return outcome
            time.sleep(2)
        raise InputError(
            f"{label}: Slurm job {array} did not finish ({faults or 'results are missing'}). "
            f"Finished work is kept; run again, with more time or mem in --slurm-option if "
            f"those ran out.\n{_last_words(folder)}".strip()
        )

"""Kill ``run`` at random moments and resume it, and share its work out in every way.

Each way must give the bytes of an undisturbed run. The exit status is 1 if one does not.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil

from dmri_dcnn.io.store.sidecars import read_sidecar
from dmri_dcnn.io.store.study import Study
from dmri_dcnn.pipelines.study.create import create_study
from dmri_dcnn.pipelines.study.demo import write_cohort
from dmri_dcnn.simulation.cohort import BUNDLES, Change, Group, Protocol

_PROTOCOL = Protocol(bundles=dict(list(BUNDLES.items())[:3]), paths=100)
_GROUPS = {"control": Group(), "patient": Group(changes={"lh.cst": Change(rd_rise=0.2)})}
_ANALYSIS = "--group group --covariates age --permutations 600"
_REFIT = "--method refit --geometry log-euclidean --steps 20"
_KILLS = (
    ("the parent", signal.SIGKILL),
    ("all", signal.SIGKILL),
    ("all", signal.SIGINT),
    ("the parent", signal.SIGTERM),
    ("a worker", signal.SIGKILL),
)
_SLURM = Path(__file__).parents[1] / "scripts" / "slurm"
_NO_SLURM = 77


def finished_work(study: Path) -> dict[Path, tuple[int, int]]:
    """The identity of every file that the study claims to be finished."""
    files = []
    for path in study.rglob("*.json"):
        if ".draft-" not in str(path) and (record := read_sidecar(path)):
            files += [path, *(path.parent / name for name in record["outputs"])]
    return {file: (file.stat().st_ino, file.stat().st_mtime_ns) for file in files}


def leftovers(study: Path) -> list[Path]:
    return list(study.rglob(".draft-*"))


def _tables(study: Path) -> list[bytes]:
    return [(study / "out" / name).read_bytes() for name in ("pvalues.tsv", "nodes.tsv")]


def _kill(command: list[str], delay: float, whom: str, how: int) -> int | None:
    """The number of processes that outlive the run by 5 s, or None if there was none to kill."""
    run = psutil.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, start_new_session=True
    )
    time.sleep(delay)
    children = []
    with suppress(psutil.Error):
        children = run.children(recursive=True)
        workers = [child for child in children if "popen_loky" in " ".join(child.cmdline())]
        if whom == "all":
            os.killpg(run.pid, how)
        else:
            (workers[0] if whom == "a worker" and workers else run).send_signal(how)
    if run.wait() == 0:
        return None
    alive = psutil.wait_procs(children, timeout=5)[1]
    return sum(child.status() != psutil.STATUS_ZOMBIE for child in alive)


class _Trials:
    def __init__(self, cohort: Study, analysis: str) -> None:
        self._cohort, self._analysis, self._count = cohort, analysis.split(), 0

    def fresh(self) -> tuple[Path, list[str]]:
        """A new study, and the command that analyses it."""
        self._count += 1
        study = self._cohort.folder / f"study-{self._count}"
        create_study(replace(self._cohort, folder=study))
        program = Path(sys.executable).with_name("dmri-dcnn")
        words = program, "--quiet", "run", "--study", study, "--out", study / "out"
        return study, [*map(str, words), *self._analysis]


def _finish(*commands: list[str]) -> None:
    """Run the commands side by side."""
    runs = [
        subprocess.Popen(one, stdout=subprocess.PIPE, stderr=subprocess.PIPE) for one in commands
    ]
    for run in runs:
        errors = run.communicate()[1]
        if run.returncode:
            raise SystemExit(errors.decode())


def _shared_out(trials: _Trials) -> dict[str, Path]:
    studies = {}
    studies["--jobs 1"], command = trials.fresh()
    _finish([*command, "--jobs", "1"])

    studies["2 shards at once"], command = trials.fresh()
    study, before = studies["2 shards at once"], None
    while before != (before := finished_work(study)):
        _finish(*([*command, "--jobs", "1", "--shard", f"{index}/2"] for index in (1, 2)))
    assert not (study / "out").exists()
    _finish(command)

    if subprocess.run([_SLURM, "true"], check=False).returncode != _NO_SLURM:
        studies["Slurm"], command = trials.fresh()
        _finish([str(_SLURM), *command, "--slurm", "--jobs", "2"])
    return studies


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0, help="of the moments")
    parser.add_argument("--refit", action="store_true", help=f"add {_REFIT}")
    options = parser.parse_args()
    rng, faults = np.random.default_rng(options.seed), 0
    with tempfile.TemporaryDirectory() as scratch:
        cohort = write_cohort(Path(scratch), _PROTOCOL, _GROUPS, per_group=8, seed=0)
        trials = _Trials(cohort, f"{_ANALYSIS} {_REFIT * options.refit}")
        study, command = trials.fresh()
        began = time.perf_counter()
        _finish([*command, "--jobs", "2"])
        seconds, expected = time.perf_counter() - began, _tables(study)

        print("| Run | Same bytes as --jobs 2 | Files kept | Redone | Left over | Survivors |")
        for way, study in _shared_out(trials).items():
            same, left = _tables(study) == expected, len(leftovers(study))
            print(f"| {way} | {same} | | | {left} | |", flush=True)
            faults += not same or left
        for number in range(options.kills):
            (whom, how), survivors = _KILLS[number % len(_KILLS)], None
            while survivors is None:
                (study, command), moment = trials.fresh(), rng.uniform(0, seconds)
                survivors = _kill([*command, "--jobs", "2"], moment, whom, how)
            kept = finished_work(study)
            _finish([*command, "--jobs", "1"])
            redone = len(kept.items() - finished_work(study).items())
            same, left = _tables(study) == expected, len(leftovers(study))
            way = f"{how.name} to {whom} at {moment / seconds:.0%}"
            print(f"| {way} | {same} | {len(kept)} | {redone} | {left} | {survivors} |", flush=True)
            faults += not same or redone or left or survivors
    raise SystemExit(bool(faults))


if __name__ == "__main__":
    main()

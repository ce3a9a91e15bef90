"""Every command on a small and a large input: wall time, CPU time and peak memory.

Commands run in order, so each does only its own stage; ``run`` finds nothing left to fit or test.
The scan classifier is meant for a GPU, so here it gets 6 mm voxels and one epoch.
"""

import argparse
import tempfile
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.cohorts import tensor_sequences, write_tables
from benchmarks.timing import Cost, command_cost
from benchmarks.trees import (
    WHOLE_BRAIN,
    init_linked,
    link_subjects,
    participants,
    simulate_subjects,
)
from dmri_dcnn.simulation.cohort import Protocol

_SCANS = 12
_TABLE_SUBJECTS, _TABLE_NODES = 669, np.linspace(11, 73, 18).round().astype(int)

_TESTING = ("permtest --group group", "report", "run --group group", "export")
_FOR_SCANS = (
    *("check", "fit-tensors", "bundle-seq", *_TESTING),
    *("fit-odfs", "bundle-seq --data odf", "permtest --group group --data odf"),
    "train --group group --model dcnn --out STUDY/dcnn",
    "predict STUDY/dcnn --out STUDY/dcnn.tsv",
    "evaluate --group group --model dcnn --repeats 1",
    "resample-healpix --voxel-size 6",
    "harmonize --site site --group group --reference control",
    "train --group group --model ckn2+gevnet --epochs 1 --validation 0 --out STUDY/gevnet",
    "predict STUDY/gevnet --out STUDY/gevnet.tsv",
)

Costs = Iterator[tuple[str, Cost]]


def _in_study(study: Path, lines: Iterable[str]) -> Costs:
    for line in lines:
        words = (word.replace("STUDY", str(study)) for word in line.split())
        yield line, command_cost(*words, "--study", study)


def _scans(protocol: Protocol, study: Path, seed: int) -> Costs:
    link_subjects(study, simulate_subjects(study / "simulated", protocol, _SCANS, seed), _SCANS)
    yield "init", init_linked(study)
    yield from _in_study(study, _FOR_SCANS)


def _table(study: Path, seed: int) -> Costs:
    rng = np.random.default_rng(seed)
    bundles = {f"b{nodes}": tensor_sequences(rng, _TABLE_SUBJECTS, nodes) for nodes in _TABLE_NODES}
    inputs = write_tables(study, bundles, participants(_TABLE_SUBJECTS))
    yield "init", command_cost("init", study, *inputs)
    yield from _in_study(study, ("check", *_TESTING))


def _demo(study: Path, _seed: int) -> Costs:
    yield "--help", command_cost("--help")
    yield "demo", command_cost("demo", study)


INPUTS = {
    "none": _demo,
    "small": partial(_scans, Protocol()),
    "large": partial(_scans, WHOLE_BRAIN),
    "table": _table,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--inputs", nargs="+", choices=INPUTS, default=list(INPUTS))
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    print(
        f"small: {_SCANS} of the demo's scans; large: {_SCANS} whole brains with 18 bundles; "
        f"table: {_TABLE_SUBJECTS} subjects' profiles in 18 bundles.\n"
    )
    print("| Input | Command | Time | CPU | Memory |\n" + "|---" * 5 + "|")
    for name in options.inputs:
        with tempfile.TemporaryDirectory() as scratch:
            for line, cost in INPUTS[name](Path(scratch), options.seed):
                print(f"| {name} | `{line.partition(' --out')[0]}` | {cost} |", flush=True)


if __name__ == "__main__":
    main()

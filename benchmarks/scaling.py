"""How the time and memory of each stage grow with the number of subjects.

Scans are tiny, so that whatever grows faster than the cohort stands out. The exponent is the slope
of log cost on log subjects, after the cost of a study of 20 is taken off: 1 is linear.
"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.timing import Cost, command_cost
from benchmarks.trees import init_linked, link_subjects, simulate_subjects
from dmri_dcnn.simulation.cohort import BUNDLES, Protocol

_TINY = Protocol(
    bundles={name: BUNDLES[name] for name in ("lh.cst", "cc.genu")},
    shape=(17, 20, 17),
    voxel_mm=5.0,
    paths=20,
)
_FEWEST = 20
_TEST = "permtest --group group --covariates age,sex"
STAGES = {
    "check": "check --group group",
    "fit-tensors": "fit-tensors",
    "bundle-seq": "bundle-seq",
    "permtest": _TEST + " --out {study}/plain",
    "permtest, in pairs": "permtest --group visit --person pair --out {study}/paired",
    "report": "report {study}/plain",
    "export": "export",
    "fit-odfs": "fit-odfs",
    "bundle-seq, ODFs": "bundle-seq --data odf",
    "permtest, ODFs": _TEST + " --data odf",
}


def stage_costs(study: Path, more: list[str]) -> Iterator[tuple[str, Cost]]:
    yield "init", init_linked(study)
    for label, line in STAGES.items():
        words = [word.format(study=study) for word in line.split()]
        yield label, command_cost(*words, "--study", study, *more)


def _exponent(sizes: list[int], costs: list[float], noise: float) -> str:
    """An upper bound where the smaller study's own cost is lost in the noise of start-up."""
    small, large = (cost - costs[0] for cost in costs[1:])
    if large < 2 * noise:
        return "flat"
    slope = np.log(large / max(small, noise)) / np.log(
        (sizes[2] - sizes[0]) / (sizes[1] - sizes[0])
    )
    return f"{'' if small > noise else 'at least '}{slope:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--subjects", type=int, nargs=2, default=[200, 2000])
    parser.add_argument("--jobs")
    options = parser.parse_args()
    sizes, more = [_FEWEST, *options.subjects], ["--jobs", options.jobs] if options.jobs else []
    costs = []
    with tempfile.TemporaryDirectory() as scratch:
        originals = simulate_subjects(Path(scratch), _TINY, 100, seed=1)
        for size in sizes:
            link_subjects(Path(scratch) / str(size), originals, size)
            costs.append(dict(stage_costs(Path(scratch) / str(size), more)))
    for label in costs[0]:
        by_size = [by_stage[label] for by_stage in costs]
        time = _exponent(sizes, [cost.cpu_seconds for cost in by_size], 0.2)
        memory = _exponent(sizes, [cost.gigabytes for cost in by_size], 0.01)
        print(f"| {label} | {by_size[1]} | {by_size[2]} | {time} | {memory} |")


if __name__ == "__main__":
    main()

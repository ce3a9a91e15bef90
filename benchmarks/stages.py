"""Each stage of a TRACULA study, on scans of a real size."""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.timing import timed
from dmri_dcnn.pipelines.demo import write_cohort
from dmri_dcnn.simulation.cohort import BUNDLES, Group, Protocol

PROTOCOL = Protocol(
    bundles={
        f"{name}{copy}": tuple(map(tuple, np.multiply(curve, scale)))
        for name, curve in BUNDLES.items()
        for copy, scale in enumerate((1.0, 1.4, 1.8))
    },
    directions=60,
    shape=(84, 96, 72),
    paths=1500,
)
STAGES = (
    "check",
    "fit-tensors",
    "bundle-seq",
    "permtest --group group",
    "report",
    "fit-odfs",
    "bundle-seq --data odf",
    "permtest --group group --data odf",
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--per-group", type=int, default=12)
    per_group = parser.parse_args().per_group
    with tempfile.TemporaryDirectory() as scratch:
        study = write_cohort(Path(scratch), PROTOCOL, {"a": Group(), "b": Group()}, per_group, 0)
        timed("init", scratch, "--tracula", study.source, "--participants", study.participants)
        for stage in STAGES:
            seconds, gigabytes = timed(*stage.split(), "--study", scratch)
            print(f"| {stage} | {seconds:.1f} s | {gigabytes:.1f} GB |", flush=True)


if __name__ == "__main__":
    main()

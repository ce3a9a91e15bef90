"""TRACULA trees of any size, whose subjects are links to a few simulated ones."""

from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.cohorts import as_table
from benchmarks.timing import Cost, command_cost
from dmri_dcnn.pipelines.study.demo import write_cohort
from dmri_dcnn.simulation.cohort import BUNDLES, Group, Protocol

WHOLE_BRAIN = Protocol(
    bundles={
        f"{name}{copy}": tuple(map(tuple, np.multiply(curve, scale)))
        for name, curve in BUNDLES.items()
        for copy, scale in enumerate((1.0, 1.4, 1.8))
    },
    directions=60,
    shape=(72, 88, 64),
    paths=1500,
)
"""A brain of 230,000 voxels at 2 mm, with 18 bundles of as many paths as TRACULA keeps."""


def simulate_subjects(folder: Path, protocol: Protocol, count: int, seed: int) -> list[Path]:
    return sorted(write_cohort(folder, protocol, {"all": Group()}, count, seed).source.iterdir())


def participants(count: int) -> pd.DataFrame:
    """Columns without any effect. ``visit`` differs within the pairs that ``pair`` names."""
    rng, numbers = np.random.default_rng(count), np.arange(count)
    return as_table(
        {
            "group": np.resize(["control", "control", "patient", "patient"], count),
            "site": np.resize(["A", "B"], count),
            "age": rng.normal(64, 7, count).round(1),
            "sex": rng.choice(["F", "M"], count),
            "pair": numbers // 2,
            "visit": numbers % 2,
        }
    )


def link_subjects(folder: Path, originals: list[Path], count: int) -> list[Path]:
    """Write ``tracula/`` and ``participants.tsv``.

    Nothing is cached across subjects, so but for the disk a link costs what its own scan would.
    """
    table = participants(count)
    chosen = np.random.default_rng(0).permutation(count) % len(originals)
    links = [folder / "tracula" / name for name in table.index]
    links[0].parent.mkdir(parents=True)
    for link, original in zip(links, chosen, strict=True):
        link.symlink_to(originals[original])
    table.to_csv(folder / "participants.tsv", sep="\t", index_label="participant_id")
    return links


def init_linked(folder: Path) -> Cost:
    inputs = "--tracula", folder / "tracula", "--participants", folder / "participants.tsv"
    return command_cost("init", folder, *inputs)

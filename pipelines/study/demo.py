"""Simulated TRACULA cohorts on disk, and the one that ``demo`` analyses."""

import shutil
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from dmri_dcnn.errors import InputError
from dmri_dcnn.io.datasets.tracula import write_subject
from dmri_dcnn.io.formats.tables import write_table
from dmri_dcnn.io.store.study import SETTINGS, Study
from dmri_dcnn.pipelines.execution.workers import run_all
from dmri_dcnn.pipelines.study.create import create_study
from dmri_dcnn.simulation.cohort import Change, Group, Protocol, simulate_scan

TRUTH = "patients have up to 25% more RD in a stretch of lh.cst, and up to 10° of tilt in rh.ilf."
_GROUPS = {
    "control": Group(),
    "patient": Group(changes={"lh.cst": Change(rd_rise=0.25), "rh.ilf": Change(tilt_degrees=10)}),
}
_PER_GROUP = 20


def _write_one(
    root: Path, protocol: Protocol, task: tuple[str, Group, np.random.Generator]
) -> None:
    name, group, rng = task
    write_subject(root / name, simulate_scan(protocol, group, rng), protocol)


def write_cohort(
    folder: Path,
    protocol: Protocol,
    groups: Mapping[str, Group],
    per_group: int,
    seed: int,
    jobs: int | None = None,
) -> Study:
    """Write ``tracula/`` and ``participants.tsv``; age and sex have no effect on the scans."""
    labels = list(groups) * per_group
    names = [f"sub-{number:03d}" for number in range(1, len(labels) + 1)]
    rng = np.random.default_rng(seed)
    tasks = list(zip(names, map(groups.__getitem__, labels), rng.spawn(len(names)), strict=True))
    study = Study(folder, "tracula", folder / "tracula", folder / "participants.tsv")
    run_all(partial(_write_one, study.source, protocol), tasks, jobs, "Simulating scans")
    age, sex = rng.normal(64, 7, len(names)).round(1), rng.choice(["F", "M"], len(names))
    write_table(
        study.participants,
        pd.DataFrame({"participant_id": names, "group": labels, "age": age, "sex": sex}),
    )
    return study


def write_demo(folder: Path, seed: int, jobs: int | None) -> None:
    """Make the demo's study, unless an earlier demo with this seed got that far."""
    marker = folder / f".demo-seed-{seed}"
    if folder.exists() and any(folder.iterdir()) and not marker.exists():
        raise InputError(f"{folder} is not empty. Name a new folder for the demo.")
    if not (folder / SETTINGS).exists():
        folder.mkdir(parents=True, exist_ok=True)
        marker.touch()
        shutil.rmtree(folder / "tracula", ignore_errors=True)
        create_study(write_cohort(folder, Protocol(), _GROUPS, _PER_GROUP, seed, jobs))

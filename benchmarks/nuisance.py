"""Rejection rates on simulated scans that go through every stage, from NIfTI and .trk files."""

import tempfile
from pathlib import Path

import pandas as pd

from benchmarks.rates import arguments, rejections, repeat, show
from dmri_dcnn import open_study
from dmri_dcnn.io.store.study import SETTINGS, settings_text
from dmri_dcnn.pipelines.study.demo import write_cohort
from dmri_dcnn.simulation.cohort import Group, Protocol

PROTOCOL = Protocol(shape=(39, 44, 37), voxel_mm=2.5, paths=40)
GROUPS = {
    "control": Group(),
    "noise": Group(snr=24),
    "size": Group(size=0.9),
    "pose": Group(pitch_degrees=14),
}
ANALYSES = {
    "tensors": {},
    "ODFs": {"data": "odf"},
    "log-Euclidean tensors, --nuisance none": {"geometry": "log-euclidean", "nuisance": "none"},
}


def trial(rng):
    """Each group of 14 against the controls, in six bundles."""
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        cohort = write_cohort(Path(scratch), PROTOCOL, GROUPS, 14, int(rng.integers(2**31)), jobs=1)
        (cohort.folder / SETTINGS).write_text(settings_text(cohort))
        study = open_study(cohort.folder, jobs=1)
        for analysis, options in ANALYSES.items():
            for level in list(GROUPS)[1:]:
                results = study.permtest(
                    group="group",
                    levels=("control", level),
                    permutations=399,
                    from_scratch=True,
                    **options,
                )
                table = results.pvalues[["p", "p_dcnn", "p_profile", "p_fa"]]
                rows += table.assign(row=f"{level}, {analysis}").to_dict("records")
    return rows


def main():
    trials: pd.DataFrame = repeat("scans", trial, arguments(__doc__, sets=25, profiles=False))
    for name, rows in trials.groupby("row"):
        show(f"{name} ({len(rows)} tests)", rejections(rows.drop(columns="row")))


if __name__ == "__main__":
    main()

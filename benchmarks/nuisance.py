"""Rejection rates on simulated scans that go through every stage, from NIfTI and .trk files."""

import logging
import tempfile
from pathlib import Path

import pandas as pd

from benchmarks.rates import arguments, rejections, repeat, show
from dmri_dcnn.pipelines.permtest.run import permtest
from dmri_dcnn.pipelines.sequences.prepare import prepare
from dmri_dcnn.pipelines.study.demo import write_cohort
from dmri_dcnn.settings import PermtestSettings
from dmri_dcnn.simulation.cohort import Group, Protocol
from dmri_dcnn.stats.design import DesignSpec

PROTOCOL = Protocol(shape=(39, 44, 37), voxel_mm=2.5, paths=40)
GROUPS = {
    "control": Group(),
    "noise": Group(snr=24),
    "size": Group(size=0.9),
    "pose": Group(pitch_degrees=14),
}
ANALYSES = {
    "tensors": PermtestSettings(permutations=399),
    "ODFs": PermtestSettings(permutations=399, data="odf"),
    "log-Euclidean tensors, --nuisance none": PermtestSettings(
        permutations=399, geometry="log-euclidean", nuisance=()
    ),
}


def trial(rng):
    """Each group of 14 against the controls, in six bundles."""
    logging.getLogger("dmri_dcnn").setLevel(logging.ERROR)
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        study = write_cohort(Path(scratch), PROTOCOL, GROUPS, 14, int(rng.integers(2**31)), jobs=1)
        for analysis, settings in ANALYSES.items():
            prepared = prepare(study, settings.data, jobs=1, from_scratch=True)
            for level in list(GROUPS)[1:]:
                spec = DesignSpec("group", levels=("control", level))
                table, _ = permtest(study, prepared, spec, settings, None, jobs=1)
                table = table[["p", "p_dcnn", "p_profile", "p_fa"]]
                rows += table.assign(row=f"{level}, {analysis}").to_dict("records")
    return rows


def main():
    trials: pd.DataFrame = repeat("scans", trial, arguments(__doc__, sets=25, profiles=False))
    for name, rows in trials.groupby("row"):
        show(f"{name} ({len(rows)} tests)", rejections(rows.drop(columns="row")))


if __name__ == "__main__":
    main()

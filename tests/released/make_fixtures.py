"""Store small studies and models as a release writes them, for later releases to open.

Run this with the release's own code, which need not be installed:

    git archive cefe157 | tar -x -C RELEASE
    PYTHONPATH=RELEASE python -P tests/released/make_fixtures.py tests/released/version-1.tar.xz

Every input is simulated. ``expected/`` holds what the release itself computed from the studies.
"""

import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import pandas as pd

from dmri_dcnn.pipelines.demo import write_cohort
from dmri_dcnn.simulation.cohort import BUNDLES, Change, Group, Protocol

PROTOCOL = Protocol(
    bundles={name: BUNDLES[name] for name in ("lh.cst", "cc.genu")},
    directions=16,
    shape=(13, 15, 13),
    voxel_mm=7.0,
    paths=20,
)
GROUPS = {"control": Group(), "patient": Group(changes={"lh.cst": Change(rd_rise=0.6)})}
COMMANDS = """
fit-tensors --study scans
bundle-seq --study scans --nodes 8
run --study scans --group group --permutations 199
fit-odfs --study scans
bundle-seq --study scans --data odf --nodes 8
permtest --study scans --group group --permutations 199 --data odf
resample-healpix --study scans --aligned --order 2
train --study scans --group group --model dcnn --epochs 5 --validation 0 --out bundle-model
train --study scans --group group --model ckn2+gevnet --epochs 1 --validation 0 --out scan-model
predict bundle-model --study scans --out expected/bundle-model.tsv
predict scan-model --study scans --out expected/scan-model.tsv
export --study scans --out expected/export.csv
TABLES
init tables --profiles tables/nodes.csv --participants tables/participants.tsv
permtest --study tables --group group --covariates age --permutations 199
"""


def main(archive):
    with tempfile.TemporaryDirectory(prefix="fixtures-") as scratch:
        os.chdir(scratch)
        write_cohort(Path("scans"), PROTOCOL, GROUPS, 4, seed=0, jobs=1)
        start = "init scans --tracula scans/tracula --participants scans/participants.tsv"
        for line in [start, *COMMANDS.strip().splitlines()]:
            if line == "TABLES":
                Path("tables").mkdir()
                shutil.copy("scans/participants.tsv", "tables")
                columns = ["subjectID", "tractID", "nodeID", "fa", "ad", "rd"]
                pd.read_csv("expected/export.csv")[columns].to_csv("tables/nodes.csv", index=False)
                continue
            program = "from dmri_dcnn.cli.main import main; main()"
            subprocess.run([sys.executable, "-P", "-c", program, *line.split()], check=True)
        with tarfile.open(archive, "w:xz") as file:
            for name in sorted(Path().iterdir()):
                file.add(name)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())

"""Each stage's numbers on a small cohort, by revision. They fail when a method changes unannounced.

If the change is meant, raise the stage's entry in ``REVISIONS`` so that kept work is done again,
say so in the changelog, and run this with RECORD_GOLDEN=1. That adds the new revision's numbers,
and never replaces those of a revision that is there.
"""

import json
import os
import shutil
from contextlib import chdir
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

import dmri_dcnn
from dmri_dcnn.pipelines.execution.job import REVISIONS
from tests.released.conftest import unpack
from tests.support import command, read_tsv

GOLDEN = Path(__file__).with_name("golden.json")
COMMANDS = """
fit-tensors
bundle-seq --nodes 8
fit-odfs
bundle-seq --nodes 8 --data odf
export --out study/export.tsv
resample-healpix --aligned --order 2
harmonize --site site --group everyone --reference yes
train --group group --model dcnn --epochs 5 --validation 0 --out study/model
train --group group --model ckn2+gevnet --epochs 1 --validation 0 --out study/scan-model
predict study/model --out study/predictions.tsv
"""


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = unpack(tmp_path_factory.mktemp("golden"))
    with chdir(folder):
        table = read_tsv("scans/participants.tsv").assign(site=[*"AAAABBBB"], everyone="yes")
        table.to_csv("people.csv", index=False)
        command("init", "study", "--tracula", "scans/tracula", "--participants", "people.csv")
        for line in COMMANDS.strip().splitlines():
            command(*line.split(), "--study", "study", "--jobs", 1)
    shutil.copy(folder / "tables/nodes.csv", folder / "study")
    return folder / "study"


def moments(*arrays):
    """Summaries that a change of any value, or of their order, would alter."""
    flat = [np.nan_to_num(np.ravel(array).astype(float)) for array in arrays]
    return [np.sqrt(np.average(x**2, weights=w)) for x in flat for w in (None, np.arange(len(x)))]


def images(*paths):
    return moments(*(nib.load(path).get_fdata() for path in paths))


def stored_arrays(path):
    return moments(*(array for _, array in sorted(load_file(path).items())))


def p_values(study):
    opened, numbers = dmri_dcnn.open_study(study, jobs=1), []
    options = {"group": "group", "permutations": 199}
    table = pd.read_csv(study / "nodes.csv")
    for results in (
        opened.permtest(**options, covariates=["age"]),
        opened.permtest(**options, data="odf"),
        opened.permtest(**options, method="refit", geometry="log-euclidean", steps=5),
        dmri_dcnn.permutation_test(table, opened.participants, group="age", permutations=199),
        dmri_dcnn.permutation_test(
            table.drop(columns=["ad", "rd"]), opened.participants, **options
        ),
    ):
        numbers += [*results.pvalues[["p", "p_fwe", "p_dcnn", "p_profile"]].to_numpy().ravel()]
        numbers += moments(results.nodes["p_fwe"], results.nulls["dcnn"]["lh.cst"])
    return numbers


NUMBERS = {
    "tensors": lambda study: images(*sorted(study.glob("tensors/sub-001/*.nii.gz"))),
    "odfs": lambda study: images(study / "odfs/sub-001/odf.nii.gz"),
    "footprints": lambda study: stored_arrays(study / "bundles/sub-001/traces.safetensors"),
    "samples": lambda study: [
        number
        for data in ("tensor", "odf")
        for number in stored_arrays(study / "samples" / data / "sub-001/samples.safetensors")
    ],
    "sequences": lambda study: [
        *moments(*dmri_dcnn.open_study(study).sequences().values()),
        len(json.loads((study / "sequences/tensor/record.json").read_text())["flags"]),
    ],
    "test": p_values,
    "signals": lambda study: moments(np.load(study / "signals/sub-001/signal.npz")["coefficients"]),
    "harmonization": lambda study: images(study / "harmonization/scales.nii.gz"),
    "training": lambda study: [
        loss
        for model in ("model", "scan-model")
        for loss in read_tsv(study / model / "history.tsv")["training_loss"]
    ],
    "prediction": lambda study: [*read_tsv(study / "predictions.tsv")["prob_patient"]],
    "presentation": lambda study: moments(*read_tsv(study / "export.tsv").iloc[:, 2:].T.to_numpy()),
}


@pytest.mark.parametrize("stage", REVISIONS)
def test_a_stage_gives_the_numbers_of_its_revision(study, stage):
    golden, name = json.loads(GOLDEN.read_text()), f"{stage} {REVISIONS[stage]}"
    numbers = [float(f"{number:.7g}") for number in NUMBERS[stage](study)]
    if name not in golden and os.environ.get("RECORD_GOLDEN"):
        lines = (f' "{key}": {values}' for key, values in sorted({**golden, name: numbers}.items()))
        GOLDEN.write_text("{\n" + ",\n".join(lines) + "\n}\n")
        pytest.skip(f"{name} was recorded")
    assert name in golden, __doc__
    # Networks are fitted in single precision, whose rounding differs between processors.
    tolerance = 2e-3 if stage in ("test", "training", "prediction") else 1e-5
    assert numbers == pytest.approx(golden[name], rel=tolerance, abs=1e-12), __doc__

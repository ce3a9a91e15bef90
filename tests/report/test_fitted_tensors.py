"""Tensors that were fitted elsewhere have no gradient table and no SNR."""

import pandas as pd

from tests.inputs.builders import init, save_bundle, tracts_of
from tests.quality.faults import copy_study, dmri, edit_numbers
from tests.report.reading import Page
from tests.support import analyse, command


def test_they_are_checked_flagged_and_reported(small_tree, tmp_path, figures):
    source, study, rows = copy_study(small_tree, tmp_path / "source"), tmp_path / "study", []
    edit_numbers(dmri(source, "sub-003") / "dwi.bvecs", lambda vectors: vectors * [1, -1, 1])
    command("fit-tensors", "--study", source, "--jobs", 1)
    for subject in sorted((source / "tracula").iterdir()):
        for tract, lines in tracts_of(subject).items():
            save_bundle(subject / "tck" / f"{tract}.tck", lines)
        tensor = source / "tensors" / subject.name / "tensor.nii.gz"
        rows.append((subject.name, tensor, "dmri-dcnn", subject / "tck"))
    manifest = pd.DataFrame(rows, columns=["participant_id", "tensor", "tensor_format", "bundles"])
    manifest.to_csv(tmp_path / "scans.csv", index=False)
    init(study, "manifest", tmp_path / "scans.csv", source / "participants.tsv")
    check = "check", "--study", study, "--jobs", 1
    assert "8 scan(s): 0 error(s), 0 warning(s)" in command(*check).stdout
    assert "ODFs need its dwi" in command(*check, "--data", "odf", status=1).stdout

    analyse(study, "--group", "group", "--test", "profile")
    page = Page(study / "out")
    assert "tensors of 8 scans had been fitted beforehand" in page.text["methods-text"]
    assert "least squares" not in page.text["methods-text"]
    assert "TRACULA" not in page.text["methods-text"]
    assert "negating y in its tensors' image axes" in page.text["flags"]

    rows[0][1].write_text("no image")
    assert "Error: sub-001" in command(*check, status=1).stdout

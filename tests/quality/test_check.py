"""The check command."""

import numpy as np
import pytest

from tests.quality.faults import copy_study, dmri, edit_numbers, edit_streamlines, tract
from tests.quality.profiles import exclude, profile_study, profile_table, two_groups
from tests.support import command


def check(study, *options, status):
    return command("check", "--study", study, "--jobs", 1, *options, status=status).stdout


def assert_lists(output, *expected):
    """Each tuple of phrases is in one line, and there is no other line but the summary."""
    lines = output.splitlines()[:-1]
    for phrases in expected:
        assert sum(all(phrase in line for phrase in phrases) for line in lines) == 1, output
    assert len(lines) == len(expected), output


@pytest.fixture
def study(small_tree, tmp_path):
    return copy_study(small_tree, tmp_path)


@pytest.mark.parametrize("data", ["tensor", "odf"])
def test_a_clean_study_passes_and_nothing_is_written(study, data):
    before = sorted(study.rglob("*"))
    output = check(study, "--data", data, status=0)
    assert output == "Checked 8 scan(s): 0 error(s), 0 warning(s).\n"
    assert sorted(study.rglob("*")) == before


def test_every_error_is_listed_at_once(study):
    edit_numbers(dmri(study, "sub-001") / "dwi.bvals", lambda values: values[:-1])
    tract(study, "sub-001", "lh.cst").write_bytes(b"TRACK")
    image = dmri(study, "sub-002") / "dwi.nii.gz"
    image.write_bytes(image.read_bytes()[:-2000])
    edit_numbers(dmri(study, "sub-003") / "dwi.bvecs", lambda rows: rows * 0.7)
    next((study / "tracula/sub-003/dlabel/diff").iterdir()).write_text("no image")
    (dmri(study, "sub-004") / "dwi.nii.gz").unlink()
    exclude(study, ["sub-099", "sub-098"], **{"sub-005": ["lh.cts"]})
    output = check(study, "--group", "gruop", "--covariates", "agee", status=1)
    assert_lists(
        output,
        ("Error", "'sub-099'"),
        ("Error", "'sub-098'"),
        ("Error", "'lh.cts'"),
        ("Error: sub-001", "33 volumes", "32 b-values"),
        ("Warning: sub-001", "lh.cst will be left out"),
        ("Error: sub-002", "truncated"),
        ("Error: sub-003", "not of unit length"),
        ("Error: sub-003", "mask"),
        ("Error: sub-004", "does not exist"),
        ("Error", "no column 'gruop'"),
        ("Error", "no column 'agee'"),
    )
    assert output.endswith("Checked 8 scan(s): 10 error(s), 1 warning(s).\n")


def test_what_the_analysis_survives_is_a_warning(study):
    tract(study, "sub-001", "lh.cst").unlink()
    edit_streamlines(tract(study, "sub-002", "rh.cst"), lambda lines: lines[:1] * 50)
    edit_streamlines(tract(study, "sub-003", "rh.cst"), lambda lines: lines[:7])
    edit_streamlines(tract(study, "sub-004", "cc.genu"), lambda lines: [a + 200 for a in lines])
    edit_numbers(dmri(study, "sub-005") / "dwi.bvals", lambda values: 1.2 * values)
    (dmri(study, "sub-006") / "dwi_motion.txt").write_text("")
    table = study / "participants.tsv"
    table.write_text(table.read_text().replace("sub-008", "sub-080"))
    assert_lists(
        check(study, status=0),
        ("lh.cst will be left out for sub-001", "TRACULA failed"),
        ("sub-002", "rh.cst", "single curve", "50 streamline"),
        ("sub-003", "rh.cst", "only 7 different curves"),
        ("sub-004", "100% of cc.genu lies outside"),
        ("2 different protocols", "b = 1200; 33 volumes; 3 mm voxels: sub-005."),
        ("sub-006", "head motion is unknown"),
        ("no row in the table: sub-008",),
        ("Rows without a scan: sub-080",),
    )
    assert "Error: ODFs from different shells" in check(study, "--data", "odf", status=1)


def test_gradients_are_read_as_the_fit_reads_them(study):
    edit_numbers(dmri(study, "sub-001") / "dwi.bvecs", lambda rows: rows * 0.9)
    check(study, status=1)
    check(study, "--scale-b", status=0)
    command("fit-tensors", "--study", study, "--scale-b", "--jobs", 1)
    check(study, status=0)


def test_excluded_scans_are_not_held_against_the_study(study):
    (dmri(study, "sub-004") / "dwi.nii.gz").unlink()
    tract(study, "sub-005", "lh.cst").write_text("damaged")
    exclude(study, ["sub-004"], **{"sub-005": ["lh.cst"]})
    assert check(study, status=0) == "Checked 7 scan(s): 0 error(s), 0 warning(s).\n"


def test_an_unreadable_table_does_not_hide_the_faults_of_scans(study):
    (study / "participants.tsv").write_text("nothing\n")
    (dmri(study, "sub-004") / "dwi.nii.gz").unlink()
    assert_lists(check(study, status=1), ("Error", "no header row"), ("Error: sub-004",))
    (study / "tracula").rename(study / "elsewhere")
    assert_lists(check(study, status=1), ("Error", "does not exist"), ("cannot be checked",))


def test_profiles_and_the_model(tmp_path):
    people = two_groups(12).assign(age=np.tile([50.5, 70.5], 6) + np.arange(12))
    people.loc[5, "group"] = None
    table = profile_table(people["participant_id"], ["a", "b"]).drop(("s01", "a"))
    table.loc[("s02", "b"), "rd"] = np.nan
    study = profile_study(tmp_path, table, people)
    assert_lists(
        check(study, "--group", "group", status=0),
        ("a will be left out for s01", "no such bundle"),
        ("b will be left out for s02", "100% of its nodes"),
        ("s05 will be left out", "no value in column 'group'"),
        ("Column 'age' differs with 'group'",),
    )
    assert "no level 'x'" in check(study, "--group", "group", "--levels", "x,patient", status=1)
    assert "hold no ODFs" in check(study, "--data", "odf", status=1)
    check(study, "--covariates", "age", status=2)

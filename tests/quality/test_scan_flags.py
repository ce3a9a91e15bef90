"""Faults planted in scans are flagged by name, and cost no one their place."""

import nibabel as nib
import numpy as np
import pytest

from tests.quality.faults import (
    copy_study,
    dmri,
    edit_numbers,
    edit_streamlines,
    tract,
    write_motion,
)
from tests.quality.profiles import flagged, subjects
from tests.support import SMALL_PROTOCOL, analyse, command, read_tsv

SCANS = [f"sub-{number:03d}" for number in range(1, 9)]
QUICK = "--group", "group", "--test", "profile"


def everywhere(*scans):
    return {(scan, bundle) for scan in scans for bundle in SMALL_PROTOCOL.bundles}


def run(study, *options, data="tensor"):
    """The stages and the test, without the report."""
    common = "--study", study, "--jobs", 1
    log = command(f"fit-{data}s", *common).stderr
    log += command("bundle-seq", *common, "--data", data).stderr
    table, more = analyse(study, *QUICK, "--data", data, *options, verb="permtest")
    return table, log + more


@pytest.fixture
def study(small_tree, tmp_path):
    return copy_study(small_tree, tmp_path)


@pytest.mark.parametrize("data", ["tensor", "odf"])
def test_a_clean_cohort_raises_no_flag(study, data):
    run(study, data=data)
    assert {*subjects(study)["flags"]} == {"n/a"}
    assert {*subjects(study)["streamlines"]} == {"40"}


@pytest.mark.parametrize("data", ["tensor", "odf"])
def test_flipped_gradients_name_the_subject_and_the_axis(study, data):
    faults = {"sub-002": "x", "sub-003": "y", "sub-005": "z"}
    for scan, axis in faults.items():
        signs = [-1 if letter == axis else 1 for letter in "xyz"]
        edit_numbers(dmri(study, scan) / "dwi.bvecs", lambda rows, signs=signs: rows * signs)
    table, log = run(study, data=data)
    assert flagged(study, "gradients") == everywhere(*faults)
    for scan, axis in faults.items():
        (line,) = (line for line in log.splitlines() if line.startswith(f"Warning: {scan}:"))
        assert f"; negating {axis} in its bvecs" in line
    assert list(table["n"]) == [8, 8, 8]


def test_a_flip_that_everyone_shares_is_still_found(study):
    for scan in SCANS:
        edit_numbers(dmri(study, scan) / "dwi.bvecs", lambda rows: rows[:, [1, 0, 2]])
    _, log = run(study)
    assert log.count("; swapping x and y in its bvecs") == 8


def test_gradients_in_the_wrong_order_are_not_blamed_on_an_axis(study):
    order = np.r_[0:3, 3 + np.random.default_rng(0).permutation(30)]
    edit_numbers(dmri(study, "sub-004") / "dwi.bvecs", lambda rows: rows[order])
    run(study)
    assert flagged(study, "directions") | flagged(study, "gradients") == everywhere("sub-004")


def test_sparse_and_single_curve_bundles_are_counted_flagged_and_used(study):
    for scan, change in {
        "sub-001": lambda lines: lines[:1],
        "sub-002": lambda lines: lines[:2],
        "sub-003": lambda lines: lines[:5] + lines[:2],
        "sub-004": lambda lines: lines[:1] * 1500,
    }.items():
        edit_streamlines(tract(study, scan, "rh.cst"), change)
    table, log = run(study)
    rows = subjects(study).xs("rh.cst", level="bundle")
    assert list(rows["streamlines"][:5]) == ["1", "2", "7", "1500", "40"]
    assert flagged(study, "single-curve") == {("sub-001", "rh.cst"), ("sub-004", "rh.cst")}
    assert flagged(study, "few-streamlines") == {("sub-002", "rh.cst"), ("sub-003", "rh.cst")}
    assert {*rows["included"]} == {"yes"}
    assert "rh.cst is a single curve in sub-001, sub-004; it is used as it is." in log
    assert "different streamlines: sub-002 (rh.cst), sub-003 (rh.cst)." in log
    assert table.loc["rh.cst", "n"] == 8
    nodes = read_tsv(study / "out" / "nodes.tsv")
    assert np.isfinite(nodes.drop(columns="bundle")).all(axis=None)


def test_reversed_and_misplaced_bundles(study):
    edit_streamlines(tract(study, "sub-002", "cc.genu"), lambda lines: [a[::-1] for a in lines])
    shift = np.array([0, -14, 0])
    edit_streamlines(tract(study, "sub-007", "rh.cst"), lambda lines: [a + shift for a in lines])
    _, log = run(study)
    assert flagged(study, "turned") == {("sub-002", "cc.genu")}
    assert {("sub-007", "rh.cst")} <= flagged(study, "misplaced") <= everywhere("sub-007")
    assert "Bundles that do not lie as the cohort's do: sub-007 (" in log
    assert not flagged(study, "gradients")


def test_a_noisy_scan(study):
    path = dmri(study, "sub-006") / "dwi.nii.gz"
    image = nib.load(path)
    noise = np.random.default_rng(0).normal(scale=70, size=image.shape)
    nib.save(nib.Nifti1Image(np.abs(image.get_fdata() + noise), image.affine), path)
    run(study)
    assert flagged(study, "noise") == everywhere("sub-006")


def test_motion_that_differs_is_warned_of_until_it_is_adjusted_for(study):
    translations = [0.50, 0.81, 0.55, 0.78, 0.47, 0.90, 0.58, 0.74]
    for scan, translation in zip(SCANS, translations, strict=True):
        write_motion(study, scan, translation, bad_slices=4 if scan == "sub-003" else 0)
    _, log = run(study)
    assert "Column 'motion_translation' differs with 'group'" in log
    assert flagged(study, "motion") == everywhere("sub-003")

    measured, log = analyse(study, *QUICK, "--covariates", "motion_translation")
    assert "'motion_translation' differs" not in log
    people = read_tsv(study / "participants.tsv").assign(typed=translations)
    people.to_csv(study / "participants.tsv", sep="\t", index=False)
    typed, _ = run(study, "--covariates", "typed")
    assert measured[["p", "fa_diff"]].equals(typed[["p", "fa_diff"]])


def test_a_damaged_motion_file_costs_only_that_measure(study):
    for number, scan in enumerate(SCANS):
        write_motion(study, scan, 0.5 + number / 50)
    (dmri(study, "sub-001") / "dwi_motion.txt").write_text("AvgTranslation AvgRotation\n")
    table, log = run(study)
    assert "sub-001: " in log and "head motion is unknown" in log
    assert list(table["n"]) == [8, 8, 8]
    run(study, "--covariates", "motion_translation")
    assert {*subjects(study).loc["sub-001", "reason"]} == {
        "no value in column 'motion_translation'"
    }


def test_a_protocol_that_goes_with_the_groups_is_warned_of(study):
    for scan in SCANS[1:6:2]:
        edit_numbers(dmri(study, scan) / "dwi.bvals", lambda values: 1.2 * values)
    _, log = run(study)
    assert "b = 1200; 33 volumes; 3 mm voxels: sub-002, sub-004, sub-006." in log
    assert "Column 'scan_protocol' differs with 'group'" in log
    assert flagged(study, "protocol") == everywhere(*SCANS[1:6:2])
    _, log = run(study, "--covariates", "scan_protocol")
    assert "Covariate 'scan_protocol' is categorical, with 2 levels." in log

"""TRACULA's trees, through the command."""

import json
import shutil

import nibabel as nib
import numpy as np
import pytest

from dmri_dcnn.io.datasets.tracula import find_scans
from dmri_dcnn.io.store.study import read_study
from dmri_dcnn.pipelines.study.cohort import open_cohort
from dmri_dcnn.stats.design import DesignSpec
from tests.inputs.builders import (
    assert_same_sequences,
    copy_cohort,
    init,
    participants,
    save_bundle,
    save_image,
    sequences,
    tracts_of,
    write,
)
from tests.support import command, init_tracula


def as_old_release(subject, release):
    """Turn a 7.2 subject into one of 5.3 or 6, with their links by full path."""
    dmri = subject / "dmri"
    for name in ("bvals", "bvecs"):
        table = np.loadtxt(dmri / name, ndmin=2)
        for path in (dmri / name, dmri / f"dwi.{name}"):
            path.unlink()
        np.savetxt(dmri / name, table.T if release == "5.3" else table, fmt="%g")
    (dmri / "data.nii.gz").unlink()
    (dmri / "data.nii.gz").symlink_to(dmri / "dwi.nii.gz")
    (dmri / "nodif_brain_mask.nii.gz").symlink_to(next(subject.glob("dlabel/diff/*")))
    write(dmri / "bvecs.norot", "0 0 0")
    for folder in list(subject.glob("dpath/*")):
        folder.rename(str(folder).replace("_avg16_syn", "_AS_avg33_mni"))
    write(subject / "dpath" / "merged_avg33_mni_bbr.mgz", "")


def change_tract(subject, name, change):
    path = next(subject.glob(f"dpath/{name}_*/path.pd.trk"))
    save_bundle(path, change(tracts_of(subject)[name]), nib.load(subject / "dmri" / "dwi.nii.gz"))


def run(folder, *more):
    log = init_tracula(folder / "study", folder, *more).stderr
    stored, later = sequences(folder / "study")
    return stored, log + later


@pytest.mark.parametrize("release", ["5.3", "6"])
def test_old_releases_in_place_and_after_a_move(small_tree, tmp_path, reference, release):
    for subject in copy_cohort(small_tree, tmp_path / "old"):
        as_old_release(subject, release)
    assert_same_sequences(run(tmp_path / "old")[0], reference)
    moved = (tmp_path / "old").rename(tmp_path / "new")
    assert not (moved / "tracula" / "sub-001" / "dmri" / "data.nii.gz").exists()
    shutil.rmtree(moved / "study")
    assert_same_sequences(run(moved)[0], reference)


def test_copied_tree_never_reads_through_links_to_the_original(tmp_path, subjects):
    as_old_release(subjects[0], "6")
    copy = shutil.copytree(subjects[0], tmp_path / "copy" / "sub-001", symlinks=True)
    files = find_scans(copy.parent)[0].files
    assert all(path.resolve().is_relative_to(copy) for path in files.paths.values())
    assert files.mask.name == "aparc+aseg_mask.bbr.nii.gz"


def test_shell_subset_is_never_crossed_with_the_whole_series(tmp_path, subjects, reference):
    dmri = subjects[0] / "dmri"
    nib.save(nib.load(dmri / "dwi.nii.gz").slicer[..., :12], dmri / "dwi.b1000.nii.gz")
    for link, end in (("data.nii.gz", "nii.gz"), ("bvals", "bvals"), ("bvecs", "bvecs")):
        if link == end:
            np.savetxt(dmri / f"dwi.b1000.{end}", np.loadtxt(dmri / link)[:12])
        (dmri / link).unlink()
        (dmri / link).symlink_to(f"dwi.b1000.{end}")
    assert_same_sequences(run(tmp_path)[0], reference)
    for name in ("data.nii.gz", "dwi.bvals", "dwi.bvecs"):
        (dmri / name).unlink()
    log = command("fit-tensors", "--study", tmp_path / "study", "--jobs", 1, status=1).stderr
    assert "sub-001: The counts disagree" in log


def test_old_runs_are_ignored_and_rival_runs_must_be_chosen(tmp_path, subjects, reference):
    dpath = subjects[0] / "dpath"
    shutil.copytree(dpath / "rh.cst_avg16_syn_bbr", dpath / "lh.cst_avg16_syn_bbr.v0")
    assert find_scans(tmp_path / "tracula")[0].bundles["lh.cst"].parent.suffix != ".v0"
    shutil.copytree(dpath / "rh.cst_avg16_syn_bbr", dpath / "lh.cst_avg16_mni_bbr")
    log = init_tracula(tmp_path / "study", tmp_path, status=1).stderr
    assert all(word in log for word in ("sub-001", "avg16_mni_bbr, avg16_syn_bbr", "--suffix"))
    assert_same_sequences(run(tmp_path, "--suffix", "avg16_syn_bbr")[0], reference)


def test_tracts_in_subfolders(tmp_path, subjects):
    nested = subjects[0] / "dpath" / "7500samp" / "prior"
    shutil.move(shutil.move(subjects[0] / "dpath", tmp_path / "held"), nested)
    scan = find_scans(tmp_path / "tracula", "7500samp/prior/avg16_syn_bbr")[0]
    assert scan.bundles["lh.cst"] == nested / "lh.cst_avg16_syn_bbr" / "path.pd.trk"


def test_mixed_releases_are_warned_of_and_oriented_by_geometry(tmp_path, subjects, reference):
    as_old_release(subjects[1], "6")
    change_tract(subjects[1], "lh.cst", lambda lines: [line[::-1] for line in lines])
    stored, log = run(tmp_path)
    assert_same_sequences(stored, reference)
    assert "avg33_mni_bbr in sub-002" in log
    assert "lh.cst ran the other way, and was turned, in sub-002" in log


def test_failed_missing_empty_and_misplaced_tracts_cost_one_bundle_each(tmp_path, subjects):
    failed = subjects[0] / "dpath" / "lh.cst_avg16_syn_bbr"
    (failed / "path.pd.trk").unlink()
    write(failed / "log.txt", "ERROR")
    write(failed / "path.ref.txt", "1 2 3\n2 2 3\n\n")
    shutil.rmtree(subjects[1] / "dpath" / "rh.cst_avg16_syn_bbr")
    change_tract(subjects[2], "cc.genu", lambda lines: [])
    change_tract(subjects[3], "cc.genu", lambda lines: [np.add(line, [0, 40, 0]) for line in lines])
    stored, log = run(tmp_path)
    assert {name: bundle.scans for name, bundle in stored.items()} == {
        "cc.genu": ["sub-001", "sub-002"],
        "lh.cst": ["sub-002", "sub-003", "sub-004"],
        "rh.cst": ["sub-001", "sub-003", "sub-004"],
    }
    assert "TRACULA failed" in stored["lh.cst"].left_out["sub-001"]
    assert "no streamlines" in stored["cc.genu"].left_out["sub-003"]
    assert stored["cc.genu"].left_out["sub-004"].startswith("100% of")
    assert "sub-004: partly outside the image or mask: cc.genu (100%)" in log


def test_share_outside_the_mask_is_recorded_and_follows_the_mask(tmp_path, subjects):
    run(tmp_path)
    path = next(subjects[0].glob("dlabel/diff/*"))
    image = nib.load(path)
    mask = image.get_fdata()
    mask[:, :, :11] = 0  # Below z = -13 mm: the lowest quarter or so of the tract.
    save_image(path, mask, image.affine)
    _, log = sequences(tmp_path / "study")
    record = json.loads((tmp_path / "study" / "bundles" / "sub-001" / "record.json").read_text())
    below = np.mean(np.vstack(tracts_of(subjects[0])["lh.cst"])[:, 2] < -13.5)
    assert record["outside_share"]["lh.cst"] == pytest.approx(below, abs=0.05)
    assert "sub-001: partly outside the image or mask: lh.cst" in log


def test_changed_tract_is_traced_again(tmp_path, subjects, reference):
    run(tmp_path)
    change_tract(subjects[0], "lh.cst", lambda lines: lines[:3])
    stored, log = sequences(tmp_path / "study")
    assert "Tracing bundles: 1 done, 3 up to date" in log
    assert not np.allclose(
        stored["lh.cst"].measures["fa"][0], reference["lh.cst"].measures["fa"][0], atol=1e-3
    )


def test_longitudinal_best_path_is_sampled_in_the_scan_not_the_base(tmp_path, subjects):
    change_tract(subjects[0], "lh.cst", lambda lines: lines[:1])
    expected, _ = run(tmp_path)
    inverse = np.linalg.inv(nib.load(subjects[0] / "dmri" / "dwi.nii.gz").affine)
    native = np.rint(nib.affines.apply_affine(inverse, tracts_of(subjects[0])["lh.cst"][0]))
    folder = subjects[0] / "dpath" / "lh.cst_avg16_syn_bbr"
    np.savetxt(folder / "path.map.txt", np.hstack([native, native[:, ::-1] + 100]), fmt="%d")
    (folder / "path.pd.trk").unlink()
    assert_same_sequences(sequences(tmp_path / "study")[0], expected)


@pytest.mark.parametrize("release", ["5.3", "6"])
@pytest.mark.parametrize("rows", ["people", "time points"])
def test_time_points_are_never_independent_subjects(tmp_path, release, rows):
    root, people = tmp_path / "tree", list("abcd")
    points = [f"{person}{visit}" for visit in (1, 2) for person in people]
    for point in points:
        names = [point] if release == "5.3" else [point, f"{point}.long.{point[0]}"]
        for name in names:
            write(root / name / "dpath" / "lh.cst_AS_avg33_mni_bbr" / "path.pd.trk", "")
        write(root / point[0] / "dmri" / "xfms" / "anat2anatorig.mat", "")
        if release == "5.3":
            write(root / point[0] / "base-tps", f"{point[0]}1\n{point[0]}2\n")
    init(
        tmp_path / "s",
        "tracula",
        root,
        participants(tmp_path, people if rows == "people" else points),
    )
    study = read_study(tmp_path / "s")
    cohort = open_cohort(study)
    assert [(scan.person, scan.session) for scan in cohort.listed] == [
        (p[0], p) for p in sorted(points)
    ]
    assert cohort.design(DesignSpec("group")).unit.tolist() == [0, 0, 1, 1, 2, 2, 3, 3]


def test_unrecognised_base_is_warned_of(tmp_path, subjects):
    (tmp_path / "tracula" / "base" / "dmri").mkdir(parents=True)
    assert "neither images nor tracts in base" in init_tracula(tmp_path / "study", tmp_path).stderr

"""Tensors fitted to resampled real scans point where those of the originals do."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from dipy.data import get_fnames
from scipy.linalg import polar

from dmri_dcnn.geometry.healpix import pixel_directions
from dmri_dcnn.io.formats.dwi import DwiFiles
from tests.signals.phantoms import (
    degrees_apart,
    learn,
    pose,
    principal_directions,
    resample,
    resample_one,
    signals_of,
    stored_directions,
    transform_of,
)
from tests.support import command

STRAIGHT, OBLIQUE = "dwi-toshiba/7006_DTI_ortho", "dwi-toshiba/10006_DTI_ALL_20d"


def _files(folder, stem):
    if stem == "dwi-fsl":
        return DwiFiles(*(folder / stem / name for name in ("data.nii.gz", "bvals", "bvecs")))
    return DwiFiles(*(folder / (stem + end) for end in (".nii.gz", ".bval", ".bvec")))


def _original_directions(files, data, affine):
    """From the files alone, with FSL's convention written out again."""
    bvals, bvecs = np.loadtxt(files.bval), np.loadtxt(files.bvec)
    bvecs = bvecs.T if len(bvecs) == 3 else bvecs
    axes = affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0)
    world = bvecs * [-np.sign(np.linalg.det(axes)), 1, 1] @ axes.T
    ratios = data[:, bvals > 50] / data[:, bvals <= 50].mean(1, keepdims=True).clip(1)
    return principal_directions(ratios, world[bvals > 50])


def _median_error(files, folder):
    """In degrees, over the three middle slices, where FA is above 0.4."""
    image = nib.load(files.dwi)
    slab = image.slicer[:, :, image.shape[2] // 2 - 1 : image.shape[2] // 2 + 2]
    nib.save(slab, folder / "slab.nii")
    resample_one(DwiFiles(folder / "slab.nii", files.bval, files.bvec), folder / "out.nii")
    data = slab.get_fdata()
    bright = data.mean(-1) > 0.7 * data.mean()
    before, fa = _original_directions(files, data[bright], slab.affine)
    pixels = nib.load(folder / "out.nii").get_fdata()[bright]
    after, _ = principal_directions(pixels, pixel_directions())
    assert (fa > 0.4).sum() > 10
    error = np.median(degrees_apart(before, after)[fa > 0.4])
    print(f"{files.dwi.name}: {error:.2f} degrees")
    return error


def test_dipys_sample_keeps_its_directions(tmp_path):
    files = DwiFiles(*get_fnames(name="small_64D"))
    assert _median_error(files, tmp_path) < 5


@pytest.mark.parametrize(
    "stem",
    [STRAIGHT, OBLIQUE, "dwi-fsl", "dwi-philips/701_DTI_Biobank_2mm_MB3S2_EPI"],
)
def test_a_real_scan_keeps_its_directions(real_data, tmp_path, stem):
    assert _median_error(_files(real_data, stem), tmp_path) < 5


def _start(folder, scans):
    rows = [{"participant_id": name, **files.paths, "dx": "a"} for name, files in scans.items()]
    pd.DataFrame(rows).to_csv(folder / "scans.csv", index=False)
    table = folder / "scans.csv"
    command("init", folder / "study", "--manifest", table, "--participants", table)
    return folder / "study"


def _turned(files, turn, path):
    """The scan of a head that lay otherwise. FSL's vectors turn with the image."""
    image = nib.load(files.dwi)
    nib.save(nib.Nifti1Image(np.asarray(image.dataobj), turn @ image.affine), path)
    return DwiFiles(path, files.bval, files.bvec)


def test_straight_and_oblique_series_agree_after_registration(real_data, tmp_path):
    straight, oblique = _files(real_data, STRAIGHT), _files(real_data, OBLIQUE)
    turned = _turned(oblique, pose((20, -15, 25), (30, -20, 10)), tmp_path / "turned.nii")
    study = _start(tmp_path, {"straight": straight, "oblique": oblique, "turned": turned})
    assert "only order 2" in resample(study).output
    signals = signals_of(study)
    learned = learn(signals)
    stored = {scan: signals.load(learned, scan) for scan in sorted(signals.scans)}
    brain = np.all([signal[0] > 0 for signal in stored.values()], 0)
    brain.flat[np.arange(brain.size) % 7 > 0] = False
    fits = {scan: stored_directions(signal[:, brain], 2) for scan, signal in stored.items()}

    # The original straight series, at the voxel nearest to each of the template's.
    image = nib.load(straight.dwi)
    transform = transform_of(study, "straight")
    to_voxels = np.linalg.solve(image.affine, transform @ signals.resampled.space.template.affine)
    nearest = nib.affines.apply_affine(to_voxels, np.argwhere(brain)).round().astype(int)
    vectors, fa = _original_directions(straight, image.get_fdata()[tuple(nearest.T)], image.affine)
    original, white = vectors @ polar(transform[:3, :3])[0], fa > 0.45

    errors = {scan: np.median(degrees_apart(original, fit[0])[white]) for scan, fit in fits.items()}
    errors["between"] = np.median(degrees_apart(fits["straight"][0], fits["oblique"][0])[white])
    errors["turn"] = np.median(degrees_apart(fits["oblique"][0], fits["turned"][0])[white])
    print({name: f"{error:.1f}" for name, error in errors.items()})
    assert errors["straight"] < 6 and errors["turn"] < 1
    # Unregistered, the two series are 17 degrees apart.
    assert max(errors["oblique"], errors["turned"], errors["between"]) < 13


def test_a_real_head_that_faces_backwards_is_refused(real_data, tmp_path):
    from nilearn.datasets import load_mni152_template

    load_mni152_template(4).to_filename(tmp_path / "mni.nii")
    options = "--template", tmp_path / "mni.nii", "--voxel-size", 4
    files = _files(real_data, OBLIQUE)
    resample_one(files, tmp_path / "out.nii", *options)
    backwards = _turned(files, pose((0, 0, 180)), tmp_path / "backwards.nii")
    result = resample_one(backwards, tmp_path / "out.nii", *options, status=1)
    assert "Registration to the template failed" in result.output

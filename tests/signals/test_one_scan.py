"""resample-healpix without a study."""

import json
from dataclasses import replace

import healpy
import nibabel as nib
import numpy as np
import pytest

from dmri_dcnn.io.formats.dwi import DwiFiles
from tests.signals.phantoms import Scanner, files_of, pose, resample_one, write_scan

TINY = Scanner(shape=(7, 8, 6), voxel_mm=24)
PIXELS = np.column_stack(healpy.pix2vec(4, np.arange(192)))


@pytest.mark.parametrize("handedness", [-1, 1])
@pytest.mark.parametrize("name", ["out.nii", "out.nii.gz"])
def test_pixels_hold_the_attenuation_in_ring_order_and_world_axes(tmp_path, handedness, name):
    axes = pose((25, -10, 40)) @ np.diag([handedness, 1, 1, 1])
    scanner = replace(TINY, axes=axes, shells=(1000, 2000))
    files = files_of(write_scan(tmp_path, scanner, 0), mask=False)
    tensor = np.array([[1.2, 0.3, -0.2], [0.3, 0.6, 0.1], [-0.2, 0.1, 0.5]]) * 1e-3
    world = np.loadtxt(files.bvec).T * [-handedness, 1, 1] @ axes[:3, :3].T
    signal = np.exp(-np.loadtxt(files.bval) * ((world @ tensor) * world).sum(1))
    signal[:2] = 0.9, 1.1
    b0 = np.random.default_rng(0).uniform(100, 900, (*TINY.shape, 1))
    nib.save(nib.Nifti1Image(b0 * signal, scanner.affine), files.dwi)

    resample_one(files, tmp_path / name, "--shell", 2020)

    image = nib.load(tmp_path / name)
    assert image.shape == (*TINY.shape, 192)
    assert np.allclose(image.affine, scanner.affine, atol=1e-4)
    expected = np.exp(-2000 * ((PIXELS @ tensor) * PIXELS).sum(1))
    # The rest lies in harmonics above order 6.
    assert np.abs(image.get_fdata() - expected).max() < 3e-3
    assert json.loads((tmp_path / f"{name}.json").read_text())["options"]["order"] == 6


def test_voxels_without_a_usable_b0_are_zero_and_none_explodes(tmp_path):
    files = files_of(write_scan(tmp_path, TINY, 0))
    data = nib.load(files.dwi, mmap=False).get_fdata()
    data[3, 2:6, 3, :2] = np.array([0, 1e-6, -5, 30])[:, None]
    data[3, 4, 2, 9] = np.nan
    nib.save(nib.Nifti1Image(data, TINY.affine), files.dwi)
    assert "4 are unusable" in resample_one(files, tmp_path / "out.nii").output
    out = nib.load(tmp_path / "out.nii").get_fdata()
    assert not out[3, 2:5, 3].any() and not out[3, 4, 2].any()
    assert not out[nib.load(files.mask).get_fdata() == 0].any()
    assert np.abs(out).max() < 2.1


@pytest.mark.parametrize(
    ("scanner", "options", "message"),
    [
        ({"shells": (1000, 2000)}, [], "several shells, at b = 1000, 2000"),
        ({}, ["--shell", 3000], "no shell at b = 3000, only at b = 1000"),
        ({"directions": 5}, [], "too few directions: 5, where harmonics of order 2 need 6"),
        ({"directions": 20}, ["--order", 6], "--order 4"),
    ],
)
def test_the_cause_is_named(tmp_path, scanner, options, message):
    files = files_of(write_scan(tmp_path, replace(TINY, **scanner), 0))
    assert message in resample_one(files, tmp_path / "out.nii", *options, status=1).output
    assert not (tmp_path / "out.nii").exists()


def test_directions_in_one_plane_are_refused(tmp_path):
    files = files_of(write_scan(tmp_path, TINY, 0))
    angles = np.linspace(0, 3, 32)
    np.savetxt(files.bvec, [np.cos(angles), np.sin(angles), 0 * angles])
    assert "too unevenly spread" in resample_one(files, tmp_path / "out.nii", status=1).output


def test_the_result_follows_its_options_and_never_replaces_an_input(tmp_path):
    files = files_of(write_scan(tmp_path, replace(TINY, shells=(1000, 2000)), 0))
    sums = []
    for shell in (1000, 2000):
        resample_one(files, tmp_path / "out.nii", "--shell", shell)
        sums.append(nib.load(tmp_path / "out.nii").get_fdata().sum())
    assert sums[1] < 0.7 * sums[0]
    before = files.dwi.read_bytes()
    refusal = resample_one(files, files.dwi, "--shell", 1000, status=1).output
    assert "holds dwi.nii, which this command did not write" in refusal
    assert files.dwi.read_bytes() == before


@pytest.mark.parametrize(
    "options",
    [["--voxel-size", 3], ["--transform", "x"], ["--transform-format", "fsl"], ["--shell", "nan"]],
)
def test_options_without_a_meaning_are_bad_usage(tmp_path, options):
    files = DwiFiles(*[tmp_path / "file"] * 3)
    files.dwi.touch()
    resample_one(files, tmp_path / "out.nii", *options, status=2)

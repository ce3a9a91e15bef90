"""Heads in known poses, and transforms from other programs."""

import json
import shutil
import subprocess
from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest
from scipy.io import savemat
from scipy.linalg import polar

from dmri_dcnn.diffusion.volumes import MaskedSignal
from dmri_dcnn.diffusion.volumes import resample as resample_signal
from dmri_dcnn.errors import InputError
from dmri_dcnn.io.formats.images import Grid
from dmri_dcnn.io.formats.transforms import read_transform
from dmri_dcnn.pipelines.classify.scan_dataset import preprocess_new
from tests.signals.phantoms import (
    Scanner,
    degrees_apart,
    fibres,
    files_of,
    learn,
    pose,
    resample,
    signals_of,
    start_study,
    stored_directions,
    transform_of,
    write_scan,
)

HEADS = {
    "a": pose((15, 0, -10), (5, -8, 0), 0.92),
    "b": pose((-18, 8, 0), (0, 6, 4), 1.0),
    "c": pose((0, -10, 22), (-6, 0, 0), 1.05),
}
SCANNER = Scanner(shape=(28, 30, 26))


@pytest.fixture(scope="module")
def _heads(tmp_path_factory):
    folder = tmp_path_factory.mktemp("heads")
    axes = np.eye(4), pose((10, 20, 0)) @ SCANNER.axes, SCANNER.axes
    for seed, (name, head) in enumerate(HEADS.items()):
        write_scan(folder / name, replace(SCANNER, axes=axes[seed]), seed + 1, head)
        np.savetxt(folder / name / "to-template.txt", head)
    # A template in the head's own frame, and of another contrast.
    upright = nib.load(write_scan(folder / "upright", SCANNER, 9) / "dwi.nii").get_fdata()
    brain = nib.load(folder / "upright/mask.nii").get_fdata()
    values = brain * (1200 - upright[..., 2:].mean(-1))
    nib.save(nib.Nifti1Image(values, SCANNER.affine), folder / "template.nii")
    return folder


@pytest.fixture
def heads(_heads, tmp_path):
    return shutil.copytree(_heads, tmp_path / "heads")


def _start(folder, **options):
    return start_study(folder, {name: {"dx": "a"} for name in HEADS}, **options)


def _direction_errors(signals, head_to_template):
    """Each scan's median angle to the true fibres."""
    learned, affine = learn(signals), signals.resampled.space.template.affine
    for scan in signals.scans:
        stored = signals.load(learned, scan)
        to_head = np.linalg.solve(head_to_template, affine)
        truth = fibres(nib.affines.apply_affine(to_head, np.argwhere(stored[0] > 0)))
        fitted, _ = stored_directions(stored[:, stored[0] > 0], signals.resampled.recipe.order)
        yield np.median(degrees_apart(fitted, truth @ polar(head_to_template[:3, :3])[0].T))


def _given(heads, name="to-template.txt"):
    template = "--template", heads / "template.nii", "--voxel-size", 6
    return *template, "--transform", heads / "{id}" / name, "--transform-format", "mrtrix"


def test_a_cohort_without_masks_meets_in_its_mean_pose(heads):
    study = _start(heads, masks=False)
    assert "template from 3 scan(s)" in resample(study, "--voxel-size", 6).output
    signals = signals_of(study)
    frames = [np.linalg.solve(transform_of(study, name), head) for name, head in HEADS.items()]
    assert np.abs(frames[0][:3, :3] - np.eye(3)).max() < 0.12
    assert np.ptp(frames, axis=0)[:3, :3].max() < 0.04 and np.ptp(frames, axis=0).max() < 1.5
    assert max(_direction_errors(signals, frames[0])) < 2.5

    description, arrays = learned = learn(signals)
    new = preprocess_new(
        (json.loads(json.dumps(description)), arrays), files_of(heads / "b", False), None
    )
    assert np.array_equal(new, signals.load(learned, "b"))


def test_scans_meet_the_users_template_and_a_failure_is_named(heads):
    image = nib.load(heads / "c/dwi.nii", mmap=False)
    noise = np.random.default_rng(0).uniform(100, 200, image.shape)
    nib.save(nib.Nifti1Image(noise, image.affine), heads / "c/dwi.nii")
    study = _start(heads)
    result = resample(study, "--template", heads / "template.nii", "--voxel-size", 6, status=1)
    assert "c/dwi.nii: Registration to the template failed" in result.output
    signals = signals_of(study)
    assert signals.scans == {"a", "b"} and list(signals.failures) == ["c"]
    assert max(_direction_errors(signals, np.eye(4))) < 2.5


def test_given_transforms_are_used_and_their_inverses_are_refused(heads):
    study = _start(heads)
    resample(study, *_given(heads))
    signals = signals_of(study)
    assert np.allclose(transform_of(study, "a"), HEADS["a"])
    assert max(_direction_errors(signals, np.eye(4))) < 2
    learned = learn(signals)
    given = heads / "a/to-template.txt"
    new = preprocess_new(learned, files_of(heads / "a"), None, given)
    assert np.array_equal(new, signals.load(learned, "a"))

    np.savetxt(given, np.linalg.inv(HEADS["a"]))
    (heads / "b/to-template.txt").unlink()
    failures = signals_of(study).failures
    assert "the scan was the moving image" in failures["a"] and "Cannot read" in failures["b"]


def test_the_studys_own_template_is_not_overwritten_as_an_input(heads):
    study = _start(heads)
    resample(study, *_given(heads))
    result = resample(study, "--template", study / "template/template.nii.gz", status=1)
    assert "is one of the inputs, and the result would replace it" in result.output


def test_a_finer_scan_is_averaged_and_its_rim_keeps_its_level():
    mask = np.zeros((24, 24, 24), bool)
    mask[3:20, 3:20, 3:20] = True
    stripes = 1 + 0.5 * (-1.0) ** np.indices(mask.shape)[0]
    signal = MaskedSignal(np.stack([stripes[mask], np.full(mask.sum(), 3.0)]), mask)
    coarse, _ = resample_signal(signal, np.diag([4.0, 4, 4, 1]), (6, 6, 6))
    assert np.abs(coarse.coefficients[0] - 1).max() < 0.1
    assert np.allclose(coarse.coefficients[1], 3)


ITK = """#Insight Transform File V1.0
#Transform 0
Transform: MatrixOffsetTransformBase_double_3_3
Parameters: 0.9 0.1 -0.2 -0.1 1.1 0.05 0.2 0 1 4 -7 2
FixedParameters: 10 20 -5
"""


@pytest.mark.skipif(not shutil.which("transformconvert"), reason="MRtrix3 is not installed")
@pytest.mark.parametrize("handedness", [-1, 1])
def test_transforms_are_read_as_mrtrix_converts_them(tmp_path, handedness):
    flip = np.diag([handedness, 1, 1, 1])
    grids = {
        "scan": Grid((9, 8, 7), pose((10, 5, -20), (3, 4, 5)) @ np.diag([2, 3, 4, 1]) @ flip),
        "template": Grid(
            (5, 6, 4), pose(shift=(-9, 2, 1), scale=2) @ np.diag([-1, 1, 1, 1]) @ flip
        ),
    }
    for name, grid in grids.items():
        nib.save(nib.Nifti1Image(np.ones(grid.shape), grid.affine), tmp_path / f"{name}.nii")
    np.savetxt(tmp_path / "fsl", pose((12, -7, 30), (5, -3, 8), 1.1))
    (tmp_path / "itk").write_text(ITK)
    for writer, words in {"fsl": "scan.nii template.nii flirt_import", "itk": "itk_import"}.items():
        words = ["transformconvert", "-quiet", "-force", writer, *words.split(), "out.txt"]
        subprocess.run(words, cwd=tmp_path, check=True)
        theirs = read_transform(tmp_path / "out.txt", "mrtrix", **grids)
        assert np.allclose(read_transform(tmp_path / writer, writer, **grids), theirs, atol=1e-4)


def test_ants_binary_file_reads_as_its_text(tmp_path):
    (tmp_path / "text").write_text(ITK)
    numbers = [np.array(line.split()[1:], float)[:, None] for line in ITK.splitlines()[3:]]
    stored = dict(zip(["AffineTransform_double_3_3", "fixed"], numbers, strict=True))
    savemat(tmp_path / "binary.mat", stored, format="4")
    text, binary = (
        read_transform(tmp_path / name, "itk", None, None) for name in ("text", "binary.mat")
    )
    assert np.array_equal(text, binary)


@pytest.mark.parametrize(
    ("writer", "text"),
    [
        ("mrtrix", ITK),
        ("mrtrix", "-1 0 0 0\n0 1 0 0\n0 0 1 0"),
        ("mrtrix", "1 0 0\n0 1 0\n0 0 1"),
        ("mrtrix", ""),
        ("itk", ""),
        ("itk", "1 0 0 0\n0 1 0 0\n0 0 1 0\n0 0 0 1\n"),
        ("itk", ITK.replace("MatrixOffsetTransformBase", "BSplineTransform")),
    ],
)
def test_a_file_of_another_kind_is_refused(tmp_path, writer, text):
    (tmp_path / "file").write_text(text)
    with pytest.raises(InputError, match="--transform-format"):
        read_transform(tmp_path / "file", writer, None, None)

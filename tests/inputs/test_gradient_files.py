"""Gradient tables: their conventions, their spellings, and what scanners put in them."""

import json

import nibabel as nib
import numpy as np
import pytest

from dmri_dcnn.errors import InputError
from dmri_dcnn.io.formats.dwi import DwiFiles, read_gradients
from dmri_dcnn.settings import GradientSettings
from tests.inputs.builders import (
    BVALS,
    DIRECTIONS,
    SIGNS,
    TENSOR,
    describe_dataset,
    save_image,
    save_series,
    stored_tensor,
    write,
)
from tests.support import command

QSIPREP_NAME = "sub-01_space-ACPC_desc-preproc_dwi"


def fit(files, *more, status=0):
    dwi, bval, bvec = files
    tables = ("--grad", bval) if bval == bvec else ("--bval", bval, "--bvec", bvec)
    out = dwi.parent / "out"
    result = command("fit-tensors", "--dwi", dwi, *tables, "--out", out, *more, status=status)
    return result.stderr if status else stored_tensor(out)


def read(files):
    return read_gradients(DwiFiles(*files), GradientSettings())[0]


def assert_true_tensor(fitted):
    np.testing.assert_allclose(fitted, TENSOR, atol=1e-8)


@pytest.mark.parametrize("axes", SIGNS)
def test_fsl_bvecs_give_one_world_tensor_however_the_image_is_stored(tmp_path, axes):
    assert_true_tensor(fit(save_series(tmp_path / "dwi", axes)))


@pytest.mark.parametrize("axes", SIGNS)
def test_mrtrix_table_is_in_world_axes(tmp_path, axes):
    dwi, *_ = save_series(tmp_path / "dwi", axes)
    table = tmp_path / "grad.txt"
    np.savetxt(table, np.column_stack([DIRECTIONS, BVALS]), header="command_history: mrinfo, 3.0")
    assert_true_tensor(fit((dwi, table, table)))


def test_named_convention_is_used_recorded_and_never_stale(tmp_path):
    files = save_series(tmp_path / "dwi", "LPS", signs=SIGNS["LPS"])
    mirror = np.diag([-1, 1, 1])
    np.testing.assert_allclose(fit(files), mirror @ TENSOR @ mirror, atol=1e-8)
    assert_true_tensor(fit(files, "--bvec-convention", "voxel"))
    record = json.loads((tmp_path / "out" / "tensor.json").read_text())
    assert record["options"]["bvec_convention"] == "voxel"


def test_qsiprep_bvecs_are_recognised_unless_another_pipeline_made_them(tmp_path):
    files = save_series(tmp_path / "sub-01" / "dwi" / QSIPREP_NAME, "LPS", signs=SIGNS["LPS"])
    assert_true_tensor(fit(files))
    describe_dataset(tmp_path, "another")
    assert DwiFiles(*files).axes == "fsl"
    describe_dataset(tmp_path, "QSIPrep")
    assert DwiFiles(*files).axes == "voxel"


def test_small_b_counts_as_zero_up_to_an_adjustable_threshold(tmp_path):
    directions = np.where(BVALS[:, None] > 0, DIRECTIONS, [1, 0, 0])
    files = save_series(tmp_path / "dwi", directions=directions)
    np.savetxt(files[1], [5, 10, 5, *BVALS[3:]])
    assert_true_tensor(fit(files))
    np.savetxt(files[1], [70, 70, 70, *BVALS[3:]])
    assert "no b=0 volume" in fit(files, status=1)
    assert_true_tensor(fit(files, "--b0-threshold", 80))


def test_short_vectors_stop_the_fit_unless_b_is_to_be_scaled(tmp_path):
    bvals = BVALS * np.where(np.arange(len(BVALS)) % 2, 1, 2)
    files = save_series(tmp_path / "dwi", bvals=bvals)
    np.savetxt(files[1], 2 * BVALS)
    np.savetxt(files[2], np.loadtxt(files[2]) * np.sqrt(bvals / 2000))
    assert "volumes 3, 5, 7, 9, 11, 13 are not of unit length (0.707)" in fit(files, status=1)
    assert_true_tensor(fit(files, "--scale-b", "--max-b", 2000))


def test_rounded_vectors_are_normalised(tmp_path):
    files = save_series(tmp_path / "dwi")
    np.savetxt(files[2], 1.015 * np.loadtxt(files[2]))
    assert_true_tensor(fit(files))


@pytest.mark.parametrize("absent", [0, np.nan])
def test_appended_trace_image_is_left_out(tmp_path, absent):
    directions = np.vstack([DIRECTIONS, [0, 0, 0]])
    files = save_series(tmp_path / "dwi", bvals=np.append(BVALS, 1000), directions=directions)
    vectors = np.loadtxt(files[2])
    np.savetxt(files[2], np.where(vectors.any(0), vectors, absent))
    assert_true_tensor(fit(files))
    assert json.loads((tmp_path / "out" / "tensor.json").read_text())["undirected_volumes"] == 1


def test_series_stored_as_a_vector_image(tmp_path):
    files = save_series(tmp_path / "dwi")
    image = nib.load(files[0])
    save_image(files[0], image.get_fdata()[:, :, :, None], image.affine)
    assert_true_tensor(fit(files))


def test_negative_eigenvalue_is_floored_and_counted(tmp_path):
    files = save_series(tmp_path / "dwi", tensor=np.diag([1.5e-3, 3e-4, -1e-4]))
    np.testing.assert_allclose(fit(files), np.diag([1.5e-3, 3e-4, 1e-5]), atol=1e-8)
    assert json.loads((tmp_path / "out" / "tensor.json").read_text())["floored_voxels"] == 27


def transposed(text):
    return "\n".join(map(" ".join, zip(*map(str.split, text.splitlines()), strict=True)))


SPELLINGS = {
    "columns": transposed,
    "commas": lambda text: text.replace(" ", ","),
    "commas and blanks": lambda text: text.replace(" ", ", "),
    "columns with commas": lambda text: transposed(text).replace(" ", ","),
    "decimal commas": lambda text: text.replace(".", ","),
    "columns with decimal commas": lambda text: transposed(text).replace(".", ","),
    "semicolons": lambda text: text.replace(".", ",").replace(" ", ";"),
    "quoted decimal commas": lambda text: "\n".join(
        ",".join(f'"{cell}"' for cell in line.split())
        for line in text.replace(".", ",").splitlines()
    ),
    "Windows": lambda text: "\ufeff" + text.replace(" ", "\t").replace("\n", "\t\r\n") + "\r\n",
    "typographic minus": lambda text: text.replace("-", "\u2212"),
}


@pytest.mark.parametrize("decimals", ["%g", "%.1f"])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_tables_as_people_save_them(tmp_path, spelling, decimals):
    files = save_series(tmp_path / "dwi")
    np.savetxt(files[1], BVALS[None], fmt=decimals)
    for path in files[1:]:
        write(path, SPELLINGS[spelling](path.read_text()))
    gradients = read(files)
    np.testing.assert_array_equal(gradients.bvals, BVALS)
    np.testing.assert_allclose(gradients.directions, DIRECTIONS, atol=1e-5)


def test_a_bvec_with_decimal_commas_has_no_thousands(tmp_path):
    vectors = [(0, 0, 0), *np.eye(3), *(0.707 * (1 - np.eye(3)))]
    bvals = np.array([0] + [1000] * 6)
    files = save_series(tmp_path / "dwi", bvals=bvals, directions=np.array(vectors))
    rows = (" ".join(f"{value:.3f}" for value in row) for row in np.transpose(vectors))
    write(files[2], "\n".join(rows).replace(".", ","))
    assert {"1,000", "0,707"} <= {*files[2].read_text().split()}
    # With scale_b, a vector's squared length scales its b, and so shows what was read.
    settings = GradientSettings(scale_b=True)
    gradients = read_gradients(DwiFiles(*files), settings)[0]
    as_read = np.abs(gradients.directions) * np.sqrt(gradients.bvals / 1000)[:, None]
    np.testing.assert_allclose(as_read, vectors, atol=1e-6)


@pytest.mark.parametrize(
    ("which", "text", "message"),
    [
        (1, "0 0 0" + " 500 1,000" * 6, "'1,000' may or may not be thousands"),
        (1, "0 0 0" + " 500 1.000" * 6, "'1.000' may or may not be thousands"),
        (1, "0 0 0" + " 1" * 12, "Give b-values in s/mm²"),
        (1, "0 0 0" + " 1000" * 11, "15 volumes.*14 b-values"),
        (1, "b-values\n0 1000", "line 1: 'b-values' is no number"),
        (1, "", "is empty"),
        (2, "0 1 0 0\n" * 15, "give it as grad"),
        (2, "1 nan 0\n" * 15, "volume 0 is not finite"),
        (2, "0 " * 15, "swapped"),
    ],
)
def test_unusable_tables_are_named(tmp_path, which, text, message):
    files = save_series(tmp_path / "dwi")
    write(files[which], text)
    with pytest.raises(InputError, match=message) as caught:
        read(files)
    assert files[which].name in str(caught.value)

"""Manifests, and the fitted tensors that they can name."""

import numpy as np
import pytest
from dipy.workflows.reconst import ReconstDtiFlow

from dmri_dcnn.diffusion.scalars import to_matrices
from dmri_dcnn.errors import InputError
from dmri_dcnn.io.datasets.manifest import find_scans
from dmri_dcnn.io.formats.fitted_tensors import TensorFile, read_tensors
from tests.inputs.builders import (
    FSL_SIGNS,
    ORDERS,
    SIGNS,
    TENSOR,
    affine_for,
    init,
    participants,
    save_image,
    save_series,
    stored_tensor,
    write,
)
from tests.support import command


def test_manifest_as_typed_on_windows(tmp_path):
    bundle = write(tmp_path / "my data" / "out" / "TOM_trackings" / "CA.tck", "")
    text = (
        "\ufeffScans\r\nParticipant ID;Session;DWI;Grad;Mask;Bundles\r\n"
        "007;ses-a; my data\\a.nii ;g.txt;n/a;my data\r\n;;;;;\r\n007;b;b.nii;g.txt;m.nii;\r\n"
    )
    first, second = find_scans(write(tmp_path / "scans.csv", text))
    assert (first.id, first.person, second.session) == ("007_ses-a", "007", "b")
    assert first.files.dwi == tmp_path / "my data" / "a.nii"
    assert (first.files.mask, second.files.mask) == (None, tmp_path / "m.nii")
    assert (first.files.axes, first.bundles, second.bundles) == ("world", {"CA": bundle}, {})


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,1.nii,b,v\na,2.nii,b,v", "several rows for a.*session_id"),
        ("a,1.nii,b,v\nc,1.nii,b,v", "1.nii for both a and c"),
        ("a,1.nii,b,", "a: its dwi has no gradients"),
        ("a,,b,v", "a: it has neither a dwi nor a tensor"),
        (",1.nii,b,v", "row 1 has no participant_id"),
        ("a,,,,t.nii", "a: .*t.nii does not say.*--tensor-format"),
        ("a,,,,t.nii,spm", "'spm' is no tensor_format"),
    ],
)
def test_faulty_rows(tmp_path, rows, message):
    header = "participant_id,dwi,bval,bvec,tensor,tensor_format\n"
    with pytest.raises(InputError, match=message):
        find_scans(write(tmp_path / "scans.csv", header + rows))


def test_one_missing_file_fails_one_scan_and_rows_name_their_own_convention(tmp_path):
    save_series(tmp_path / "a", "LPS", signs=SIGNS["LPS"])
    text = "id,dwi,bval,bvec,bvec_convention\na,a.nii.gz,a.bval,a.bvec,Voxel\nb,b.nii,a.bval,a.bvec"
    manifest, study = write(tmp_path / "scans.csv", text), tmp_path / "study"
    assert (
        "b: cannot find"
        in init(study, "manifest", manifest, participants(tmp_path, [*"ab"])).stderr
    )
    log = command("fit-tensors", "--study", study, "--jobs", 1, status=1).stderr
    assert f"b: {tmp_path / 'b.nii'} does not exist" in log
    np.testing.assert_allclose(stored_tensor(study / "tensors" / "a"), TENSOR, atol=1e-8)


def test_people_are_named_and_only_strangers_sharing_bundles_are_warned_of(tmp_path, caplog):
    for folder in "xy":
        write(tmp_path / folder / "cst.tck", "")
    text = "subject,person_id,tensor,bundles\na,p,a.nii,x\nb,p,b.nii,x\nc,q,c.nii,y\nd,r,d.nii,y"
    scans = find_scans(write(tmp_path / "scans.csv", text), tensor_format="fsl")
    assert [scan.person for scan in scans] == list("ppqr")
    assert caplog.messages == ["q, r have the same bundle files. Check the manifest."]


def save_tensors(path, order, signs=(1, 1, 1), axes="LPS", *, scale=1, shape=(4, 4, 4, 1)):
    data = np.tile((scale * TENSOR * np.outer(signs, signs))[ORDERS[order]], shape)
    return save_image(path, data, affine_for(axes, data.shape))


def assert_true_tensors(file):
    assert np.abs(to_matrices(read_tensors(file)[0]) - TENSOR).max() < 1e-9


@pytest.mark.parametrize("axes", SIGNS)
@pytest.mark.parametrize("writer", ["fsl", "mrtrix", "dipy", "ants"])
def test_each_writers_order_and_axes(tmp_path, writer, axes):
    signs = {"mrtrix": (1, 1, 1), "ants": SIGNS[axes]}.get(writer, FSL_SIGNS[axes])
    order, shape = (writer, (4, 4, 4, 1)) if writer in ORDERS else ("nifti", (4, 4, 4, 1, 1))
    path = save_tensors(tmp_path / "t.nii", order, signs, axes, shape=shape)
    assert_true_tensors(TensorFile(path, writer))


@pytest.mark.parametrize(("nifti_tensor", "writer"), [(True, "dipy"), (False, "fsl")])
def test_tensors_as_dipys_command_writes_them(tmp_path, nifti_tensor, writer):
    files = save_series(tmp_path / "dwi", "RAS")
    mask = save_image(tmp_path / "mask.nii", np.ones((3, 3, 3)), affine_for("RAS", (3, 3, 3)))
    paths = map(str, (*files, mask))
    ReconstDtiFlow().run(
        *paths, save_metrics=["tensor"], nifti_tensor=nifti_tensor, out_dir=str(tmp_path)
    )
    components = read_tensors(TensorFile(tmp_path / "tensors.nii.gz", writer))[0]
    assert np.abs(to_matrices(components) - TENSOR).max() < 1e-8


def test_tensors_follow_the_convention_of_the_bvecs_they_were_fitted_with(tmp_path):
    path = save_tensors(tmp_path / "t.nii", "fsl", SIGNS["LPS"])
    assert_true_tensors(TensorFile(path, "fsl", convention="voxel"))


@pytest.mark.parametrize("scale", [1e3, 1e-6])
def test_other_units(tmp_path, scale):
    assert_true_tensors(
        TensorFile(save_tensors(tmp_path / "t.nii", "mrtrix", scale=scale), "mrtrix")
    )


def test_dipys_empty_voxels_set_no_unit_and_hold_no_tensor(tmp_path):
    data = np.tile(1e-9 * np.eye(3)[ORDERS["nifti"]], (4, 4, 4, 1))
    data[0, 0, 0] = TENSOR[ORDERS["nifti"]]
    path = save_image(tmp_path / "t.nii", data, np.eye(4))
    components = read_tensors(TensorFile(path, "dipy", convention="world"))[0]
    np.testing.assert_allclose(to_matrices(components[0]), TENSOR, atol=1e-9)
    assert not components[1:].any()


@pytest.mark.parametrize(
    ("order", "claimed"), [("fsl", "dipy"), ("mrtrix", "fsl"), ("nifti", "mrtrix")]
)
def test_wrong_order_is_refused(tmp_path, order, claimed):
    with pytest.raises(InputError, match="Set the tensor format to"):
        read_tensors(TensorFile(save_tensors(tmp_path / "t.nii", order), claimed))


def test_many_negative_eigenvalues_draw_a_warning_and_a_new_format_a_new_result(tmp_path):
    data = np.tile(TENSOR[ORDERS["nifti"]], (4, 4, 4, 1))
    data[0] = np.diag([1.5e-3, 3e-4, -1e-4])[ORDERS["nifti"]]
    save_image(tmp_path / "t.nii", data, affine_for("LAS", data.shape))
    manifest, study = write(tmp_path / "scans.csv", "id,tensor\na,t.nii"), tmp_path / "study"
    table = participants(tmp_path, ["a"])
    for writer, signs in (("dipy", FSL_SIGNS["LAS"]), ("dmri-dcnn", (1, 1, 1))):
        init(study, "manifest", manifest, table, "--tensor-format", writer, "--force")
        log = command("fit-tensors", "--study", study, "--jobs", 1).stderr
        assert "25% of the tensors" in log
        tensor = stored_tensor(study / "tensors" / "a")
        np.testing.assert_allclose(tensor, TENSOR * np.outer(signs, signs), atol=1e-9)

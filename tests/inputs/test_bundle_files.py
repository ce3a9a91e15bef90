"""Streamline files: where their points lie, and what their bundles are called."""

from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

from dmri_dcnn.diffusion.bundles import STATIONS, bundle_footprint
from dmri_dcnn.errors import InputError, UnusableBundleError
from dmri_dcnn.io.datasets.bundle_files import with_bundles
from dmri_dcnn.io.datasets.scans import Scan
from dmri_dcnn.io.formats.images import Grid, grid_of
from dmri_dcnn.io.formats.tractograms import read_streamlines
from tests.inputs.builders import SIGNS, affine_for, save_bundle

SHAPE = (13, 9, 7)
SLOPES = np.array([1, 0.1, 0.01])
LINE = np.linspace([-7, -7, 5], [13, -7, 5], 11)
BUNDLE = [LINE + np.array([0, shift, -shift / 2]) for shift in (-2, 0, 0, 2)]
RAMP = np.linspace(LINE[0], LINE[-1], STATIONS) @ SLOPES


def ramp_image(axes="LAS"):
    """Each voxel holds a linear function of its centre's world position."""
    affine = affine_for(axes, SHAPE)
    centres = nib.affines.apply_affine(affine, np.moveaxis(np.indices(SHAPE), 0, -1))
    return nib.Nifti1Image(centres @ SLOPES, affine)


def profile(path, image, name=None):
    grid = grid_of(image)
    trace = bundle_footprint(*read_streamlines(path, grid, name), grid.affine, grid.shape)
    return trace.weights @ image.get_fdata().ravel(order="F")[trace.voxels]


def overwrite(path, offset, values):
    data = bytearray(path.read_bytes())
    data[offset : offset + len(values)] = values
    path.write_bytes(data)


def old_trk(path, image):
    save_bundle(path, BUNDLE, image)
    overwrite(path, 440, bytes(64))  # vox_to_ras
    return path


@pytest.mark.parametrize("axes", SIGNS)
@pytest.mark.parametrize("extension", [".trk", ".tck", ".trx", ".trk.gz", ".tck.gz"])
def test_every_format_gives_the_same_profile_on_every_grid(tmp_path, extension, axes):
    path = save_bundle(tmp_path / f"cst{extension}", BUNDLE, ramp_image("LPS"))
    path.chmod(0o444)
    np.testing.assert_allclose(profile(path, ramp_image(axes)), RAMP, atol=1e-4)


@pytest.mark.parametrize("counted", [True, False])
@pytest.mark.parametrize("big_endian", [True, False])
def test_trk_with_scalars_and_properties_reads_as_in_nibabel(tmp_path, counted, big_endian):
    rng, path = np.random.default_rng(0), tmp_path / "cst.trk"
    lines = [rng.normal(size=(count, 3)) for count in (5, 1, 9)]
    tractogram = nib.streamlines.Tractogram(
        lines,
        {"weight": rng.random((3, 2))},
        {"fa": [rng.random((len(line), 1)) for line in lines]},
        affine_to_rasmm=np.eye(4),
    )
    nib.streamlines.save(tractogram, path)
    if not counted:
        overwrite(path, 988, bytes(4))
    if big_endian:
        header = np.fromfile(path, nib.streamlines.trk.header_2_dtype, 1).byteswap()
        path.write_bytes(header.tobytes() + np.fromfile(path, "i4")[250:].byteswap().tobytes())
    points, counts = read_streamlines(path)
    assert counts.tolist() == [5, 1, 9]
    np.testing.assert_allclose(points, nib.streamlines.load(path).streamlines.get_data(), atol=1e-6)
    path.write_bytes(path.read_bytes()[:-2])
    with pytest.raises(UnusableBundleError, match="truncated"):
        read_streamlines(path)


def test_line_through_voxel_centres_gives_the_voxels_own_values(tmp_path):
    values = np.random.default_rng(0).random(SHAPE)
    image = nib.Nifti1Image(values, affine_for("LAS", SHAPE))
    line = nib.affines.apply_affine(image.affine, [[index, 4, 3] for index in range(1, 11)])
    sampled = profile(save_bundle(tmp_path / "line.trk", [line], image), image)
    np.testing.assert_allclose(sampled[::11], values[1:11, 4, 3], atol=1e-5)


def test_reversed_streamlines_leave_the_profile_as_it_is(tmp_path):
    lines = [line[:: 1 - 2 * (index % 2)] for index, line in enumerate(BUNDLE)]
    sampled = profile(save_bundle(tmp_path / "cst.tck", lines), ramp_image())
    np.testing.assert_allclose(sampled, RAMP, atol=1e-4)


def test_groups_of_a_trx_are_bundles(tmp_path):
    lines, groups = [LINE + np.array([0, 4, 0]), *BUNDLE], {"AF_L": [0], "Left CST": [1, 2, 3, 4]}
    path = save_bundle(tmp_path / "sub-01_desc-bundles.trx", lines, ramp_image(), groups)
    assert with_bundles(Scan("sub-01"), [path]).bundles == dict.fromkeys(groups, path)
    np.testing.assert_allclose(profile(path, ramp_image(), "Left CST"), RAMP, atol=1e-4)
    np.testing.assert_allclose(profile(path, ramp_image(), "AF_L"), RAMP + 0.4, atol=1e-4)


@pytest.mark.parametrize("order", ["LAS", "LPS", "RAS", "PSL"])
def test_trk_without_a_position_is_placed_by_the_scan(tmp_path, order):
    image = ramp_image()
    ends = nib.io_orientation(image.affine), nib.orientations.axcodes2ornt(order)
    path = old_trk(
        tmp_path / "old.trk", image.as_reoriented(nib.orientations.ornt_transform(*ends))
    )
    np.testing.assert_allclose(profile(path, image), RAMP, atol=1e-4)


def test_trk_without_a_position_is_never_placed_by_a_guess(tmp_path):
    path, grid = old_trk(tmp_path / "old.trk", ramp_image()), grid_of(ramp_image())
    with pytest.raises(UnusableBundleError, match="is not the scan's"):
        read_streamlines(path, Grid((13, 9, 8), grid.affine))
    overwrite(path, 948, bytes(4))  # voxel_order
    with pytest.raises(UnusableBundleError, match="does not say where"):
        read_streamlines(path, grid)


def test_tractseg_legacy_trk_is_not_half_a_voxel_off(tmp_path):
    stripped = nib.Nifti1Image(np.zeros(SHAPE), np.diag([2.0, 2, 2, 1]))
    path = save_bundle(tmp_path / "CST_left.trk", [line - 1 for line in BUNDLE], stripped)
    assert np.frombuffer(path.read_bytes(), "<f4", 3, 1004).tolist() == BUNDLE[0][0].tolist()
    np.testing.assert_allclose(profile(path, ramp_image()), RAMP, atol=1e-4)


@pytest.mark.parametrize("extension", [".trk", ".tck", ".trx", ".tck.gz"])
@pytest.mark.parametrize("end", [0, 20, -136, -30])
def test_truncated_file_is_never_a_smaller_bundle(tmp_path, extension, end):
    path = save_bundle(tmp_path / f"cst{extension}", BUNDLE, ramp_image())
    path.write_bytes(path.read_bytes()[:end])
    with pytest.raises(UnusableBundleError, match=r"cst.*truncated"):
        read_streamlines(path)


@pytest.mark.parametrize("extension", [".trk", ".tck", ".trx"])
def test_empty_bundle(tmp_path, extension):
    path = save_bundle(tmp_path / f"cst{extension}", [], ramp_image())
    with pytest.raises(UnusableBundleError, match="no streamlines"):
        profile(path, ramp_image())


@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("CST_left.tck", "CST_left"),
        ("lh.cst.trk.gz", "lh.cst"),
        ("p7_AF_L.tck", "AF_L"),
        ("AF_L_p7.TCK", "AF_L"),
        ("sub-7_ses-1_desc-LeftArcuate_tractography.trk", "LeftArcuate"),
        ("sub-7_dwi_space-RASMM_model-probCSD_algo-AFQ_desc-CSTL_tractography.trk", "CSTL"),
        ("sub-7_space-ACPC_bundle-CST_hemi-L_streamlines.tck.gz", "CST_hemi-L"),
        ("sub-7_desc-bundles_tractography.trk", None),
        ("sub-7_space-ACPC_model-ifod2_streamlines.tck", None),
        ("tracks_10M.tck", None),
        ("CST_left.nii.gz", None),
    ],
)
def test_bundle_names(file, name):
    assert list(with_bundles(Scan("p7"), [Path(file)]).bundles) == ([name] if name else [])


def test_cleaned_bundles_go_first_and_rival_files_are_never_picked_from():
    files = [Path("bundles/cst.trk"), Path("clean_bundles/cst.trk"), Path("viz/cst.trk")]
    assert with_bundles(Scan("s"), files).bundles == {"cst": files[1]}
    with pytest.raises(InputError, match="s has bundles in several folders"):
        with_bundles(Scan("s"), [Path("old/cst.trk"), Path("new/cst.trk")])
    scan = with_bundles(Scan("s"), [Path("cst.trk"), Path("cst.tck")])
    assert not scan.bundles
    assert "keep one" in scan.failed_bundles["cst"]

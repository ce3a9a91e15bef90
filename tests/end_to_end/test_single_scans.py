"""fit-tensors and fit-odfs against FSL, MRtrix and DIPY."""

import json
import shutil
import subprocess

import nibabel as nib
import numpy as np
import pytest
from dipy.core.gradients import gradient_table
from dipy.data import get_fnames, get_sphere
from dipy.reconst.shm import CsaOdfModel, sh_to_sf
from dipy.reconst.shore import ShoreModel
from scipy.spatial.transform import Rotation

from dmri_dcnn.diffusion.odfs import directions, harmonics, square_root_odfs
from dmri_dcnn.diffusion.scalars import to_matrices
from dmri_dcnn.io.formats.dwi import DwiFiles, read_gradients
from dmri_dcnn.settings import GradientSettings
from tests.support import command

MRTRIX_ORDER = [0, 3, 1, 4, 5, 2]
REAL_SCANS = {
    "fsl": ("dwi-fsl/data.nii.gz", "dwi-fsl/bvals", "dwi-fsl/bvecs"),
    "eight shells": (
        "dwi-eight-shell/multishell_b6k_max_example_slices_24_38.nii.gz",
        "dwi-eight-shell/multishell_b6k_max.bval",
        "dwi-eight-shell/multishell_b6k_max.bvec",
    ),
} | {
    name: tuple(f"{stem}.{end}" for end in ("nii.gz", "bval", "bvec"))
    for name, stem in {
        "b3000": "dwi-mrtrix/b3000",
        "multishell": "dwi-mrtrix/multishell",
        "philips": "dwi-philips/701_DTI_Biobank_2mm_MB3S2_EPI",
        "straight": "dwi-toshiba/7006_DTI_ortho",
        "oblique": "dwi-toshiba/10006_DTI_ALL_20d",
    }.items()
}
needs_mrtrix = pytest.mark.skipif(not shutil.which("dwi2tensor"), reason="MRtrix3 is not installed")


def files_of(name, request):
    if name.startswith("small"):
        return get_fnames(name=name)
    return [request.getfixturevalue("real_data") / file for file in REAL_SCANS[name]]


def fit(verb, files, out, *more, status=0):
    dwi, bval, bvec = files
    return command(
        verb, "--dwi", dwi, "--bval", bval, "--bvec", bvec, "--out", out, *more, status=status
    )


def values(path):
    return nib.as_closest_canonical(nib.load(path)).get_fdata().squeeze()


def assert_same_tensors(out, reference, degrees, fa_error):
    """Over anisotropic voxels, against a tensor image in MRtrix's order."""
    eigenvalues, axes = np.linalg.eigh(
        to_matrices(np.nan_to_num(values(reference))[..., MRTRIX_ORDER])
    )
    with np.errstate(invalid="ignore"):
        fa = np.sqrt(1.5 * 3 * eigenvalues.var(-1) / np.square(eigenvalues).sum(-1))
    chosen = (fa > 0.3) & (eigenvalues[..., 0] > 1e-4) & (values(out / "fa.nii.gz") > 0)
    assert chosen.sum() > 15
    from_tensor = np.linalg.eigh(to_matrices(values(out / "tensor.nii.gz")[chosen]))[1][..., 2]
    for ours in (from_tensor, values(out / "v1.nii.gz")[chosen]):
        cosines = np.abs((ours * axes[chosen][..., 2]).sum(-1)).clip(max=1)
        assert np.degrees(np.median(np.arccos(cosines))) < degrees
    assert np.median(np.abs(values(out / "fa.nii.gz") - fa)[chosen]) < fa_error


@needs_mrtrix
@pytest.mark.parametrize("name", ["small_64D", "fsl", "b3000", "philips", "oblique"])
def test_tensors_agree_with_mrtrix_however_the_axes_are_stored(name, request, tmp_path):
    dwi, bval, bvec = files_of(name, request)
    np.savetxt(tmp_path / "bvec", np.nan_to_num(np.loadtxt(bvec)))
    original, reference = tmp_path / "original.mif", tmp_path / "reference.nii"
    subprocess.run(
        ["mrconvert", "-quiet", dwi, "-fslgrad", tmp_path / "bvec", bval, original], check=True
    )
    image, head = nib.load(dwi), tmp_path / "head.nii"
    mean = image.get_fdata().mean(-1)
    nib.save(nib.Nifti1Image(np.uint8(mean > mean.mean()), image.affine), head)
    subprocess.run(["dwi2tensor", "-quiet", "-mask", head, original, reference], check=True)
    for index, strides in enumerate(["-1,2,3,4", "1,2,3,4", "-3,1,-2,4"]):
        files = [tmp_path / f"{index}.{end}" for end in ("nii", "bval", "bvec")]
        options = ["-strides", strides, "-export_grad_fsl", files[2], files[1]]
        subprocess.run(["mrconvert", "-quiet", original, files[0], *options], check=True)
        fit("fit-tensors", files, tmp_path / str(index))
        assert_same_tensors(tmp_path / str(index), reference, degrees=2, fa_error=0.015)


def test_tensors_agree_with_the_stored_references(real_data, request, tmp_path):
    fit("fit-tensors", files_of("b3000", request), tmp_path / "mrtrix")
    assert_same_tensors(
        tmp_path / "mrtrix", real_data / "dwi-mrtrix/b3000_tensor_default.nii.gz", 2, 0.015
    )
    mask = real_data / "dwi-fsl/mask.nii.gz"
    fit("fit-tensors", files_of("fsl", request), tmp_path / "fsl", "--mask", mask)
    errors = values(tmp_path / "fsl/fa.nii.gz") - values(real_data / "dwi-fsl/dti_FA.nii.gz")
    assert np.median(np.abs(errors[values(mask) > 0])) < 0.005


def test_a_straight_and_an_oblique_scan_of_one_head_point_the_same_way(request, tmp_path):
    for name in ("straight", "oblique"):
        fit("fit-tensors", files_of(name, request), tmp_path / name)
    straight, oblique = (
        nib.load(tmp_path / name / "v1.nii.gz") for name in ("straight", "oblique")
    )
    b0 = nib.load(files_of("straight", request)[0]).dataobj[..., 0]
    voxels = np.argwhere(
        (nib.load(tmp_path / "straight/fa.nii.gz").get_fdata() > 0.45) & (b0 > b0.mean())
    )
    there = np.rint(
        nib.affines.apply_affine(np.linalg.solve(oblique.affine, straight.affine), voxels)
    ).astype(int)
    inside = ((there >= 0) & (there < oblique.shape[:3])).all(1)
    pairs = straight.get_fdata()[*voxels[inside].T] * oblique.get_fdata()[*there[inside].T]
    assert np.degrees(np.arccos(np.median(np.abs(pairs.sum(1))))) < 22


def test_only_low_shells_are_used_and_named(request, tmp_path):
    log = fit("fit-tensors", files_of("eight shells", request), tmp_path).stderr
    assert "use b = 0 and 750, 1500 (of " in log
    image = nib.load(tmp_path / "tensor.nii.gz")
    assert (image.shape[3:], image.header.get_intent()[:2]) == ((1, 6), ("symmetric matrix", (3,)))


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("small_101D", "shore"),
        ("small_64D", "csa"),
        ("eight shells", "shore"),
        ("multishell", "shore"),
        ("b3000", "csa"),
    ],
)
def test_odfs_equal_dipys(name, model, request, tmp_path):
    files = files_of(name, request)
    fit("fit-odfs", files, tmp_path)
    record = json.loads((tmp_path / "odf.json").read_text())
    assert (record["model"], record["order"]) == (model, 6)
    gradients, _ = read_gradients(DwiFiles(*files), GradientSettings())
    table = gradient_table(gradients.bvals, bvecs=gradients.directions)
    signal = nib.load(files[0]).get_fdata()[..., gradients.volumes]
    voxels = np.argwhere(signal[..., 0] > signal[..., 0].mean())
    voxels = tuple(voxels[:: len(voxels) // 40].T)
    sphere = get_sphere(name="repulsion724")
    peer = (
        ShoreModel(table, radial_order=6, zeta=700) if model == "shore" else CsaOdfModel(table, 6)
    )
    expected = np.array([peer.fit(voxel).odf(sphere) for voxel in signal[voxels]])
    stored = nib.load(tmp_path / "odf.nii.gz").get_fdata()[voxels]
    ours = sh_to_sf(stored, sphere, sh_order_max=6, basis_type="tournier07", legacy=False)
    np.testing.assert_allclose(ours, expected, atol=1e-5 * np.abs(expected).max())


@needs_mrtrix
def test_mrtrix_reads_the_same_odfs(request, tmp_path):
    fit("fit-odfs", files_of("small_64D", request), tmp_path)
    np.savetxt(tmp_path / "directions.txt", directions())
    subprocess.run(
        ["sh2amp", "-quiet", "odf.nii.gz", "directions.txt", "amp.nii"], cwd=tmp_path, check=True
    )
    ours = values(tmp_path / "odf.nii.gz") @ harmonics(directions(), 6).T
    np.testing.assert_allclose(values(tmp_path / "amp.nii"), ours, atol=1e-5)


def test_too_few_directions_for_an_odf_are_refused(request, tmp_path):
    result = fit("fit-odfs", files_of("fsl", request), tmp_path / "out", status=1)
    assert "bvecs: CSA of order 4 needs 15" in result.stderr
    assert not list(tmp_path.iterdir())


def test_odfs_are_rotated_clipped_and_normalised():
    def lobe(axis):
        return (directions() @ axis) ** 4 - 0.1

    turn, axis = Rotation.from_rotvec([0.3, 0.9, -0.4]).as_matrix(), np.array([0.6, 0, 0.8])
    coefficients = np.linalg.lstsq(harmonics(directions(), 6), lobe(axis))[0]
    roots, negative = square_root_odfs(coefficients[None], turn)
    expected = np.maximum(lobe(turn @ axis), 0)
    np.testing.assert_allclose(roots[0] ** 2, expected / expected.sum(), atol=1e-10)
    assert negative[0] == pytest.approx(0.1**0.25, abs=0.02)
    np.testing.assert_allclose(get_sphere(name="repulsion724").vertices[362:], -directions())

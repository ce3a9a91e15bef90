"""Files that others have made, and their known answers."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from scipy import ndimage, stats

from dmri_dcnn.diffusion.bundles import bundle_footprint
from dmri_dcnn.diffusion.tensors import design_matrix
from dmri_dcnn.errors import InputError
from dmri_dcnn.io.datasets.participants import join_participants
from dmri_dcnn.io.datasets.scans import Scan
from dmri_dcnn.io.formats.dwi import DwiFiles, read_gradients
from dmri_dcnn.io.formats.fitted_tensors import TensorFile, read_tensors
from dmri_dcnn.io.formats.images import grid_of, read_voxels
from dmri_dcnn.io.formats.tractograms import read_streamlines
from dmri_dcnn.settings import GradientSettings
from tests.inputs.builders import init, participants, read_profiles, sequences


def gradients_of(*files):
    return read_gradients(DwiFiles(*files), GradientSettings())[0]


def values_at(image, points):
    indices = nib.affines.apply_affine(np.linalg.inv(image.affine), points)
    return ndimage.map_coordinates(image.get_fdata(), indices.T, order=1, mode="nearest")


@pytest.mark.filterwarnings("ignore:Mean of empty slice")
def test_als_has_its_corticospinal_finding(real_data):
    scans, bundles, _ = read_profiles(real_data / "als")
    table = join_participants(real_data / "als" / "subjects.csv", scans).table
    assert table["class"].value_counts().to_dict() == {"ALS": 24, "CTRL": 24}
    tests, missing = {}, 0
    for bundle in bundles:
        fa, ill = (
            np.nanmean(bundle.measures["fa"], 1),
            (table.loc[bundle.scans, "class"] == "ALS").to_numpy(),
        )
        tests[bundle.name] = stats.ttest_ind(fa[ill], fa[~ill], nan_policy="omit")
        missing += np.isnan(bundle.points).all((1, 2, 3)).sum()
        assert 5e-4 < np.nanmedian(bundle.points[..., 0, 0]) < 2e-3
    assert missing == 22
    assert tests.pop("Right Corticospinal").statistic == pytest.approx(-6.07, abs=0.01)
    assert tests.pop("Left Corticospinal").statistic == pytest.approx(-4.06, abs=0.01)
    assert len(tests) == 18
    assert min(test.pvalue for test in tests.values()) >= 0.085


def test_tracula_group_tables(real_data, tmp_path):
    folder, ids = real_data / "tracula-stats", ["elmo.2005", "elmo.2008", "elmo.2012"]
    init(tmp_path / "study", "profiles", folder, participants(tmp_path, ids))
    filled, _ = sequences(tmp_path / "study", fit=False)
    assert len(filled) == 18
    assert all(np.isfinite(bundle.points).all() and bundle.scans for bundle in filled.values())
    cst = next(bundle for bundle in read_profiles(folder)[1] if bundle.name == "lh.cst")
    assert (cst.scans, len(cst.nodes)) == (ids, 61)
    np.testing.assert_array_equal(cst.measures["fa"][:, 2], [0.70873, np.nan, 0.539668])
    assert cst.points[0, 0, 0, 0] == 0.00146654
    assert cst.coordinates[0].tolist() == [-4.77051, -23.7491, -27.7471]


def test_tracula_pathstats(real_data):
    (scan,), (bundle,), _ = read_profiles(real_data / "tracula-pathstats")
    assert (scan.id, bundle.name, len(bundle.nodes)) == ("subj01", "lh.ilf", 48)
    assert bundle.measures["fa"][0, [0, -1]].tolist() == [0.270435, 0.30275]
    assert bundle.points[0, 0].diagonal().tolist() == [0.000997438, 0.000651291, 0.000651291]


def test_old_trk_agrees_with_its_authors_profile(real_data):
    folder = real_data / "trk-old-header"
    image = nib.load(folder / "dti_fa.nii.gz")
    points, counts = read_streamlines(folder / "CST_L.trk", grid_of(image))
    theirs = pd.read_csv(folder / "trk_data.txt", sep="\t").query("Hemisphere == 'L'")["FA"]
    trace = bundle_footprint(points, counts, image.affine, image.shape)
    ours = trace.weights @ image.get_fdata().ravel(order="F")[trace.voxels]
    assert values_at(image, points).mean() == pytest.approx(0.586, abs=0.005)
    assert ours.mean() == pytest.approx(theirs.mean(), abs=0.02)


def test_mrtrix_streamlines_give_tcksamples_means(real_data):
    folder = real_data / "dwi-mrtrix"
    points, counts = read_streamlines(folder / "tracks.tck")
    values = values_at(nib.load(folder / "b3000_fa.nii.gz"), points)
    means = [
        np.trapezoid(line) / (len(line) - 1) for line in np.split(values, np.cumsum(counts)[:-1])
    ]
    assert np.median(np.abs(means - np.loadtxt(folder / "tcksample_mean.csv"))) < 1e-3


def test_mrtrix_tensors_are_the_least_squares_fit_with_its_table(real_data):
    folder = real_data / "dwi-mrtrix"
    theirs, voxels, _ = read_tensors(TensorFile(folder / "b3000_tensor_ols.nii.gz", "mrtrix"))
    dwi, table = folder / "b3000.nii.gz", folder / "b3000_grad_world.b"
    logs = np.log(np.maximum(read_voxels(dwi, voxels), 1e-3))
    ours = np.linalg.lstsq(design_matrix(gradients_of(dwi, table, table)), logs)[0][:6].T / 1000
    assert np.median(np.abs(ours - theirs)) < 1e-9
    for writer in ("fsl", "dipy"):
        with pytest.raises(InputError, match="Set the tensor format to mrtrix"):
            read_tensors(TensorFile(folder / "b3000_tensor_default.nii.gz", writer))


@pytest.mark.parametrize("name", ["b3000", "multishell"])
def test_mrtrix_table_agrees_with_its_bvec(real_data, name):
    dwi, bval, bvec, table = (
        real_data / "dwi-mrtrix" / f"{name}{end}"
        for end in (".nii.gz", ".bval", ".bvec", "_grad_world.b")
    )
    fsl, world = gradients_of(dwi, bval, bvec), gradients_of(dwi, table, table)
    np.testing.assert_allclose(world.directions, fsl.directions, atol=1e-4)
    np.testing.assert_allclose(world.bvals, fsl.bvals, atol=0.5)


def test_philips_b0_volumes(real_data):
    (dwi,) = (real_data / "dwi-philips").glob("*.nii.gz")
    tables = (dwi.with_suffix("").with_suffix(end) for end in (".bval", ".bvec"))
    assert np.flatnonzero(gradients_of(dwi, *tables).bvals == 0).tolist() == [0, 4, 8, 12, 16]


def test_participants_tables(real_data):
    folder = real_data / "participants"
    colby = join_participants(folder / "colby_Demographics.txt", [Scan("6CGQP"), Scan("8ET64")])
    assert colby.table[["Age", "Group"]].to_numpy().tolist() == [["11", "alc"], ["13", "con"]]
    assert len(colby.rows_without_scan) == 18
    path = folder / "ds000030_participants.tsv"
    expected = pd.read_csv(path, sep="\t", dtype=str, na_values="n/a")
    table = join_participants(path, list(map(Scan, expected["participant_id"]))).table
    assert table["diagnosis"].nunique() == 4
    pd.testing.assert_frame_equal(table.reset_index(drop=True), expected, check_dtype=False)

import numpy as np
import pytest
from dipy.core.gradients import gradient_table
from dipy.data import get_fnames
from dipy.io.image import load_nifti_data
from dipy.reconst.dti import TensorModel

from dmri_dcnn.diffusion.gradients import make_gradients
from dmri_dcnn.diffusion.scalars import (
    anisotropy,
    compose,
    principal_axes,
    to_components,
    to_matrices,
)
from dmri_dcnn.diffusion.tensors import EIGENVALUE_FLOOR, design_matrix, fit_tensors, low_shells
from dmri_dcnn.errors import InputError
from dmri_dcnn.simulation.cohort import Protocol

TENSOR = np.array([1.5, 0.2, 0.6, -0.1, 0.05, 0.4])


def gradients_of(**protocol):
    return make_gradients(*Protocol(**protocol).gradients, b0_threshold=50)


def signal_of(gradients, tensor=TENSOR, voxels=1):
    return np.tile(np.exp(design_matrix(gradients) @ [*tensor, 7])[:, None], voxels)


@pytest.mark.parametrize(("method", "tolerance"), [("wls", 1e-12), ("nlls", 1e-9)])
def test_fits_match_dipy_on_a_real_scan(method, tolerance):
    image, bval, bvec = get_fnames(name="small_64D")
    signal = load_nifti_data(image).reshape(-1, 65)[::5].astype(float)
    gradients = make_gradients(np.loadtxt(bval), np.loadtxt(bvec), b0_threshold=50)
    table = gradient_table(gradients.bvals, bvecs=gradients.directions)
    theirs, ours = (
        TensorModel(table, fit_method=method.upper()).fit(signal),
        fit_tensors(signal.T, gradients, method),
    )
    plain = (signal > 0).all(1) & (theirs.evals[:, 2] > EIGENVALUE_FLOOR)
    assert plain.mean() > 0.9
    np.testing.assert_allclose(
        ours.components[plain], theirs.lower_triangular()[plain], atol=tolerance
    )
    np.testing.assert_allclose(
        anisotropy(to_matrices(ours.components))[plain], theirs.fa[plain], atol=1e-5
    )


def test_restore_resists_a_corrupt_volume():
    gradients, rng = gradients_of(), np.random.default_rng(0)
    signal = signal_of(gradients, voxels=60) + rng.normal(0, 10, (33, 60))
    signal[10, :20] *= 0.3
    wls, restore = (
        np.abs(1000 * fit_tensors(signal, gradients, method).components[:20] - TENSOR).mean()
        for method in ("wls", "restore")
    )
    assert restore < wls / 2


def test_bad_samples_are_ignored_and_hopeless_voxels_marked():
    gradients = gradients_of()
    signal = signal_of(gradients, voxels=7)
    signal[5, 1], signal[6, 2], signal[7, 3] = 0, np.nan, -4
    signal[:, 4], signal[:3, 5], signal[10:, 6] = 0, 0, np.inf
    fit = fit_tensors(signal, gradients)
    assert fit.usable.tolist() == [True] * 4 + [False] * 3
    np.testing.assert_allclose(1000 * fit.components[:4], np.tile(TENSOR, (4, 1)), atol=1e-9)
    assert not fit.components[4:].any()


def test_a_negative_eigenvalue_is_floored_and_counted():
    gradients = gradients_of()
    fit = fit_tensors(signal_of(gradients, [1.5, 0, 0.3, 0, 0, -0.1]), gradients)
    assert fit.floored == 1
    np.testing.assert_allclose(
        np.linalg.eigvalsh(to_matrices(fit.components))[0], [EIGENVALUE_FLOOR, 3e-4, 1.5e-3]
    )


@pytest.mark.parametrize("snr", [24, 30])
def test_residuals_measure_the_noise(snr):
    gradients, rng = gradients_of(), np.random.default_rng(0)
    noise = rng.normal(0, np.exp(7) / snr, (2, 33, 4000))
    assert fit_tensors(
        np.hypot(signal_of(gradients) + noise[0], noise[1]), gradients
    ).snr == pytest.approx(snr, rel=0.02)


def test_high_shells_are_used_only_if_needed():
    assert low_shells(gradients_of(shells=(500, 1505, 3000)), 1500).shells == [500, 1505]
    assert low_shells(gradients_of(shells=(2000, 3000)), 1500).shells == [2000]
    assert low_shells(gradients_of(shells=(1000, 2000, 3000), directions=5), 1500).shells == [
        1000,
        2000,
    ]


def test_directions_in_one_plane_are_refused():
    angles = np.linspace(0, np.pi, 21)
    vectors = np.column_stack([np.cos(angles), np.sin(angles), 0 * angles])
    with pytest.raises(InputError, match="spread over the sphere"):
        low_shells(make_gradients(1000.0 * (angles > 0), vectors, b0_threshold=50), 1500)


@pytest.mark.parametrize(
    "eigenvalues", [(0.3, 0.5, 1.5), (1, 1, 1), (0.4, 0.4, 1.6), (0.2, 1, 1), (-1, 0, 1e-3)]
)
def test_closed_form_eigenvalues_and_axes_hold_at_ties(eigenvalues):
    turns = np.linalg.qr(np.random.default_rng(0).normal(size=(200, 3, 3))).Q
    tensors = compose(1e-3 * np.array(eigenvalues), np.concatenate([turns, [np.eye(3)]]))
    values, axes = principal_axes(to_components(tensors))
    np.testing.assert_allclose(values, np.linalg.eigvalsh(tensors), atol=1e-10)
    np.testing.assert_allclose(np.linalg.norm(axes, axis=1), 1)
    np.testing.assert_allclose(
        np.einsum("vij,vj->vi", tensors, axes), values[:, 2:] * axes, atol=1e-10
    )

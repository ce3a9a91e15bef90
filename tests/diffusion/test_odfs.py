import numpy as np
import pytest

from dmri_dcnn.diffusion.gradients import make_gradients
from dmri_dcnn.diffusion.odfs import OdfFitter, choose_model
from dmri_dcnn.simulation.cohort import Protocol


@pytest.mark.parametrize("shells", [(1000,), (1000, 3000)])
def test_unusable_voxels_are_zero_and_spoil_no_other(shells):
    bvals, vectors = Protocol(shells=shells).gradients
    gradients = make_gradients(bvals, vectors, b0_threshold=50)
    signal = np.tile(np.exp(-1e-3 * bvals * (0.4 + vectors[:, 0] ** 2))[:, None], 5)
    signal[9, 1], signal[9, 2], signal[:, 3], signal[:3, 4] = np.nan, np.inf, 0, -1
    fitter = OdfFitter(choose_model(gradients), gradients)
    coefficients = fitter.fit(signal)
    assert coefficients[0].any() and not coefficients[1:].any()
    np.testing.assert_allclose(coefficients[:1], fitter.fit(signal[:, :1]), atol=1e-9)

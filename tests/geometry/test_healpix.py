import healpy
import numpy as np
from dipy.core.geometry import cart2sphere
from dipy.reconst.shm import real_sh_tournier

from dmri_dcnn.geometry.healpix import NSIDE, PIXELS, harmonics, pixel_directions


def test_pixels_are_healpys():
    expected = np.transpose(healpy.pix2vec(NSIDE, np.arange(PIXELS)))
    np.testing.assert_allclose(pixel_directions(), expected, atol=1e-14)


def test_harmonics_are_dipys():
    directions = pixel_directions()
    _, polar, azimuth = cart2sphere(*directions.T)
    for even in (True, False):
        expected = real_sh_tournier(8, polar, azimuth, full_basis=not even, legacy=False)[0]
        np.testing.assert_allclose(harmonics(directions, 8, even=even), expected, atol=1e-12)

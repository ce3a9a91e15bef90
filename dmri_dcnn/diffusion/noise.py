"""A scan's noise level, from the residuals of a fit."""

import numpy as np

from dmri_dcnn.diffusion.scalars import Array

SAMPLE_VOXELS = 20_000
_HIGHEST_SNR = 200


def signal_to_noise(residuals: Array, parameters: int, b0: Array) -> float | None:
    """Return the median b=0 signal over the noise's standard deviation; None for an exact fit.

    ``residuals`` has the shape (volumes, voxels). Dark voxels are left out, since without a
    mask most of them are air.
    """
    degrees = len(residuals) - parameters
    bright = (b0 > 0.5 * np.nanmean(b0)) & np.isfinite(residuals).all(0)
    if degrees < 1 or not bright.any():
        return None
    median_of_chi_squared = degrees * (1 - 2 / (9 * degrees)) ** 3
    sigma = np.sqrt(np.median(np.square(residuals[:, bright]).sum(0)) / median_of_chi_squared)
    # Beyond this the residuals measure the model's misfit, not the scanner.
    return float(1 / max(sigma / np.median(b0[bright]), 1 / _HIGHEST_SNR))

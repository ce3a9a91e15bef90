"""One shell's signal, divided by b=0, as even spherical harmonics."""

import numpy as np
from numpy.typing import NDArray

from dmri_dcnn.diffusion.gradients import Gradients
from dmri_dcnn.diffusion.scalars import Array
from dmri_dcnn.errors import InputError
from dmri_dcnn.geometry.healpix import harmonic_degrees, harmonics

_USUAL_ORDERS = (6, 4, 2)
_SAME_SHELL = 0.05
_WORST_CONDITION = 15
_DARKEST_B0 = 0.01
_LARGEST_RATIO = 2


def select_shell(gradients: Gradients, shell: float | None) -> Gradients:
    """Return the b=0 volumes and the shell within 5% of ``shell``, or the only one."""
    present = ", ".join(map(str, gradients.shells))
    if shell is None and len(gradients.shells) > 1:
        raise InputError(f"There are several shells, at b = {present}. Choose one with --shell.")
    wanted = shell or gradients.shells[0]
    nearest = min(gradients.shells, key=lambda b: abs(b - wanted))
    if abs(nearest - wanted) > _SAME_SHELL * wanted:
        raise InputError(
            f"There is no shell at b = {wanted:g}, only at b = {present}. Signals from different "
            f"shells cannot be compared: use a shell that every scan has."
        )
    return gradients.select(np.isin(gradients.shell_of, (0, nearest)))


def _shortfall(gradients: Gradients, order: int) -> str | None:
    needed, present = len(harmonic_degrees(order)), gradients.distinct_directions
    if present < needed:
        return f"has too few directions: {present}, where harmonics of order {order} need {needed}"
    basis = harmonics(gradients.directions[gradients.bvals > 0].astype(float), order)
    if np.linalg.cond(basis) > _WORST_CONDITION:
        return f"has {present} directions, too unevenly spread for harmonics of order {order}"
    return None


def highest_order(gradients: Gradients) -> int:
    """Return the highest order up to 6 that one shell's directions determine; failing all, 2."""
    return next((order for order in _USUAL_ORDERS if not _shortfall(gradients, order)), 2)


def require_order(gradients: Gradients, order: int) -> None:
    """Raise `InputError` unless the shell's directions determine harmonics of this order."""
    if shortfall := _shortfall(gradients, order):
        lower = highest_order(gradients)
        fix = "" if _shortfall(gradients, lower) else f", or resample with --order {lower}"
        raise InputError(
            f"The shell at b = {gradients.shells[0]} {shortfall}. Supply the whole series{fix}."
        )


def attenuations(signal: Array, gradients: Gradients) -> tuple[Array, NDArray[np.bool_]]:
    """Return the signal over its mean b=0, (directions, usable voxels), and which are usable.

    ``signal`` is (volumes, voxels). Where b=0 is next to nothing, a ratio is only noise, and
    may be of any size: such voxels are dropped, and other ratios are limited.
    """
    finite = np.isfinite(signal).all(0)
    b0 = np.where(finite, signal[gradients.bvals == 0], 0).mean(0)
    weighted = signal[gradients.bvals > 0]
    lit = (b0 > 0) & (weighted > 0).any(0)
    if not lit.any():
        raise InputError("No voxel holds a usable signal. Check it and its mask.")
    usable = lit & (b0 > _DARKEST_B0 * np.percentile(b0[lit], 99))
    ratios = weighted[:, usable] / b0[usable]
    return ratios.clip(-_LARGEST_RATIO, _LARGEST_RATIO, out=ratios), usable


def fit_harmonics(ratios: Array, directions: Array, order: int) -> Array:
    """Fit least-squares coefficients (harmonics, voxels) of ratios (directions, voxels)."""
    return np.linalg.pinv(harmonics(directions.astype(float), order)).astype(ratios.dtype) @ ratios

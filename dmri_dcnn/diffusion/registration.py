"""Affine registration by DIPY's mutual information, and a template made from several brains.

A transform is a 4x4 matrix from the template's world coordinates to the scan's.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.linalg import expm, logm
from scipy.optimize import minimize
from scipy.spatial.transform import Rotation

from dmri_dcnn.diffusion.scalars import Array
from dmri_dcnn.diffusion.volumes import Mask, Volume, grid_around, resample_volume, shift
from dmri_dcnn.errors import InputError

LEAST_OVERLAP = 0.8
_LEAST_LIKENESS, _SURE_LIKENESS, _CLEARLY_BETTER = 0.2, 0.45, 0.12
"""On real scans, wrong fits reached 0.33, and right ones 0.54 or more; to an FA map, only 0.25."""
_LEAST_CONTRAST = 0.03
_LEAST_COVERAGE = 0.4
_MOST_STRETCH = 1.6
_COARSE, _FINE = 14, 28
"""Samples along the edge of a cube of the brain's volume: steps of 8 and 4 mm in an adult."""
_TILTS = (("x", 0), ("x", -30), ("x", 30))
_WRONG_HEADERS = tuple((axis, degrees) for axis in "xyz" for degrees in (-90, 90, 180))
_BINS = 24
_FEWEST_SLICES = 8


@dataclass(frozen=True)
class Agreement:
    """Measures of how well a transformed scan fits the template.

    Attributes
    ----------
    overlap
        Dice's coefficient of the two brains, where both have been imaged.
    likeness
        The correlation ratio of the scan's intensities on the template's, inside both brains;
        None if the template is all but uniform, so that only its outline can be matched.
    coverage
        The share of the template's brain that the scan has imaged.
    stretch
        The largest factor by which any direction is lengthened or shortened.
    """

    overlap: float
    likeness: float | None
    coverage: float
    stretch: float

    @property
    def fault(self) -> str | None:
        """Return why the fit is unacceptable, or None."""
        if self.stretch > _MOST_STRETCH:
            return f"it would be stretched or shrunk {self.stretch:.1f}-fold"
        if self.coverage < _LEAST_COVERAGE:
            return f"it covers only {self.coverage:.0%} of the template's brain"
        if self.overlap < LEAST_OVERLAP:
            return f"the brains overlap by {self.overlap:.2f} (Dice; {LEAST_OVERLAP} is needed)"
        if self.likeness is not None and self.likeness < _LEAST_LIKENESS:
            return (
                f"the brains are unlike inside (correlation ratio {self.likeness:.2f}; "
                f"{_LEAST_LIKENESS} is needed)"
            )
        return None

    @property
    def is_sure(self) -> bool:
        """Return whether the fit is good enough to stop searching."""
        return not self.fault and (self.likeness is None or self.likeness >= _SURE_LIKENESS)

    @property
    def merit(self) -> float:
        """Return a score for ranking fits; higher is better."""
        return -1.0 if self.fault else self.likeness or 0.0


def dice(one: Mask, other: Mask) -> float:
    """Return Dice's coefficient of two masks."""
    return float(2 * (one & other).sum() / max(one.sum() + other.sum(), 1))


def _correlation_ratio(given: Array, values: Array) -> float:
    """Return the correlation ratio, which unlike a correlation suits a template of any contrast."""
    if len(values) < _BINS or not values.std():
        return 0.0
    low, high = np.percentile(given, [1, 99])
    bins = np.digitize(given, np.linspace(low, high, _BINS // 2))
    means = np.bincount(bins, values) / np.maximum(np.bincount(bins), 1)
    return float(means[bins].std() / values.std())


def _is_uniform(template: Volume) -> bool:
    inner = ndimage.binary_erosion(template.values > 0, iterations=3)
    values = ndimage.gaussian_filter(template.values, 0.8)[inner]
    return not len(values) or values.std() < _LEAST_CONTRAST * values.mean()


def _agreement(template: Volume, scan: Volume, transform: Array) -> Agreement:
    moved, covered = resample_volume(scan, template.values.shape, template.affine, transform)
    fixed, moving = template.values > 0, moved.values > 0
    # The rim is dark in any two brains, however they lie.
    inner = ndimage.binary_erosion(fixed & moving, iterations=2)
    likeness = _correlation_ratio(template.values[inner], moved.values[inner])
    factors = np.linalg.svd(transform[:3, :3], compute_uv=False)
    return Agreement(
        dice(fixed & covered, moving),
        None if _is_uniform(template) else likeness,
        float(covered[fixed].mean()),
        float(max(factors[0], 1 / max(factors[-1], 1e-6))),
    )


def _smoothed(volume: Volume, step_mm: float) -> Array:
    values = volume.values.clip(0, np.percentile(volume.values[volume.values > 0], 99))
    sigma = 0.4 * np.sqrt(np.maximum((step_mm / volume.spacing) ** 2 - 1, 0))
    return ndimage.gaussian_filter(values.astype(float), sigma, mode="nearest")


def _refine(template: Volume, scan: Volume, start: Array, samples: int, *, rigid: bool) -> Array:
    """Refine a transform at one level of the search.

    DIPY's own loop takes radians and millimetres about the world's origin as they come, and needs
    hundreds of steps. About the brain's centre, and in units of its radius, tens are enough.
    """
    from dipy.align.imaffine import MutualInformationMetric  # DIPY is slow to import
    from dipy.align.transforms import AffineTransform3D, RigidTransform3D

    size = np.cbrt(template.brain_mm3)
    every = np.maximum(np.round(size / samples / template.spacing), 1).astype(int)
    static = _smoothed(template, size / samples)[tuple(slice(None, None, n) for n in every)]
    centre = shift(template.points.mean(0))
    # At the edge of the field of view the image falls to 0, which is no edge of the brain.
    imaged = np.pad(np.ones(np.subtract(scan.values.shape, 2), np.int32), 1)
    kind = RigidTransform3D() if rigid else AffineTransform3D()
    metric = MutualInformationMetric(nbins=_BINS)
    metric.setup(
        kind,
        np.ascontiguousarray(static),
        _smoothed(scan, size / samples),
        static_grid2world=np.linalg.solve(centre, template.affine @ np.diag([*every, 1])),
        moving_grid2world=np.linalg.solve(start @ centre, scan.affine),
        static_mask=np.ones(static.shape, np.int32),
        moving_mask=imaged,
    )
    identity, step = kind.get_identity_parameters(), size / samples / 2
    turn = step / (size / 3)
    units = np.repeat([turn, step], 3) if rigid else np.tile([turn, turn, turn, step], 3)

    def cost(change: Array) -> tuple[float, Array]:
        value, gradient = metric.distance_and_gradient(identity + units * change)
        return value, gradient * units

    options = {"maxfun": 40, "maxls": 4, "ftol": 1e-4}
    best = minimize(cost, 0 * identity, jac=True, method="L-BFGS-B", options=options).x
    return start @ centre @ kind.param_to_matrix(identity + units * best) @ np.linalg.inv(centre)


def _search(template: Volume, scan: Volume, axis: str, degrees: float) -> tuple[Array, Agreement]:
    """Search for a transform, starting from the headers' orientations turned about one axis."""
    turn = np.eye(4)
    turn[:3, :3] = Rotation.from_euler(axis, degrees, degrees=True).as_matrix()
    transform: Array = shift(scan.points.mean(0)) @ turn @ shift(-template.points.mean(0))
    for samples, rigid in ((_COARSE, True), (_COARSE, False), (_FINE, False)):
        transform = _refine(template, scan, transform, samples, rigid=rigid)
    return transform, _agreement(template, scan, transform)


def register(template: Volume, scan: Volume) -> tuple[Array, Agreement]:
    """Register a scan to the template, and return the transform and its agreement.

    A middling fit may be the best that two contrasts allow, so it is compared with other starts.
    """
    if min(*scan.values.shape, *template.values.shape) < _FEWEST_SLICES:
        raise InputError(f"Registration needs at least {_FEWEST_SLICES} slices. Use whole brains.")
    fits = []
    for tilt in _TILTS:
        fits.append(_search(template, scan, *tilt))
        if fits[-1][1].is_sure:
            return fits[-1]
    transform, fit = max(fits, key=lambda pair: pair[1].merit)
    fault = fit.fault
    for turn in () if fault else _WRONG_HEADERS:
        if _search(template, scan, *turn)[1].merit > fit.merit + _CLEARLY_BETTER:
            fault = "it fits far better when turned on its side or right round"
            break
    if fault:
        raise InputError(
            f"Registration to the template failed: {fault}. Check the scan's mask, the voxel size "
            f"and orientation in its header, and that the template is a brain without its skull."
        )
    return transform, fit


def check_transform(template: Volume, scan: Volume, transform: Array) -> Agreement:
    """Return a given transform's agreement, or raise `InputError` if it is clearly wrong.

    The inverse of the right transform, for example, is refused.
    """
    fit = _agreement(template, scan, transform)
    if fit.fault:
        raise InputError(fit.fault)
    if not fit.is_sure and min(scan.values.shape) >= _FEWEST_SLICES:
        best = _search(template, scan, *_TILTS[0])[1].merit
        if best > fit.merit + _CLEARLY_BETTER:
            raise InputError(f"the correlation ratio is {fit.merit:.2f}, and could be {best:.2f}")
    return fit


def average(scans: Sequence[Volume], transforms: Sequence[Array], voxel_mm: float) -> Volume:
    """Return the mean of brains registered to one of them, in their mean pose, size and shape."""
    mean = expm(np.mean([logm(matrix[:3, :3]).real for matrix in transforms], axis=0))
    undo = np.eye(4)
    undo[:3, :3] = np.linalg.inv(mean)
    transforms = [matrix @ undo for matrix in transforms]
    placed = [
        Volume(scan.values, np.linalg.solve(matrix, scan.affine))
        for scan, matrix in zip(scans, transforms, strict=True)
    ]
    shape, affine = grid_around(np.concatenate([scan.points for scan in placed]), voxel_mm)
    total, brains, imaged = np.zeros((3, *shape))
    for scan in placed:
        moved, covered = resample_volume(scan, shape, affine)
        total += moved.values / np.median(scan.values[scan.values > 0])
        brains += moved.values > 0
        imaged += covered
    values = np.where(2 * brains >= imaged, total / np.maximum(brains, 1), 0)
    return Volume(values.astype(np.float32), affine).cropped()

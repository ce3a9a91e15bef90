"""Take the measures of an analysis from all that a bundle has."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dmri_dcnn.diffusion.scalars import Array, diffusivities
from dmri_dcnn.diffusion.sequences import BundleSequences
from dmri_dcnn.diffusion.units import LARGEST_DIFFUSIVITY, unit_factor
from dmri_dcnn.measures import DIFFUSIVITIES, OF_TENSOR, TENSOR


def _usable(name: str, values: Array) -> Array:
    """Return a measure (scans, nodes) with NaN where it is missing, and diffusivities in mm²/s."""
    # Some programs write zeros all along a bundle that they did not find.
    known = np.isfinite(values) & np.nan_to_num(values).any(1, keepdims=True)
    values = np.ma.masked_array(values, ~(known & (values > 0) if name in OF_TENSOR else known))
    if name in DIFFUSIVITIES:
        values = values * unit_factor(np.ma.median(values, axis=1).filled(1))[:, None]
        values = np.ma.masked_greater(values, LARGEST_DIFFUSIVITY)
    return values.filled(np.nan)


def select_measures(bundle: BundleSequences, names: Sequence[str]) -> BundleSequences:
    """Return the sequences of these measures. A node that lacks one of them is missing in all.

    Without ``tensor`` among the names, the points are the measures themselves.
    """
    if bundle.kind == "odf" or not bundle.scans:
        return bundle
    available = dict(bundle.measures)
    if bundle.kind == "tensor" and {*names} & {*DIFFUSIVITIES}:
        available = diffusivities(np.linalg.eigvalsh(np.nan_to_num(bundle.points))) | available
    chosen = {name: _usable(name, available[name]) for name in names if name != TENSOR}
    gaps = np.zeros(bundle.points.shape[:2], bool) | np.isnan([*chosen.values()]).any(0)
    chosen = {name: np.where(gaps, np.nan, values) for name, values in chosen.items()}
    if TENSOR not in names:
        return replace(bundle, kind="scalar", points=np.dstack([*chosen.values()]), measures=chosen)
    points = np.where(gaps[..., None, None], np.nan, bundle.points)
    return replace(bundle, points=points, measures={"fa": available["fa"]} | chosen)

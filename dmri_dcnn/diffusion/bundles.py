"""Turn a bundle's streamlines into a centre line and the voxels that belong to each point of it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from dmri_dcnn.diffusion.scalars import Array
from dmri_dcnn.errors import UnusableBundleError

STATIONS = 100
"""Equally spaced points on a centre line, from which any number of nodes is interpolated."""

_MOST_STREAMLINES = 2500
_COARSE_STEP = 3
_COARSE = (STATIONS - 1) // _COARSE_STEP + 1
_SMOOTHING_MM = 2.0
_REACH = 0.15
"""How far along a streamline, in its own lengths, the crossing of a plane is looked for."""


@dataclass(frozen=True)
class Footprint:
    """The centre line and voxel weights of one bundle in one scan.

    Attributes
    ----------
    centre : shape (STATIONS, 3), in world mm
    voxels
        Flat indices into the image, first axis fastest.
    weights : shape (STATIONS, voxels)
        Rows sum to 1, less the share of streamlines that are outside the image there.
    distinct
        The number of different curves among the streamlines.
    """

    centre: Array
    voxels: NDArray[np.intp]
    weights: sparse.csr_array
    streamlines: int
    distinct: int


class _Polylines:
    """Streamlines laid end to end, so that one interpolation serves them all."""

    def __init__(self, points: Array, counts: NDArray[np.intp]) -> None:
        self._points = np.ascontiguousarray(points.T, dtype=np.float32)
        self._segments, self._numbers = np.diff(self._points), np.arange(len(points), dtype=float)
        last = np.cumsum(counts) - 1
        steps = np.sqrt(np.einsum("xp,xp->p", self._segments, self._segments))
        steps[last[:-1]] = 1
        self._arc = np.concatenate([[0], np.cumsum(steps, dtype=float)])
        starts, ends = self._arc[last - counts + 1], self._arc[last]
        kept = np.flatnonzero(ends > starts)
        kept = kept[:: max(1, -(-len(kept) // _MOST_STREAMLINES))]
        self._starts, self.lengths = starts[kept, None], (ends - starts)[kept, None]

    def at(self, fractions: Array) -> Array:
        """Return points (3, streamlines, count) at these fractions of each streamline's length."""
        arcs = self._starts + fractions * self.lengths
        # Finding the segment is most of the cost, so it is done once for all three axes.
        along = np.interp(arcs, self._arc, self._numbers)
        segment = along.astype(np.intp)
        points = self._segments.take(segment, axis=1, mode="clip")
        points *= (along - segment).astype(np.float32)
        points += self._points.take(segment, axis=1, mode="clip")
        return points


def length_of(curves: Array) -> Array:
    """Return the lengths of curves of the shape (..., points, 3)."""
    return np.linalg.norm(np.diff(curves, axis=-2), axis=-1).sum(-1)


def interpolation(count: int, onto: int, *, reverse: bool = False) -> Array:
    """Return the matrix (onto, count) that resamples equally spaced values."""
    places = np.linspace(0, count - 1, onto)[:: -1 if reverse else 1]
    return np.maximum(1 - np.abs(places[:, None] - np.arange(count)), 0)


def runs_backwards(curves: Array) -> NDArray[np.bool_]:
    """Return which curves (count, points, 3) run against the majority.

    Only their shape counts, not their position.
    """
    odd = (curves - curves[:, ::-1]).reshape(len(curves), -1)
    agrees = odd @ odd[np.argsort(np.square(odd).sum(1))[len(odd) // 2]] >= 0
    for _ in range(2):
        agrees = odd @ (np.where(agrees, 1, -1) @ odd) >= 0
    tied = 2 * agrees.sum() == len(agrees)
    return agrees != (agrees[0] if tied else 2 * agrees.sum() > len(agrees))


def _centre_line(mean: Array) -> Array:
    """Smooth away the voxel staircase, whose length depends on the head's pose; keep the ends."""
    width = _SMOOTHING_MM * (len(mean) - 1) / (length_of(mean) + 1e-6)
    offsets = np.arange(1 - len(mean), len(mean))
    kernel = np.exp(-0.5 * (offsets / width) ** 2)
    padded = np.pad(mean, ((len(mean) - 1,), (0,)), "reflect", reflect_type="odd")
    smooth = np.array([np.convolve(axis, kernel / kernel.sum(), "valid") for axis in padded.T]).T
    line = _Polylines(smooth, np.array([len(smooth)]))
    if not len(line.lengths):
        raise UnusableBundleError("its streamlines have no common course")
    return line.at(np.linspace(0, 1, STATIONS))[:, 0].T.astype(float)


def _distinct(codes: NDArray[np.intp]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return what ``np.unique`` gives with its inverse, by a table in place of a sort."""
    seen = np.zeros(codes.max(initial=0) + 1, dtype=bool)
    seen[codes] = True
    distinct, places = np.flatnonzero(seen), np.empty(len(seen), dtype=np.intp)
    places[distinct] = np.arange(len(distinct))
    return distinct, places.take(codes, mode="clip")


def _trilinear(indices: Array, shape: tuple[int, ...]) -> tuple[NDArray[np.intp], sparse.csr_array]:
    """Return voxels and their mean trilinear weights, for indices (3, streamlines, stations)."""
    limits = np.array(shape, np.float32)[:, None, None]
    inside = ((indices >= -0.5) & (indices <= limits - 0.5)).all(0)
    offsets = np.clip(indices, 0, limits - 1)
    corner = np.minimum(np.floor(offsets), np.maximum(limits - 2, 0))
    offsets -= corner
    corner, strides = corner.astype(np.int32), np.cumprod([1, *shape[:2]], dtype=np.int32)

    # Sum within each pair of cell and station first; there are far fewer of those than points.
    cells, cell = _distinct(corner[0] + corner[1] * strides[1] + corner[2] * strides[2])
    pairs, pair = _distinct((cell * STATIONS + np.arange(STATIONS)).ravel())
    cells = cells[pairs // STATIONS]
    products: list[Array] = [inside.ravel().astype(np.float32)]
    for offset in offsets.reshape(3, -1):
        products += [product * offset for product in products]
    weights = np.zeros((2, 2, 2, len(pairs)), np.float32)
    for total, product in zip(weights.reshape(8, -1), products, strict=True):
        np.add.at(total, pair, product)
    # Along each axis, the sums of 1 and of t become those of 1 - t and of t.
    for axis in range(3):
        near, far = weights.swapaxes(0, axis)
        near -= far
    voxels = (strides[::-1] @ np.indices((2, 2, 2)).reshape(3, 8))[:, None] + cells
    values = weights.ravel() / np.float64(indices.shape[1])
    used = values > 1e-7
    flat, columns = _distinct(voxels.ravel()[used])
    rows = np.tile(pairs % STATIONS, 8)[used]
    return flat, sparse.csr_array((values[used], (rows, columns)), shape=(STATIONS, len(flat)))


def _beyond(points: Array, centre: Array, tangents: Array) -> Array:
    """Return how far points (3, streamlines, stations) lie past their stations' planes."""
    along = np.einsum("xls,xs->ls", points, tangents.T.astype(points.dtype, order="C"))
    return along - (centre * tangents).sum(1).astype(points.dtype)


def bundle_footprint(
    points: Array, counts: NDArray[np.intp], affine: Array, shape: tuple[int, ...]
) -> Footprint:
    """Return a bundle's footprint: its centre line and the voxel weights along it.

    Every streamline is sampled where it crosses the plane normal to the centre line.

    ``points`` holds all streamlines, one after another, in world mm; ``counts`` their sizes.
    Streamlines may run either way, and each weighs the same, so repeated paths count again.
    """
    if not np.isfinite(points).all():
        raise UnusableBundleError("its streamlines have coordinates that are not finite")
    if not len(points) or not len((lines := _Polylines(points, counts)).lengths):
        raise UnusableBundleError("it has no streamlines")
    coarse = lines.at(np.linspace(0, 1, _COARSE)).transpose(1, 2, 0)
    backwards = runs_backwards(coarse)[:, None]
    coarse = np.where(backwards[..., None], coarse[:, ::-1], coarse)
    centre = _centre_line(coarse.mean(0, dtype=float))
    tangents = np.gradient(centre, axis=0)
    tangents /= np.linalg.norm(tangents, axis=1, keepdims=True) + 1e-12

    nominal = np.abs(backwards - np.linspace(0, 1, STATIONS))
    lowest, highest = np.maximum(nominal - _REACH, 0), np.minimum(nominal + _REACH, 1)
    per_mm = np.where(backwards, -1, 1) / lines.lengths
    # Two steps of Newton's method. For the first, the coarse points do.
    some = np.s_[::_COARSE_STEP]
    beyond = _beyond(coarse.transpose(2, 0, 1), centre[some], tangents[some])
    beyond = beyond @ interpolation(_COARSE, STATIONS).T.astype(np.float32)
    fractions = np.clip(nominal - beyond * per_mm, lowest, highest)
    beyond = _beyond(lines.at(fractions), centre, tangents)
    fractions = np.clip(fractions - beyond * per_mm, lowest, highest)
    inverse = np.linalg.inv(affine).astype(np.float32)
    indices = np.tensordot(inverse[:3, :3], lines.at(fractions), 1) + inverse[:3, 3:, None]
    outlines = np.rint(1000 * coarse[:, ::8]).astype(np.int64, order="C").reshape(len(coarse), -1)
    distinct = len({*outlines.view(f"V{outlines[0].nbytes}").ravel().tolist()})
    return Footprint(centre, *_trilinear(indices, shape), len(coarse), distinct)

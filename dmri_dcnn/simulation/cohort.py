"""Diffusion scans with curved bundles, head pose, partial volume and Rician noise."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import CubicSpline
from scipy.spatial import cKDTree
from scipy.spatial.transform import Rotation
from scipy.special import expit

from dmri_dcnn.simulation.directions import spiral_directions

Array = NDArray[np.floating]
Curve = tuple[tuple[float, float, float], ...]


def _mirrored(curve: Curve) -> Curve:
    return tuple((-x, y, z) for x, y, z in curve)


_CST: Curve = ((-7, -4, -30), (-10, 0, -10), (-15, 2, 10), (-21, -3, 29))
_ILF: Curve = ((-26, 22, -20), (-31, 6, -14), (-31, -10, -9), (-25, -25, -8))
BUNDLES: dict[str, Curve] = {
    "lh.cst": _CST,
    "rh.cst": _mirrored(_CST),
    "lh.ilf": _ILF,
    "rh.ilf": _mirrored(_ILF),
    "cc.genu": ((-19, 35, 8), (-10, 23, 7), (0, 20, 6), (10, 23, 7), (19, 35, 8)),
    "cc.splenium": ((-19, -36, 9), (-11, -23, 11), (0, -19, 12), (11, -23, 11), (19, -36, 9)),
}
"""Control points in RAS mm, in a head of about half the usual size."""

_AD, _RD, _BACKGROUND, _S0 = 1.6e-3, 0.42e-3, 0.85e-3, 1000
_RADIUS_MM = 4.5
_SAMPLES = 120
_ALONG = np.linspace(0, 1, _SAMPLES)


@dataclass(frozen=True)
class Protocol:
    """The acquisition and bundles that all scans of a cohort share.

    The grid is stored LAS, as TRACULA's is.
    """

    bundles: Mapping[str, Curve] = field(default_factory=lambda: BUNDLES)
    shells: tuple[int, ...] = (1000,)
    directions: int = 30
    shape: tuple[int, int, int] = (48, 54, 46)
    voxel_mm: float = 2.0
    paths: int = 150

    @property
    def affine(self) -> Array:
        affine = np.diag([-self.voxel_mm, self.voxel_mm, self.voxel_mm, 1.0])
        affine[:3, 3] = -affine[:3, :3] @ (np.array(self.shape) - 1) / 2
        return affine

    @property
    def gradients(self) -> tuple[Array, Array]:
        """Return b-values and world directions: three b=0, then a golden spiral on each shell."""
        spiral = spiral_directions(self.directions * len(self.shells))
        bvals = np.concatenate([np.zeros(3), np.tile(self.shells, self.directions)])
        return bvals, np.vstack([np.zeros((3, 3)), spiral])


@dataclass(frozen=True)
class Change:
    """The change that is planted in one bundle.

    Attributes
    ----------
    rd_rise, tilt_degrees
        The peak of a Gaussian bump at ``centre`` of deviation ``width``, in bundle lengths.
    fibre_degrees
        Equal fibre populations, at these angles to the bundle within one plane.
    correlation_length
        Of the subject's own variation along the bundle, in bundle lengths.
    """

    rd_rise: float = 0.0
    tilt_degrees: float = 0.0
    centre: float = 0.35
    width: float = 0.08
    fibre_degrees: tuple[float, ...] = (0.0,)
    correlation_length: float = 0.15


@dataclass(frozen=True)
class Group:
    """A population. Its members also vary: by 4° in pose, 2% in size and 3% in noise."""

    snr: float = 30.0
    size: float = 1.0
    pitch_degrees: float = 0.0
    changes: Mapping[str, Change] = field(default_factory=dict)


@dataclass(frozen=True)
class SimulatedScan:
    """One simulated scan.

    ``signal`` is (x, y, z, volumes); each path holds the indices of the voxels it visits.
    """

    signal: NDArray[np.int16]
    mask: NDArray[np.bool_]
    paths: dict[str, list[NDArray[np.intp]]]


def autoregressive(rng: np.random.Generator, shape: tuple[int, ...], correlation: float) -> Array:
    """Return standard normal values whose neighbours along the first axis have this correlation."""
    values = rng.normal(size=shape)
    for step in range(1, len(values)):
        values[step] = correlation * values[step - 1] + np.sqrt(1 - correlation**2) * values[step]
    return values


def _unit(vectors: Array) -> Array:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def _course(controls: Array) -> tuple[Array, Array]:
    """Return a curve at equal steps, and frames (samples, 3, 3): tangent, normal, binormal rows."""
    dense = CubicSpline(np.linspace(0, 1, len(controls)), controls, bc_type="natural")(_ALONG)
    arc = np.concatenate([[0], np.cumsum(np.linalg.norm(np.diff(dense, axis=0), axis=1))])
    curve = np.column_stack([np.interp(_ALONG * arc[-1], arc, axis) for axis in dense.T])
    tangent = _unit(np.gradient(curve, axis=0))
    # The axis that the bundle as a whole runs along least, which jitter does not change.
    across = np.eye(3)[np.abs(np.round(np.ptp(controls, axis=0) / 8)).argmin()]
    normal = _unit(np.cross(across, tangent))
    return curve, np.stack([tangent, normal, np.cross(tangent, normal)], axis=1)


def _fibre_signal(
    frames: Array, change: Change, gradients: tuple[Array, Array], rng: np.random.Generator
) -> Array:
    """Return the attenuation (samples, volumes) along a bundle."""
    bvals, directions = gradients
    bump = np.exp(-0.5 * ((_ALONG - change.centre) / change.width) ** 2)
    local = autoregressive(rng, (_SAMPLES, 4), np.exp(-1 / (_SAMPLES * change.correlation_length)))
    jitter = ((local + 0.7 * rng.normal(size=4)) * [0.025, 0.05, 0.04, 0.04]).T
    ad = _AD * np.exp(jitter[0] + 0.06 * np.sin(7 * _ALONG))
    rd = _RD * np.exp(jitter[1] + 0.12 * np.cos(9 * _ALONG)) * (1 + change.rd_rise * bump)
    attenuations = []
    for degrees in change.fibre_degrees:
        angle = np.radians(degrees + change.tilt_degrees * bump) + jitter[2]
        fibre = np.einsum("ks,skx->sx", [np.cos(angle), np.sin(angle), jitter[3]], frames)
        squared_cosine = np.square(_unit(fibre) @ directions.T)
        attenuations.append(np.exp(-bvals * (rd[:, None] + (ad - rd)[:, None] * squared_cosine)))
    return np.mean(attenuations, axis=0)


def _paths(
    curve: Array, frames: Array, size: float, protocol: Protocol, rng: np.random.Generator
) -> list[NDArray[np.intp]]:
    ends = rng.normal(scale=0.35 * _RADIUS_MM * size, size=(2, protocol.paths, 1, 2))
    offsets = ends[0] * np.cos(_ALONG)[:, None] + ends[1] * np.sin(_ALONG)[:, None]
    points = curve + offsets[..., :1] * frames[:, 1] + offsets[..., 1:] * frames[:, 2]
    indices = np.rint((points - protocol.affine[:3, 3]) / protocol.affine.diagonal()[:3])
    indices = np.clip(indices, 0, np.array(protocol.shape) - 1).astype(np.intp)
    moved = np.diff(indices, axis=1, prepend=-1).any(2)
    return [path[keep] for path, keep in zip(indices, moved, strict=True)]


def simulate_scan(protocol: Protocol, group: Group, rng: np.random.Generator) -> SimulatedScan:
    """Simulate the scan of one member of a group."""
    gradients = protocol.gradients
    turn = np.radians(rng.normal(scale=4, size=3) + np.array([group.pitch_degrees, 0, 0]))
    pose = Rotation.from_rotvec(turn).as_matrix()
    size, shift = group.size * np.exp(rng.normal(scale=0.02)), rng.normal(scale=1.5, size=3)
    grid = np.indices(protocol.shape).reshape(3, -1).T * protocol.affine.diagonal()[:3]
    grid += protocol.affine[:3, 3]
    mask = np.square(grid / protocol.affine[:3, 3] / 1.05).sum(1) < 1
    positions = grid[mask]
    signal = np.tile(np.exp(-_BACKGROUND * gradients[0]).astype(np.float32), (len(positions), 1))
    radius, paths = _RADIUS_MM * size, {}
    for name, controls in protocol.bundles.items():
        curve, frames = _course(controls + rng.normal(scale=0.4, size=(len(controls), 3)))
        curve, frames = size * curve @ pose.T + shift, frames @ pose.T
        reach = radius + 1.5 * protocol.voxel_mm
        box = ((positions > curve.min(0) - reach) & (positions < curve.max(0) + reach)).all(1)
        distance, nearest = cKDTree(curve).query(positions[box], distance_upper_bound=reach)
        near = np.isfinite(distance)
        voxels = np.flatnonzero(box)[near]
        fraction = expit((radius - distance[near]) * 5 / protocol.voxel_mm)[:, None]
        fibres = _fibre_signal(frames, group.changes.get(name, Change()), gradients, rng)
        signal[voxels] += fraction * (fibres[nearest[near]] - signal[voxels])
        paths[name] = _paths(curve, frames, size, protocol, rng)
    sigma = float(np.exp(rng.normal(scale=0.03)) / group.snr)
    noise = sigma * rng.standard_normal((2, *signal.shape), dtype=np.float32)
    image = np.zeros((len(grid), signal.shape[1]), dtype=np.int16)
    image[mask] = np.rint(_S0 * np.sqrt(np.square(signal + noise[0]) + np.square(noise[1])))
    return SimulatedScan(image.reshape(*protocol.shape, -1), mask.reshape(protocol.shape), paths)

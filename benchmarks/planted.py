"""Cohorts made from real AD and RD profiles, with simulated directions and a planted effect."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation

from dmri_dcnn.diffusion.scalars import Array, compose


@dataclass(frozen=True)
class Effect:
    """A Gaussian bump of this standard deviation (in bundle lengths) in the named quantities."""

    quantities: tuple[str, ...]
    width: float
    size: float


# Sizes: log ratios, radians of tilt, and (l2 - l3) / (l2 + l3).
EFFECTS = {
    "focal RD": Effect(("rd",), 0.04, 0.115),
    "broad RD": Effect(("rd",), 0.15, 0.1),
    "diffuse RD": Effect(("rd",), np.inf, 0.042),
    "diffuse MD": Effect(("ad", "rd"), np.inf, 0.038),
    "focal AD": Effect(("ad",), 0.04, 0.075),
    "tilt": Effect(("tilt",), 0.15, 0.11),
    "planarity": Effect(("planarity",), 0.15, 0.075),
}
NO_EFFECT = Effect((), np.inf, 0)


@cache
def read_profiles(nodes_csv: Path) -> list[Array]:
    """Log AD and log RD (subjects, nodes, 2) of each bundle, for its complete profiles."""
    table = pd.read_csv(nodes_csv).sort_values(["subjectID", "nodeID"])
    bundles = []
    for _, rows in table.groupby("tractID"):
        values = rows[["ad", "rd"]].to_numpy().reshape(-1, rows["nodeID"].nunique(), 2)
        bundles.append(np.log(values[(values > 0).all((1, 2))] / 1000))
    return bundles


@cache
def read_table(nodes_csv: Path) -> Array:
    """AD and RD (subjects, bundles, nodes, 2), of the bundles that are complete in everyone."""
    table = pd.read_csv(nodes_csv).sort_values(["subjectID", "tractID", "nodeID"])
    shape = table[["subjectID", "tractID", "nodeID"]].nunique()
    values = table[["ad", "rd"]].to_numpy().reshape(*shape, 2)
    return values[:, (values > 0).all((0, 2, 3))]


def _smooth_noise(rng: np.random.Generator, subjects: int, nodes: int) -> Array:
    """Unit variance: a quarter per subject, the rest varying along the bundle."""
    local = gaussian_filter1d(rng.normal(size=(subjects, 2 * nodes)), 0.05 * nodes)
    local = local[:, nodes // 2 : nodes // 2 + nodes]
    return 0.5 * rng.normal(size=(subjects, 1)) + 0.75**0.5 * local / local.std()


def plant(
    profiles: Array,
    dose: Array,
    effect: Effect,
    rng: np.random.Generator,
    spread: Array | None = None,
) -> tuple[Array, float]:
    """Tensors (subjects, nodes, 3, 3), and the effect's centre as a share of the length.

    Each subject gets ``dose`` times the effect, and ``spread`` times the simulated variation.
    """
    subjects, nodes, _ = profiles.shape
    along, centre = np.linspace(0, 1, nodes), rng.uniform(0.2, 0.8)
    bump = effect.size * np.exp(-0.5 * ((along - centre) / effect.width) ** 2)
    scale = 1 if spread is None else spread[:, None]

    def value(quantity: str, mean: Array | float, deviation: Array | float = 0) -> Array:
        return mean + scale * deviation + (quantity in effect.quantities) * np.outer(dose, bump)

    def noise(size: float) -> Array:
        return size * _smooth_noise(rng, subjects, nodes)

    ad, rd = np.exp(value("ad", profiles[..., 0])), np.exp(value("rd", profiles[..., 1]))
    planarity = value("planarity", 0.15, noise(0.06))
    turns = [value("roll", 0, noise(0.25)), value("tilt", 0, noise(0.1)), value("", 0, noise(0.1))]
    rotations = Rotation.from_rotvec(np.stack(turns, -1).reshape(-1, 3)).as_matrix()
    course = Rotation.from_rotvec(np.outer(along - 0.5, rng.normal(size=3))).as_matrix()
    eigenvalues = np.stack([ad, rd * (1 + planarity), rd * (1 - planarity)], -1)
    return compose(eigenvalues, course @ rotations.reshape(subjects, nodes, 3, 3)), centre

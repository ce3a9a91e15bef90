"""All that the stages, tests, classifiers and report need to know about a kind of data.

Kinds import torch only inside the methods that need it, as it is slow to load.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from dmri_dcnn.diffusion.scalars import Array
from dmri_dcnn.diffusion.sequences import BundleSequences
from dmri_dcnn.measures import DIFFUSIVITIES
from dmri_dcnn.stats.profile import ChangeKind

if TYPE_CHECKING:
    from dmri_dcnn.geometry.manifold import Manifold

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class TangentFeatures:
    """What the tests read from one bundle. Every array has one row per scan.

    Attributes
    ----------
    networks
        What each network reads: a space, and the deviations from the template in it, as
        `Manifold.deviations` gives them.
    changes
        What the profile test looks for.
    scalars, vectors
        Measures for effect sizes, of the shapes (scans, nodes) and (scans, nodes, components).
    """

    networks: list[tuple["Manifold", Array]]
    changes: list[ChangeKind]
    scalars: dict[str, Array]
    vectors: dict[str, Array]


def on_test_scale(measures: Mapping[str, Array]) -> Array:
    """Stack measures as (scans, nodes, measures), with diffusivities as logarithms."""
    return np.dstack([np.log(x) if name in DIFFUSIVITIES else x for name, x in measures.items()])


def measure_priors(names: Sequence[str]) -> dict[str, float]:
    """Weigh the measures. AD and RD count less beside FA and MD, of which they are a mixture."""
    redundant = ("ad", "rd") if {"fa", "md"} <= {*names} else ()
    return {name: 0.4 if name in redundant else 1 for name in names}


def level_change(views: list[Array], names: Sequence[str], weight: float) -> ChangeKind:
    """Return the change in the level of scalar measures, from views as `on_test_scale` gives."""
    level = ChangeKind("level", views, weight, measure_priors(names))
    # AD and RD together cancel much of the local noise, so focal windows see more in them.
    return replace(level, focal=0.75, pair=("ad", "rd")) if {"ad", "rd"} <= {*names} else level


def deviations(manifold: "Manifold", points: Array) -> tuple[Array, Array]:
    """Return the cohort's template and each scan's tangents at it, as NumPy arrays."""
    import torch

    template, tangents = manifold.deviations(torch.from_numpy(points))
    return template.numpy(), tangents.numpy()


class DataKind(ABC):
    """A kind of point. ``points`` always have the shape (scans, nodes, ...)."""

    label: str
    """Its name in messages and in stored models."""
    point_in_words: str
    mean_in_words: str
    changes_in_words: tuple[str, ...] = ()
    """For the methods: what a table holds, `sample` takes, and the test reads beside scalars."""
    has_direction = False
    """Whether a point has one principal direction."""
    depends_on_pose = False
    """Whether the fit has a bias that follows the scanner's gradient directions."""

    @abstractmethod
    def manifold(self, curved: bool) -> "Manifold":
        """Return the points' space; or unless ``curved``, its flat approximation."""

    @abstractmethod
    def geometry_in_words(self, geometry: str) -> str:
        """Return the methods paragraph's sentence on how points were compared."""

    @abstractmethod
    def features(self, bundle: BundleSequences, geometry: str) -> TangentFeatures:
        """Return what the tests read. ``geometry`` is the user's choice of a metric on tensors."""

    @abstractmethod
    def classifier_axes(self) -> tuple[Array, list[float]]:
        """Return unit tangents (axes, coordinates) that classes may differ along, and priors."""

    @abstractmethod
    def sample(self, weights: Array, values: Array, rotation: Array) -> dict[str, Array]:
        """Average an image's values (voxels, ...) with weights (nodes, voxels).

        Returns the rotated ``points``. Where they apply, there are also ``fa``, each node's
        ``negative`` share, and ``moments`` (nodes, 3, 3) whose principal axis is the fibre's.
        """

    def fill(self, points: Array, measured: Mask, interpolate: Callable[[Array], Array]) -> Array:
        """Return points for the nodes that are not ``measured``, from a linear interpolation."""
        return interpolate(points)[~measured]

    def screening_features(self, points: Array) -> Array:
        """Return vectors (scans, nodes, features) whose distances show outliers, cheaply."""
        return points

    def columns(self, points: Array) -> dict[str, Array]:
        """Return the columns of an exported table, each of the shape (scans, nodes)."""
        return {}

    def learn_template(self, points: Array) -> dict[str, Array]:
        """Return the ``template`` of a classifier's training scans, and all that `embed` needs."""
        return {"template": points.mean(0)}

    def embed(self, points: Array, nodes: np.ndarray, learned: Mapping[str, Array]) -> Array:
        """Return a classifier's tangents, for points that lie at these nodes of the template."""
        return points - learned["template"][nodes]

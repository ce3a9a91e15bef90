"""Scalar measures, such as FA alone or NODDI's, as points with one coordinate for each."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from dmri_dcnn.diffusion.scalars import Array
from dmri_dcnn.diffusion.sequences import BundleSequences
from dmri_dcnn.kinds.base import DataKind, TangentFeatures, level_change, on_test_scale
from dmri_dcnn.measures import label_of

if TYPE_CHECKING:
    from dmri_dcnn.geometry.manifold import Manifold


_USUAL_SPREAD = 0.05
"""That of FA between people, for which the classifiers' priors are made."""


def _spreads(values: Array) -> Array:
    """Return what to divide each measure by, so that all weigh alike whatever their units."""
    spreads = values.std(0).mean(0)
    return np.where(spreads > 1e-9 * np.abs(values).max((0, 1)), spreads, np.inf)


class Scalars(DataKind):
    def __init__(self, names: Sequence[str] = ("fa",)) -> None:
        self.names = list(names)
        self.label = ", ".join(map(label_of, names))
        self.point_in_words = self.label
        self.mean_in_words = f"the weighted mean of {self.label}"

    def manifold(self, curved: bool) -> "Manifold":
        from dmri_dcnn.geometry.manifold import Euclidean

        return Euclidean()

    def geometry_in_words(self, geometry: str) -> str:
        return "Each measure was compared on a linear scale, but MD, AD and RD on a log scale."

    def _scaled(self, points: Array) -> Array:
        return on_test_scale(dict(zip(self.names, np.moveaxis(points, -1, 0), strict=True)))

    def features(self, bundle: BundleSequences, geometry: str) -> TangentFeatures:
        values = self._scaled(bundle.points)
        networks = [(self.manifold(False), (values - values.mean(0)) / _spreads(values))]
        scalars = dict(zip(self.names, np.moveaxis(bundle.points, -1, 0), strict=True))
        return TangentFeatures(networks, [level_change([values], self.names, 1)], scalars, {})

    def screening_features(self, points: Array) -> Array:
        return points / _spreads(points)

    def classifier_axes(self) -> tuple[Array, list[float]]:
        return np.eye(len(self.names)), [1] * len(self.names)

    def sample(self, weights: Array, values: Array, rotation: Array) -> dict[str, Array]:
        return {"points": weights @ values[:, 0]}

    def learn_template(self, points: Array) -> dict[str, Array]:
        scale = {} if self.names == ["fa"] else {"scale": _USUAL_SPREAD / _spreads(points)}
        return {"template": points.mean(0)} | scale

    def embed(self, points: Array, nodes: np.ndarray, learned: Mapping[str, Array]) -> Array:
        return (points - learned["template"][nodes]) * learned.get("scale", 1)

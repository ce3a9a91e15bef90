"""FA alone, as points of the shape (1,)."""

from typing import TYPE_CHECKING

import numpy as np

from dmri_dcnn.diffusion.scalars import Array
from dmri_dcnn.diffusion.sequences import BundleSequences
from dmri_dcnn.kinds.base import DataKind, TangentFeatures, deviations
from dmri_dcnn.stats.profile import ChangeKind

if TYPE_CHECKING:
    from dmri_dcnn.geometry.manifold import Manifold


class Scalars(DataKind):
    label = point_in_words = changes_in_words = "FA"

    def manifold(self, curved: bool) -> "Manifold":
        from dmri_dcnn.geometry.manifold import Euclidean

        return Euclidean()

    def geometry_in_words(self, geometry: str) -> str:
        return "FA was compared on its own linear scale."

    def features(self, bundle: BundleSequences, geometry: str) -> TangentFeatures:
        tangents = deviations(manifold := self.manifold(curved=False), bundle.points)[1]
        changes = [ChangeKind("FA", [tangents], 1, axes={"FA": (1,)})]
        return TangentFeatures(manifold, tangents, changes, {"fa": bundle.points[..., 0]}, {})

    def classifier_axes(self) -> tuple[Array, list[float]]:
        return np.eye(1), [1]

"""Square-root ODFs on the unit sphere, as points of the shape (362,): one half of S^723."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import numpy as np

from dmri_dcnn.diffusion.components import generalised_anisotropy, leading_components
from dmri_dcnn.diffusion.sampling import mean_on_sphere
from dmri_dcnn.diffusion.scalars import Array
from dmri_dcnn.diffusion.sequences import BundleSequences
from dmri_dcnn.kinds.base import DataKind, Mask, TangentFeatures, deviations, level_change
from dmri_dcnn.stats.profile import ChangeKind

if TYPE_CHECKING:
    from dmri_dcnn.geometry.manifold import Manifold

_COMPONENTS = 27
"""The degrees of freedom of a normalised ODF of order 6."""


class Odfs(DataKind):
    label, changes_in_words, depends_on_pose = "ODFs", ("ODF shape",), True
    mean_in_words = (
        "the weighted Fréchet mean of the square-root ODFs on 724 directions (negative values set "
        "to zero)"
    )

    def manifold(self, curved: bool) -> "Manifold":
        from dmri_dcnn.geometry.manifold import Euclidean
        from dmri_dcnn.geometry.sphere import Sphere

        return Sphere() if curved else Euclidean()

    def geometry_in_words(self, geometry: str) -> str:
        return "Square-root ODFs were compared as points on the unit sphere."

    def features(self, bundle: BundleSequences, geometry: str) -> TangentFeatures:
        tangents = deviations(sphere := self.manifold(curved=True), bundle.points)[1]
        gfa = generalised_anisotropy(bundle.points)
        leading = leading_components(tangents, _COMPONENTS)
        changes = [
            level_change([gfa[..., None]], ["gfa"], 0.4),
            ChangeKind("shape", [leading], 0.3, rank=3),
            ChangeKind("shape", [leading], 0.3, rank=max(4, min(10, len(gfa) // 3))),
        ]
        return TangentFeatures([(sphere, tangents)], changes, {"gfa": gfa}, {"distance": tangents})

    def classifier_axes(self) -> tuple[Array, list[float]]:
        """Return the axes of sharpness, and of the leading principal components."""
        return np.eye(1 + _COMPONENTS), [0.4] + [0.022] * _COMPONENTS

    def sample(self, weights: Array, values: Array, rotation: Array) -> dict[str, Array]:
        from dmri_dcnn.diffusion.odfs import directions, square_root_odfs  # DIPY is slow to load

        roots, negative = square_root_odfs(values, rotation)
        points = mean_on_sphere(weights, roots)
        moments = (directions().T * np.square(points)[:, None]) @ directions()
        return {"points": points, "moments": moments, "negative": weights @ negative}

    def fill(self, points: Array, measured: Mask, interpolate: Callable[[Array], Array]) -> Array:
        filled = np.maximum(interpolate(points)[~measured], 0)
        return filled / np.linalg.norm(filled, axis=-1, keepdims=True)

    def columns(self, points: Array) -> dict[str, Array]:
        whole = np.tile(points, 2) / np.sqrt(2)
        return {f"s{index}": whole[..., index] for index in range(whole.shape[-1])}

    def _log(self, template: Array, points: Array) -> Array:
        import torch

        sphere = self.manifold(curved=True)
        base, packed = (sphere.pack(torch.from_numpy(array)) for array in (template[None], points))
        return sphere.unpack(sphere.log(base, packed)).numpy()

    def learn_template(self, points: Array) -> dict[str, Array]:
        template = deviations(self.manifold(curved=True), points)[0]
        flat = self._log(template, points).reshape(-1, points.shape[-1])
        return {"template": template, "axes": np.linalg.eigh(flat.T @ flat)[1][:, -_COMPONENTS:]}

    def embed(self, points: Array, nodes: np.ndarray, learned: Mapping[str, Array]) -> Array:
        template = learned["template"][nodes]
        tangents = self._log(template, points)
        sharper = template * template.sum(-1, keepdims=True) - 1  # Away from the uniform ODF.
        sharper /= np.linalg.norm(sharper, axis=-1, keepdims=True) + 1e-12
        sharpness = (tangents * sharper).sum(-1, keepdims=True)
        return np.concatenate([sharpness, tangents @ learned["axes"]], axis=-1)

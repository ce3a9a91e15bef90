"""Diffusion tensors in mm²/s, as points of the shape (3, 3)."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from dmri_dcnn.diffusion.components import (
    fibre_frames,
    measures_along,
    tensor_components,
    tilt_degrees,
)
from dmri_dcnn.diffusion.sampling import mean_tensors
from dmri_dcnn.diffusion.scalars import COLUMNS, ROWS, Array, anisotropy, compose, diffusivities
from dmri_dcnn.diffusion.sequences import BundleSequences
from dmri_dcnn.kinds.base import (
    DataKind,
    Mask,
    TangentFeatures,
    deviations,
    level_change,
    on_test_scale,
)
from dmri_dcnn.kinds.scalar import Scalars
from dmri_dcnn.stats.profile import ChangeKind

if TYPE_CHECKING:
    from dmri_dcnn.geometry.manifold import Manifold

_METRICS = {
    "affine-invariant": "the affine-invariant metric (Pennec et al., 2006)",
    "log-euclidean": "the log-Euclidean metric (Arsigny et al., 2006)",
}


def _of_eigenvalues(function: Callable[[Array], Array], matrices: Array) -> Array:
    values, vectors = np.linalg.eigh(matrices)
    return compose(function(values), vectors)


class Tensors(DataKind):
    label, point_in_words = "tensors", "a whole diffusion tensor"
    changes_in_words: tuple[str, ...] = ("direction", "planarity")
    mean_in_words, has_direction = "the weighted arithmetic mean of the tensors", True

    def manifold(self, curved: bool) -> "Manifold":
        from dmri_dcnn.geometry.spd import AffineInvariant, LogEuclidean

        # Diagonal tensors commute, and then the two metrics are one: take the cheap one.
        return AffineInvariant() if curved and self.has_direction else LogEuclidean()

    def geometry_in_words(self, geometry: str) -> str:
        return f"Tensors were compared with {_METRICS[geometry]}."

    def features(self, bundle: BundleSequences, geometry: str) -> TangentFeatures:
        manifold = self.manifold(curved=geometry != "log-euclidean")
        template, tangents = deviations(manifold, bundle.points)
        eigenvalues, eigenvectors = np.linalg.eigh(bundle.points)
        parts = tensor_components(template, tangents)
        others = {name: values for name, values in bundle.measures.items() if name != "fa"}
        fa = bundle.measures["fa"]
        scalars = {"fa": fa} | diffusivities(eigenvalues) | others
        # A table may have no FA for some scans, and then the tensors' own serves for all.
        tested = scalars | {"fa": np.where(np.isfinite(fa).all(0), fa, anisotropy(bundle.points))}
        views, networks = [on_test_scale(tested)], [(manifold, tangents)]
        if others:
            scalar = replace(bundle, points=np.dstack([*others.values()]))
            networks += Scalars([*others]).features(scalar, geometry).networks
        if not self.has_direction:
            return TangentFeatures(networks, [level_change(views, [*tested], 1)], scalars, {})
        along_template = on_test_scale(tested | measures_along(template, parts["diffusivity"][0]))
        changes = [
            level_change([*views, along_template], [*tested], 0.72),
            ChangeKind("direction", parts["direction"], 0.14, focal=0.9),
            ChangeKind("planarity", parts["planarity"], 0.14, focal=0.9),
        ]
        tilt = {"angle": tilt_degrees(template, eigenvectors[..., 2])}
        return TangentFeatures(networks, changes, scalars, tilt)

    def classifier_axes(self) -> tuple[Array, list[float]]:
        """Return the axes of RD, AD, MD and anisotropy; then of planarity and tilt."""
        axes = [np.diag(logs) for logs in ((0, 1, 1), (1, 0, 0), (1, 1, 1), (2, -1, -1))]
        if self.has_direction:
            pairs = [np.outer(*np.eye(3)[[*pair]]) for pair in ((1, 2), (0, 1), (0, 2))]
            axes += [np.diag((0, 1, -1)), *(pair + pair.T for pair in pairs)]
        flat, priors = np.reshape(axes, (-1, 9)), [0.19] * 4 + [0.06] * (len(axes) - 4)
        return flat / np.linalg.norm(flat, axis=1, keepdims=True), priors

    def sample(self, weights: Array, values: Array, rotation: Array) -> dict[str, Array]:
        points, fa = mean_tensors(weights, values, rotation)
        return {"points": points, "moments": points, "fa": fa}

    def fill(self, points: Array, measured: Mask, interpolate: Callable[[Array], Array]) -> Array:
        logs = _of_eigenvalues(np.log, np.where(measured[..., None, None], points, np.eye(3)))
        return _of_eigenvalues(np.exp, interpolate(logs)[~measured])

    def screening_features(self, points: Array) -> Array:
        trace = np.trace(points, axis1=-2, axis2=-1)[..., None]
        shape = points[..., ROWS, COLUMNS] * np.where(ROWS == COLUMNS, 1, np.sqrt(2)) / trace
        return np.concatenate([np.log(trace), np.sqrt(3) * shape], axis=-1)

    def columns(self, points: Array) -> dict[str, Array]:
        upper = zip(*np.triu_indices(3), strict=True)
        components = {f"d{'xyz'[i]}{'xyz'[j]}": points[..., i, j] for i, j in upper}
        return diffusivities(np.linalg.eigvalsh(points)) | components

    def learn_template(self, points: Array) -> dict[str, Array]:
        return {"template": deviations(self.manifold(curved=False), points)[0]}

    def embed(self, points: Array, nodes: np.ndarray, learned: Mapping[str, Array]) -> Array:
        """See each node along the template's fibre, so that AD is one axis all along a curve."""
        template = learned["template"]
        to_fibre = (_of_eigenvalues(lambda x: x**-0.5, template) @ fibre_frames(template))[nodes]
        return _of_eigenvalues(np.log, to_fibre.mT @ points @ to_fibre).reshape(
            len(points), len(nodes), 9
        )


class DiagonalTensors(Tensors):
    """The tensors diag(AD, RD, RD) of a profile table."""

    label, changes_in_words, has_direction = "AD and RD", (), False
    point_in_words = "a diagonal tensor, such as diag(AD, RD, RD), without its orientation"

    def geometry_in_words(self, geometry: str) -> str:
        return (
            f"The diagonal tensors were compared with {_METRICS['log-euclidean']}, which for them "
            f"equals the affine-invariant one."
        )

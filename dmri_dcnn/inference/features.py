"""What each kind of data offers the tests: its manifold, kinds of change, and readable measures."""

from dataclasses import dataclass

import numpy as np
import torch

from dmri_dcnn.diffusion.components import (
    generalised_anisotropy,
    leading_components,
    tensor_components,
    tilt_degrees,
)
from dmri_dcnn.diffusion.scalars import Array, diffusivities
from dmri_dcnn.diffusion.sequences import BundleSequences
from dmri_dcnn.geometry.manifold import Euclidean, Manifold
from dmri_dcnn.geometry.spd import AffineInvariant, LogEuclidean
from dmri_dcnn.geometry.sphere import Sphere
from dmri_dcnn.stats.profile import ChangeKind

_DIFFUSIVITY_AXES = {"RD": (0, 1), "AD": (1, 0), "MD": (1, 1), "FA": (1, -2)}
"""Changes in (log AD, log RD). The last alters FA at about constant MD."""
_ODF_COMPONENTS = 27
"""The degrees of freedom of a normalised ODF of order 6."""


@dataclass(frozen=True)
class TangentFeatures:
    """Every array has one row per scan.

    Attributes
    ----------
    tangents
        Deviations from the template, as `Manifold.deviations` gives them.
    scalars, vectors
        Measures for effect sizes, of the shapes (scans, nodes) and (scans, nodes, components).
    """

    manifold: Manifold
    tangents: Array
    kinds: list[ChangeKind]
    scalars: dict[str, Array]
    vectors: dict[str, Array]


def _deviations(manifold: Manifold, points: Array) -> tuple[Array, Array]:
    template, tangents = manifold.deviations(torch.from_numpy(points))
    return template.numpy(), tangents.numpy()


def _tensors(bundle: BundleSequences, geometry: str) -> TangentFeatures:
    # Diagonal tensors commute, and then the two metrics are one: take the cheap one.
    diagonal = not np.triu(bundle.points, 1).any()
    manifold = LogEuclidean() if diagonal or geometry == "log-euclidean" else AffineInvariant()
    template, tangents = _deviations(manifold, bundle.points)
    eigenvalues, eigenvectors = np.linalg.eigh(bundle.points)
    parts = tensor_components(template, tangents, eigenvalues)
    kinds = [
        ChangeKind("diffusivity", parts["diffusivity"], 0.76, axes=_DIFFUSIVITY_AXES),
        ChangeKind("direction", parts["direction"], 0.12),
        ChangeKind("planarity", parts["planarity"], 0.12),
    ]
    scalars = ({} if bundle.fa is None else {"fa": bundle.fa}) | diffusivities(eigenvalues)
    vectors = {} if diagonal else {"angle": tilt_degrees(template, eigenvectors[..., 2])}
    return TangentFeatures(manifold, tangents, kinds, scalars, vectors)


def _odfs(bundle: BundleSequences) -> TangentFeatures:
    tangents = _deviations(Sphere(), bundle.points)[1]
    gfa = generalised_anisotropy(bundle.points)
    leading = leading_components(tangents, _ODF_COMPONENTS)
    kinds = [
        ChangeKind("GFA", [gfa[..., None]], 0.4, axes={"GFA": (1,)}),
        ChangeKind("shape", [leading], 0.3, rank=3),
        ChangeKind("shape", [leading], 0.3, rank=max(4, min(10, len(gfa) // 3))),
    ]
    return TangentFeatures(Sphere(), tangents, kinds, {"gfa": gfa}, {"distance": tangents})


def describe(bundle: BundleSequences, geometry: str) -> TangentFeatures:
    """``geometry`` is the metric for tensors; other data have only one."""
    if bundle.kind == "tensor":
        return _tensors(bundle, geometry)
    if bundle.kind == "odf":
        return _odfs(bundle)
    tangents = _deviations(Euclidean(), bundle.points)[1]
    kinds = [ChangeKind("FA", [tangents], 1, axes={"FA": (1,)})]
    return TangentFeatures(Euclidean(), tangents, kinds, {"fa": bundle.points[..., 0]}, {})

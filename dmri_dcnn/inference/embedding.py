"""Bundles as a classifier's examples: deviations from the training scans' template."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch

from dmri_dcnn.diffusion.components import fibre_frames
from dmri_dcnn.diffusion.scalars import Array
from dmri_dcnn.diffusion.sequences import BundleSequences
from dmri_dcnn.errors import InputError
from dmri_dcnn.geometry.manifold import Euclidean, Manifold
from dmri_dcnn.geometry.matfun import expm, logm
from dmri_dcnn.geometry.spd import AffineInvariant, LogEuclidean
from dmri_dcnn.geometry.sphere import Sphere
from dmri_dcnn.io.store.provenance import Record
from dmri_dcnn.models.bundle_classifier import BundleClassifier
from dmri_dcnn.models.dcnn import ManifoldDCNN
from dmri_dcnn.models.spd_sru import SpdSru
from dmri_dcnn.settings import TrainSettings

_ODF_AXES = 27
_FEWEST_SCANS = 4
_MOST_MISSING = 0.25
_COORDINATES = {"tensors": 9, "AD and RD": 9, "ODFs": 1 + _ODF_AXES, "FA": 1}


def contents(bundle: BundleSequences) -> str:
    """What the nodes hold, in the words of a message."""
    if bundle.kind == "tensor":
        return "tensors" if np.triu(bundle.points, 1).any() else "AD and RD"
    return "ODFs" if bundle.kind == "odf" else "FA"


def _axes(kind: str) -> tuple[Array, list[float]]:
    """Unit tangents along which groups may differ, and their prior shares."""
    if kind in ("FA", "ODFs"):
        return np.eye(_COORDINATES[kind]), [1] if kind == "FA" else [0.4] + [0.022] * _ODF_AXES
    # RD, AD, MD and anisotropy; then planarity and tilt, which AD and RD alone cannot show.
    axes = [np.diag(own) for own in ((0, 1, 1), (1, 0, 0), (1, 1, 1), (2, -1, -1))]
    if kind == "tensors":
        pairs = [np.outer(*np.eye(3)[[*pair]]) for pair in ((1, 2), (0, 1), (0, 2))]
        axes += [np.diag((0, 1, -1)), *(pair + pair.T for pair in pairs)]
    flat = np.reshape(axes, (-1, 9))
    return flat / np.linalg.norm(flat, axis=1, keepdims=True), [0.19] * 4 + [0.06] * (len(axes) - 4)


def _odf_tangents(points: Array, template: Array) -> Array:
    base, packed = (Sphere().pack(torch.from_numpy(own)) for own in (template[None], points))
    return Sphere().unpack(Sphere().log(base, packed)).numpy()


def _learn(kind: str, points: Array) -> dict[str, Array]:
    if kind == "FA":
        return {"template": points.mean(0)}
    if kind == "ODFs":
        template = points.mean(0) / np.linalg.norm(points.mean(0), axis=-1, keepdims=True)
        flat = _odf_tangents(points, template).reshape(-1, points.shape[-1])
        return {"template": template, "axes": np.linalg.eigh(flat.T @ flat)[1][:, -_ODF_AXES:]}
    return {"template": expm(logm(torch.from_numpy(points)).mean(0)).numpy()}


def _tangents(
    kind: str, points: Array, rows: np.ndarray | slice, learned: Mapping[str, Array]
) -> Array:
    """``rows`` are the template's nodes that the points lie at."""
    template = learned["template"][rows]
    if kind == "FA":
        return points - template
    if kind == "ODFs":
        tangents = _odf_tangents(points, template)
        sharper = template * template.sum(-1, keepdims=True) - 1  # Away from the uniform ODF.
        sharper /= np.linalg.norm(sharper, axis=-1, keepdims=True) + 1e-12
        return np.concatenate(
            [(tangents * sharper).sum(-1, keepdims=True), tangents @ learned["axes"]], axis=-1
        )
    # Each node is seen along the template's fibre, so that AD is one axis all along a curve.
    whitening = expm(-logm(torch.from_numpy(template)) / 2).numpy()
    to_fibre = whitening @ fibre_frames(learned["template"])[rows]
    return logm(torch.from_numpy(to_fibre.mT @ points @ to_fibre)).flatten(-2).numpy()


@dataclass(frozen=True)
class Embedding:
    """What is learned from the training scans before any network; it is stored with the model.

    Attributes
    ----------
    description
        ``contents``, and under ``nodes`` each bundle's node numbers.
    arrays
        By the bundle's place among those, such as ``0.template``. ``spread`` is the training
        scans' mean distance from that.
    """

    description: Record
    arrays: dict[str, np.ndarray]

    @classmethod
    def learn(cls, bundles: Iterable[BundleSequences], training: Collection[str]) -> "Embedding":
        """A bundle that hardly any training scan has is left out."""
        nodes: dict[str, list[int]] = {}
        arrays: dict[str, np.ndarray] = {}
        kinds = set()
        for bundle in bundles:
            points = bundle.points[pd.Index(bundle.scans).isin(training)]
            if len(points) >= _FEWEST_SCANS:
                kinds.add(kind := contents(bundle))
                learned = _learn(kind, points)
                some = _tangents(kind, points[:: 1 + len(points) // 32], slice(None), learned)
                learned["spread"] = np.array(np.linalg.norm(some, axis=-1).mean() + 1e-12)
                arrays |= {f"{len(nodes)}.{key}": own for key, own in learned.items()}
                nodes[bundle.name] = bundle.nodes.tolist()
        if not nodes:
            raise InputError(f"No bundle is in {_FEWEST_SCANS} or more of the training scans.")
        return cls({"contents": max(kinds), "nodes": nodes}, arrays)

    @property
    def bundles(self) -> list[str]:
        return list(self.description["nodes"])

    @property
    def _shape(self) -> tuple[int, int, int]:
        coordinates = _COORDINATES[self.description["contents"]]
        # With more nodes than coordinates, the sphere keeps its axes as they are.
        longest = max(coordinates + 1, *map(len, self.description["nodes"].values()))
        return len(self.bundles), longest, coordinates

    def examples(self, bundles: Iterable[BundleSequences], scans: Sequence[str]) -> torch.Tensor:
        """Shape (scans, bundles, nodes, coordinates), with NaN where a scan lacks a bundle."""
        examples = np.full((len(scans), *self._shape), np.nan, np.float32)
        for bundle in bundles:
            if bundle.name not in self.bundles or not bundle.scans:
                continue
            number, wanted = self.bundles.index(bundle.name), self.description["nodes"][bundle.name]
            _, rows, columns = np.intersect1d(wanted, bundle.nodes, return_indices=True)
            if len(rows) < (1 - _MOST_MISSING) * len(wanted):
                continue
            places = pd.Index(scans).get_indexer(bundle.scans)
            learned = {
                key: self.arrays[name]
                for key in ("template", "axes")
                if (name := f"{number}.{key}") in self.arrays
            }
            points = bundle.points[places >= 0][:, columns]
            tangents = _tangents(self.description["contents"], points, rows, learned)
            filling = [np.interp(range(self._shape[1]), rows, unit) for unit in np.eye(len(rows))]
            examples[places[places >= 0], number] = np.transpose(filling) @ tangents
        return torch.from_numpy(examples)

    def classifier(self, settings: TrainSettings, classes: int) -> BundleClassifier:
        kind = self.description["contents"]
        manifold: Manifold = Sphere() if kind == "ODFs" and settings.curved else Euclidean()
        if kind in ("tensors", "AD and RD"):
            # Diagonal tensors commute, and then the two metrics are one.
            manifold = (
                AffineInvariant() if settings.curved and kind == "tensors" else LogEuclidean()
            )
        if settings.model == "dcnn":
            network: ManifoldDCNN | SpdSru = ManifoldDCNN(manifold)
        elif isinstance(manifold, AffineInvariant | LogEuclidean):
            network = SpdSru(manifold)
        else:
            raise InputError(f"spd-sru takes tensors, and these are {kind}. Use --model dcnn.")
        axes, shares = (torch.tensor(own, dtype=torch.float32) for own in _axes(kind))
        return BundleClassifier(
            network,
            [len(own) for own in self.description["nodes"].values()],
            self._shape[1],
            axes,
            shares / shares.sum(),
            heads=("tangent", "invariant") if settings.head == "both" else (settings.head,),
            classes=classes,
        )

"""Bundles as a classifier's examples: deviations from the training scans' template."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch

from dmri_dcnn.diffusion.sequences import BundleSequences
from dmri_dcnn.errors import InputError
from dmri_dcnn.geometry.spd import AffineInvariant, LogEuclidean
from dmri_dcnn.inference.missing_nodes import MOST_MISSING
from dmri_dcnn.kinds import kind_labelled, kind_of
from dmri_dcnn.kinds.base import DataKind
from dmri_dcnn.models.bundle_classifier import BundleClassifier
from dmri_dcnn.models.dcnn import ManifoldDCNN
from dmri_dcnn.models.spd_sru import SpdSru
from dmri_dcnn.settings import TrainSettings

_FEWEST_SCANS = 4


@dataclass(frozen=True)
class Embedding:
    """What is learned from the training scans before any network; it is stored with the model.

    Attributes
    ----------
    description
        The kind's label as ``contents``, any scalar ``measures``, and under ``nodes`` each
        bundle's node numbers.
    arrays
        By the bundle's place among those, such as ``0.template``. ``spread`` is the training
        scans' mean distance from that.
    """

    description: dict[str, Any]
    arrays: dict[str, np.ndarray]

    @classmethod
    def learn(cls, bundles: Iterable[BundleSequences], training: Collection[str]) -> "Embedding":
        """Learn each bundle's template. A bundle that hardly any training scan has is left out."""
        nodes: dict[str, list[int]] = {}
        arrays, labels = dict[str, np.ndarray](), set()
        for bundle in bundles:
            if len(points := bundle.among(training).points) >= _FEWEST_SCANS:
                labels.add((kind := kind_of(bundle)).label)
                measures = [*bundle.measures] if bundle.kind == "scalar" else []
                learned, every = kind.learn_template(points), np.arange(len(bundle.nodes))
                some = kind.embed(points[:: 1 + len(points) // 32], every, learned)
                learned["spread"] = np.array(np.linalg.norm(some, axis=-1).mean() + 1e-12)
                arrays |= {f"{len(nodes)}.{key}": array for key, array in learned.items()}
                nodes[bundle.name] = bundle.nodes.tolist()
        if not nodes:
            raise InputError(f"No bundle is in {_FEWEST_SCANS} or more of the training scans.")
        return cls({"contents": max(labels), "measures": measures, "nodes": nodes}, arrays)

    @property
    def bundles(self) -> list[str]:
        return list(self.description["nodes"])

    @property
    def kind(self) -> DataKind:
        return kind_labelled(self.description["contents"], self.description.get("measures", ()))

    @property
    def _shape(self) -> tuple[int, int, int]:
        coordinates = self.kind.classifier_axes()[0].shape[1]
        # With more nodes than coordinates, the sphere keeps its axes as they are.
        longest = max(coordinates + 1, *map(len, self.description["nodes"].values()))
        return len(self.bundles), longest, coordinates

    def examples(self, bundles: Iterable[BundleSequences], scans: Sequence[str]) -> torch.Tensor:
        """Return tangents (scans, bundles, nodes, coordinates), NaN where a scan lacks a bundle."""
        examples = np.full((len(scans), *self._shape), np.nan, np.float32)
        for bundle in (bundle.among(scans) for bundle in bundles if bundle.name in self.bundles):
            number, wanted = self.bundles.index(bundle.name), self.description["nodes"][bundle.name]
            _, rows, columns = np.intersect1d(wanted, bundle.nodes, return_indices=True)
            if bundle.scans and len(rows) >= (1 - MOST_MISSING) * len(wanted):
                learned = {key.removeprefix(f"{number}."): a for key, a in self.arrays.items()}
                tangents = self.kind.embed(bundle.points[:, columns], rows, learned)
                hats = [np.interp(range(self._shape[1]), rows, unit) for unit in np.eye(len(rows))]
                places = pd.Index(scans).get_indexer(bundle.scans)
                examples[places, number] = np.transpose(hats) @ tangents
        return torch.from_numpy(examples)

    def strangeness(self, examples: torch.Tensor) -> np.ndarray:
        """Return distances (scans, bundles) from the template, over the training scans' mean."""
        spreads = [self.arrays[f"{number}.spread"] for number in range(len(self.bundles))]
        return examples.norm(dim=-1).mean(-1).numpy() / spreads

    def classifier(self, settings: TrainSettings, classes: int) -> BundleClassifier:
        """Build the untrained network for these examples."""
        manifold, label = self.kind.manifold(settings.curved), self.kind.label
        if settings.model == "dcnn":
            network: ManifoldDCNN | SpdSru = ManifoldDCNN(manifold)
        elif isinstance(manifold, AffineInvariant | LogEuclidean):
            network = SpdSru(manifold)
        else:
            raise InputError(f"spd-sru takes tensors, and these are {label}. Use --model dcnn.")
        axes, shares = (torch.tensor(x, dtype=torch.float32) for x in self.kind.classifier_axes())
        return BundleClassifier(
            network,
            [len(nodes) for nodes in self.description["nodes"].values()],
            self._shape[1],
            axes,
            shares / shares.sum(),
            heads=("tangent", "invariant") if settings.head == "both" else (settings.head,),
            classes=classes,
        )

"""The kinds of data that a node can hold. Each is described in one module, and listed here."""

from collections.abc import Sequence

import numpy as np

from dmri_dcnn.diffusion.sequences import BundleSequences
from dmri_dcnn.kinds.base import DataKind
from dmri_dcnn.kinds.odf import Odfs
from dmri_dcnn.kinds.scalar import Scalars
from dmri_dcnn.kinds.tensor import DiagonalTensors, Tensors

KINDS: dict[str, DataKind] = {"tensor": Tensors(), "odf": Odfs(), "scalar": Scalars()}
"""By the name that `BundleSequences.kind` and ``--data`` give."""


def kind_of(bundle: BundleSequences) -> DataKind:
    """Return a bundle's kind. Tensors that were made from AD and RD are a kind of their own."""
    if bundle.kind == "tensor" and not (np.abs(bundle.points[..., [0, 0, 1], [1, 2, 2]]) > 0).any():
        return DiagonalTensors()
    return Scalars([*bundle.measures]) if bundle.kind == "scalar" else KINDS[bundle.kind]


def kind_labelled(label: str, measures: Sequence[str]) -> DataKind:
    """Return the kind of a stored model, which has its label and the names of any scalars."""
    known = {kind.label: kind for kind in (*KINDS.values(), DiagonalTensors())}
    return known.get(label) or Scalars(measures)

"""Labelled examples that are loaded a few at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Indices = NDArray[np.intp]


@dataclass(frozen=True)
class Examples:
    """A set of labelled examples; iterating yields them in pieces, on ``device``.

    Attributes
    ----------
    load
        Gives a batch, from rows of the source.
    rows, labels
        Each example's row in the source, and its class from 0.
    at_once
        The most examples that pass through a network together.
    """

    load: Callable[[Indices], Tensor]
    rows: Indices
    labels: Indices
    at_once: int
    device: torch.device | str = "cpu"

    @classmethod
    def in_memory(cls, inputs: Tensor, labels: object, at_once: int = 256) -> "Examples":
        def load(rows: Indices) -> Tensor:
            return inputs[torch.from_numpy(rows)]

        return cls(load, np.arange(len(inputs)), np.asarray(labels), at_once, inputs.device)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: Indices | slice) -> "Examples":
        return replace(self, rows=self.rows[chosen], labels=self.labels[chosen])

    def __iter__(self) -> Iterator[Tensor]:
        for start in range(0, len(self), self.at_once):
            yield self.load(self.rows[start : start + self.at_once]).to(self.device)

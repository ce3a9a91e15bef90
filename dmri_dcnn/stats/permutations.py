"""Permutations of the units that keep each within its block."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from dmri_dcnn.stats.linear_model import LinearModel

Permutations = NDArray[np.intp]

_CHUNK = 256


def _arrangements(kinds: Permutations) -> list[Permutations]:
    """Return one order for each distinct arrangement of ``kinds``, the present one first."""
    orders = [np.full(len(kinds), -1)]
    for kind in np.unique(kinds):
        members = np.flatnonzero(kinds == kind)
        partial, orders = orders, []
        for order in partial:
            for places in itertools.combinations(np.flatnonzero(order < 0), len(members)):
                orders.append(order.copy())
                orders[-1][list(places)] = members
    return sorted(orders, key=lambda order: (kinds[order] != kinds).any())


@dataclass(frozen=True)
class Enumeration:
    """Every distinct permutation of one bundle's units, the observed one first."""

    model: LinearModel

    @cached_property
    def _blocks(self) -> list[tuple[Permutations, Permutations]]:
        rows = np.round(self.model.exchangeable, 9) + 0.0
        kinds = np.unique(rows, axis=0, return_inverse=True)[1].ravel()
        blocks = (np.flatnonzero(self.model.blocks == code) for code in set(self.model.blocks))
        if self.model.within_person:
            # Only the order of a person's first two units counts.
            return [(members[:2], np.arange(2)) for members in blocks]
        return [(members, kinds[members]) for members in blocks]

    @cached_property
    def count(self) -> int:
        """Return the number of distinct permutations."""
        return math.prod(
            math.factorial(len(kinds)) // math.prod(map(math.factorial, np.bincount(kinds)))
            for _, kinds in self._blocks
        )

    def __iter__(self) -> Iterator[Permutations]:
        choices = [
            [members[order] for order in _arrangements(kinds)] for members, kinds in self._blocks
        ]
        places = np.concatenate([members for members, _ in self._blocks])
        combinations = itertools.product(*choices)
        while chunk := list(itertools.islice(combinations, _CHUNK)):
            orders = np.tile(np.arange(len(self.model.blocks)), (len(chunk), 1))
            orders[:, places] = [np.concatenate(parts) for parts in chunk]
            yield orders


@dataclass(frozen=True)
class RandomDraws:
    """The observed labelling, then random ones, which depend only on the seed and their index.

    Attributes
    ----------
    blocks
        The block of every unit in the study. All bundles share the draws over these.
    present
        The units that have this bundle.
    count
        Permutations, the observed one included.
    """

    blocks: Permutations
    present: Permutations
    count: int
    seed: int

    def __iter__(self) -> Iterator[Permutations]:
        places = np.argsort(np.argsort(self.blocks, kind="stable"))
        for index, first in enumerate(range(0, self.count, _CHUNK)):
            shape = min(_CHUNK, self.count - first), len(self.blocks)
            keys = np.random.default_rng((self.seed, index)).random(shape)
            orders = np.argsort(self.blocks + keys, axis=1)[:, places]
            if index == 0:
                orders[0] = np.arange(len(self.blocks))
            yield restrict(orders, self.present)


def restrict(orders: Permutations, present: Permutations) -> Permutations:
    """Restrict permutations to the units that are present.

    A unit that is sent to an absent one follows the cycle on to the next present one.

    A uniform order stays uniform, so each bundle's test is exact and keeps its group sizes; and
    most units keep their new label, so bundles stay as correlated as their data are.

    Parameters
    ----------
    orders : shape (permutations, units)
    present : shape (present units,)
        Their positions among the units.
    """
    position = np.full(orders.shape[1], -1)
    position[present] = np.arange(len(present))
    targets = orders[:, present]
    rows, columns = np.nonzero(position[targets] < 0)
    while len(rows):
        targets[rows, columns] = orders[rows, targets[rows, columns]]
        absent = position[targets[rows, columns]] < 0
        rows, columns = rows[absent], columns[absent]
    return position[targets]

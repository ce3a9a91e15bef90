"""Split a bundle's refits into ranges of permutations, which run and are kept one by part.

The split depends on the permutations alone, so rounding is the same however the work is shared.
"""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from dmri_dcnn.stats.linear_model import Array, LinearModel
from dmri_dcnn.stats.permutations import Permutations

_ENOUGH_RANGES, _LONGEST_CURVED_RANGE = 64, 8
_FEWEST_STEPS = 32
"""Every range pre-trains the network anew, which costs about one step."""


@dataclass(frozen=True)
class RefitRange:
    """Some rows of one chunk of permutations."""

    chunk: int
    rows: list[int]


@dataclass(frozen=True)
class RefitPlan:
    """``sources`` gives each permutation's place among the ranges' rows, laid end to end."""

    ranges: list[RefitRange]
    sources: Permutations


def _groups_formed(memberships: Array) -> frozenset[bytes]:
    return frozenset(hashlib.sha256(row.tobytes()).digest() for row in memberships.round(9) + 0.0)


def plan_refits(
    model: LinearModel, chunks: Iterable[Permutations], *, steps: int, batched: bool
) -> RefitPlan:
    """Plan the ranges. Permutations that form the same groups are refitted once, and tie exactly.

    Where refits are ``batched``, as the DCNN's are in flat geometries, a chunk is one range.
    Elsewhere each takes minutes, and ranges are short.
    """
    places: dict[frozenset[bytes], int] = {}
    sources: list[int] = []
    whole = []
    for chunk, orders in enumerate(chunks):
        groups = list(map(_groups_formed, model.memberships(model.contrasts(orders))))
        if new := {grouping: row for row, grouping in enumerate(groups) if grouping not in places}:
            places |= {grouping: place for place, grouping in enumerate(new, len(places))}
            whole.append(RefitRange(chunk, list(new.values())))
        sources += map(places.__getitem__, groups)
    short = min(len(places) // _ENOUGH_RANGES + 1, _LONGEST_CURVED_RANGE)
    size = len(places) if batched else max(short, _FEWEST_STEPS // steps)
    ranges = [
        RefitRange(part.chunk, part.rows[first : first + size])
        for part in whole
        for first in range(0, len(part.rows), size)
    ]
    return RefitPlan(ranges, np.array(sources))

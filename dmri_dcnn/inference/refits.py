"""Split a bundle's refits into ranges of relabellings, which run and are kept one by one.

The split depends on the relabellings alone, so rounding is the same however the work is shared.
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
class Range:
    """Some rows of one chunk of relabellings."""

    chunk: int
    rows: list[int]


@dataclass(frozen=True)
class RefitPlan:
    """``sources`` gives each relabelling's place among the ranges' rows, laid end to end."""

    ranges: list[Range]
    sources: Permutations


def _groups_formed(memberships: Array) -> frozenset[bytes]:
    return frozenset(hashlib.sha256(row.tobytes()).digest() for row in memberships.round(9) + 0.0)


def plan_refits(
    model: LinearModel, chunks: Iterable[Permutations], *, steps: int, batched: bool
) -> RefitPlan:
    """Relabellings that form the same groups are refitted once, so that they tie exactly.

    Where refits are ``batched``, as the DCNN's are in flat geometries, a chunk is one range.
    Elsewhere each takes minutes, and ranges are short.
    """
    places: dict[frozenset[bytes], int] = {}
    sources: list[int] = []
    whole = []
    for chunk, orders in enumerate(chunks):
        groups = list(map(_groups_formed, model.memberships(model.contrasts(orders))))
        if new := {own: row for row, own in enumerate(groups) if own not in places}:
            places |= {own: place for place, own in enumerate(new, len(places))}
            whole.append(Range(chunk, list(new.values())))
        sources += map(places.__getitem__, groups)
    short = min(len(places) // _ENOUGH_RANGES + 1, _LONGEST_CURVED_RANGE)
    size = len(places) if batched else max(short, _FEWEST_STEPS // steps)
    ranges = [
        Range(one.chunk, one.rows[first : first + size])
        for one in whole
        for first in range(0, len(one.rows), size)
    ]
    return RefitPlan(ranges, np.array(sources))

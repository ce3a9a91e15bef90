"""A bundle's sequences over a cohort."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from dmri_dcnn.diffusion.scalars import Array

TURNED = "turned"
"""The one kind of flag whose fault has been put right, and which calls for no warning."""


@dataclass(frozen=True)
class BundleSequences:
    """One point per scan and node.

    Attributes
    ----------
    kind
        ``tensor``: points are (scans, nodes, 3, 3) in mm²/s. ``odf``: (scans, nodes, 362), the
        unit half of a square-root ODF. ``scalar``: (scans, nodes, measures).
    nodes
        Each node's number along the bundle, from 0.
    measures
        By name, scalars (scans, nodes). Of a scalar bundle they are the points' coordinates. A
        tensor has ``fa``, the mean FA of the voxels, which the mean tensor does not give.
    coordinates
        (nodes, 3), in mm in the common frame.
    measured
        (scans, nodes): False where the point was filled in.
    left_out
        Why each of the other scans is absent.
    """

    name: str
    kind: str
    scans: list[str]
    nodes: NDArray[np.intp]
    points: Array
    measures: dict[str, Array] = field(default_factory=dict)
    coordinates: Array | None = None
    measured: NDArray[np.bool_] | None = None
    left_out: dict[str, str] = field(default_factory=dict)

    @property
    def finite(self) -> NDArray[np.bool_]:
        """Which points (scans, nodes) hold no NaN."""
        return np.asarray(np.isfinite(self.points).all(tuple(range(2, self.points.ndim))))

    @property
    def places(self) -> dict[str, np.ndarray]:
        """The columns ``node``, ``x``, ``y`` and ``z`` of a table, with NaN if it has no place."""
        mm = np.full((len(self.nodes), 3), np.nan) if self.coordinates is None else self.coordinates
        return {"node": self.nodes, **dict(zip("xyz", mm.T, strict=True))}

    def among(self, scans: Collection[str]) -> "BundleSequences":
        """Return the sequences of those of these scans that have the bundle."""
        wanted = {*scans}
        return self.select(np.flatnonzero([scan in wanted for scan in self.scans]))

    def select(self, rows: NDArray[np.intp]) -> "BundleSequences":
        return replace(
            self,
            scans=[self.scans[row] for row in rows],
            points=self.points[rows],
            measures={name: values[rows] for name, values in self.measures.items()},
            measured=None if self.measured is None else self.measured[rows],
        )

"""Sort scans by how they were acquired."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np


def same_shells(one: Sequence[float], other: Sequence[float]) -> bool:
    """Return whether two lists of b-values agree to 5%, since scanners round them."""
    return len(one) == len(other) and np.allclose(one, other, 0.05)


@dataclass(frozen=True)
class Acquisition:
    """A scan's shells, number of volumes and voxel size.

    Tensors that were fitted elsewhere have no shells and no volumes.
    """

    shells: Sequence[float]
    volumes: int | None
    voxel_mm: float

    def resembles(self, other: "Acquisition") -> bool:
        """Return whether two scans share a protocol, allowing for a few dropped volumes."""
        return (
            same_shells(self.shells, other.shells)
            and np.allclose(self.voxel_mm, other.voxel_mm, 0.05)
            and np.allclose(self.volumes or 0, other.volumes or 0, 0.15)
        )

    def __str__(self) -> str:
        shells = ", ".join(f"{round(shell, -1):.0f}" for shell in self.shells)
        series = f"b = {shells}; {self.volumes} volumes; " if shells else ""
        return f"{series}{self.voxel_mm:.3g} mm voxels"


def sort_protocols(scans: Mapping[str, Acquisition]) -> dict[str, list[str]]:
    """Group scans under their protocol's description, the commonest protocol first."""
    counts = Counter(map(str, scans.values()))
    typical: dict[str, Acquisition] = {}
    members: dict[str, list[str]] = {}
    for scan, acq in sorted(scans.items(), key=lambda item: -counts[str(item[1])]):
        name = next((name for name, known in typical.items() if acq.resembles(known)), str(acq))
        typical.setdefault(name, acq)
        members.setdefault(name, []).append(scan)
    return {name: sorted(members[name]) for name in sorted(members, key=lambda n: -len(members[n]))}

"""Gradient directions for simulated scans."""

import numpy as np
from numpy.typing import NDArray


def spiral_directions(count: int) -> NDArray[np.float64]:
    """Return directions (count, 3) spread evenly over a hemisphere along a golden spiral."""
    steps = np.arange(count)
    height, turn = (steps + 0.5) / count, steps * np.pi * (3 - np.sqrt(5))
    ring = np.sqrt(1 - height**2)
    return np.column_stack([ring * np.cos(turn), ring * np.sin(turn), height])

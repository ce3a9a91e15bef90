"""Moving MNIST (Srivastava et al. 2015), with one direction of motion for each class."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]

FRAMES, SIDE, DIGITS_PER_CLIP = 20, 64, 2
SPEED = 3.6
"""Pixels per frame: a tenth of the room that a 28-pixel digit has."""


def bouncing_paths(starts: np.ndarray, degrees: float, room: np.ndarray) -> NDArray[np.intp]:
    """Return whole-pixel (row, column) positions (..., frames, 2), mirrored at 0 and ``room``.

    The angle turns from the columns' axis towards the rows'.
    """
    velocity = SPEED * np.array([np.sin(np.radians(degrees)), np.cos(np.radians(degrees))])
    unfolded = starts[..., None, :] + np.arange(FRAMES)[:, None] * velocity
    return np.rint(room - np.abs(unfolded % (2 * room) - room)).astype(np.intp)


def moving_digits(
    digits: Pixels, angles: Sequence[float], clips_per_angle: int, rng: np.random.Generator
) -> tuple[Pixels, NDArray[np.intp]]:
    """Return clips (clips, frames, 1, side, side), and each one's index in ``angles`` (degrees).

    Every clip shows two of ``digits``, shape (images, height, width), drawn at random. They start
    at random places, leave in the same direction at the same speed, and bounce off the walls.
    """
    height, width = digits.shape[1:]
    room = SIDE - np.array([height, width])
    labels = np.repeat(np.arange(len(angles)), clips_per_angle)
    clips = np.zeros((len(labels), FRAMES, 1, SIDE, SIDE), np.uint8)
    for clip, label in zip(clips, labels.tolist(), strict=True):
        paths = bouncing_paths(room * rng.random((DIGITS_PER_CLIP, 2)), angles[label], room)
        for digit, path in zip(rng.choice(digits, DIGITS_PER_CLIP), paths, strict=True):
            for frame, (row, column) in zip(clip[:, 0], path, strict=True):
                covered = frame[row : row + height, column : column + width]
                np.maximum(covered, digit, out=covered)
    return clips, labels

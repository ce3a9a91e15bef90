"""One scan's sampled bundles, on their way into the study's sequences."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from dmri_dcnn.diffusion.scalars import Array


def write_samples(path: Path, samples: Mapping[str, Mapping[str, Array]]) -> None:
    arrays = {
        f"{key} {name}": values for name, own in samples.items() for key, values in own.items()
    }
    np.savez(path, allow_pickle=False, **arrays)


def read_samples(path: Path, bundle: str) -> dict[str, Array]:
    with np.load(path) as stored:
        labels = {label: label.split(" ", 1) for label in stored}
        return {key: stored[label] for label, (key, name) in labels.items() if name == bundle}

"""One scan's sampled bundles, on their way into the study's sequences."""

from collections.abc import Mapping
from pathlib import Path

from dmri_dcnn.diffusion.scalars import Array
from dmri_dcnn.io.formats.arrays import open_arrays, write_arrays


def write_samples(path: Path, samples: Mapping[str, Mapping[str, Array]]) -> None:
    arrays = {f"{key} {name}": parts[key] for name, parts in samples.items() for key in parts}
    write_arrays(path, arrays)


def read_samples(path: Path, bundle: str) -> dict[str, Array]:
    with open_arrays(path) as stored:
        labels = (label.split(" ", 1) for label in list(stored.keys()))
        return {key: stored.get_tensor(f"{key} {name}") for key, name in labels if name == bundle}

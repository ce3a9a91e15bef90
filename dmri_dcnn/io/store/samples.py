"""One scan's sampled bundles, on their way into the study's sequences."""

from collections.abc import Mapping
from pathlib import Path

from dmri_dcnn.diffusion.scalars import Array
from dmri_dcnn.io.formats.arrays import open_arrays, write_arrays


def write_samples(path: Path, samples: Mapping[str, Mapping[str, Array]]) -> None:
    arrays = {
        f"{key} {name}": values for name, own in samples.items() for key, values in own.items()
    }
    write_arrays(path, arrays)


def read_samples(path: Path, bundle: str) -> dict[str, Array]:
    with open_arrays(path) as stored:
        labels = stored.keys()
        keys = {
            label.split(" ", 1)[0]: label for label in labels if label.split(" ", 1)[1] == bundle
        }
        return {key: stored.get_tensor(label) for key, label in keys.items()}

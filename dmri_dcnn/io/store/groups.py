"""Groups of named arrays in one safetensors file, each stored under ``group/name``."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from dmri_dcnn.io.formats.arrays import open_arrays, write_arrays

Arrays = dict[str, np.ndarray]


def write_groups(path: Path, groups: Mapping[str, Mapping[str, np.ndarray]]) -> None:
    flat = {f"{group}/{name}": arrays[name] for group, arrays in groups.items() for name in arrays}
    write_arrays(path, flat)


def read_groups(path: Path) -> dict[str, Arrays]:
    groups: dict[str, Arrays] = {}
    with open_arrays(path) as stored:
        for key in sorted(stored.keys()):
            group, _, name = key.partition("/")
            groups.setdefault(group, {})[name] = stored.get_tensor(key)
    return groups

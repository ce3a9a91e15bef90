"""Trained models and checkpoints: arrays in safetensors, the rest in JSON. Neither holds code."""

import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from dmri_dcnn.errors import InputError
from dmri_dcnn.io.formats.arrays import open_arrays, write_arrays
from dmri_dcnn.io.store.atomic import new_file
from dmri_dcnn.io.store.provenance import Record, fingerprint, require_known_format

Arrays = dict[str, np.ndarray]

DESCRIPTION = "model.json"
WEIGHTS = "model.safetensors"


def write_groups(path: Path, groups: Mapping[str, Mapping[str, np.ndarray]]) -> None:
    """Each array is stored under ``group/name``."""
    flat = {f"{group}/{name}": own[name] for group, own in groups.items() for name in own}
    with new_file(path) as draft:
        write_arrays(draft, flat)


def read_groups(path: Path) -> dict[str, Arrays]:
    """Nothing, if the file is missing or damaged."""
    try:
        with open_arrays(path) as stored:
            flat = {key: stored.get_tensor(key) for key in stored.keys()}  # noqa: SIM118
    except (OSError, InputError):
        return {}
    groups: dict[str, Arrays] = {}
    for key, array in flat.items():
        group, _, name = key.partition("/")
        groups.setdefault(group, {})[name] = array
    return groups


def read_model(path: Path) -> tuple[Record, dict[str, Arrays]]:
    """``path`` is the model's folder, or one of its files."""
    folder = path.parent if path.is_file() else path
    if not (folder / DESCRIPTION).is_file():
        raise InputError(f"{folder} holds no finished model. Name a folder that train wrote.")
    try:
        record = json.loads((folder / DESCRIPTION).read_bytes())
        require_known_format(record["format_version"], folder / DESCRIPTION)
        expected = record["weights_sha256"]
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{folder / DESCRIPTION} is damaged. Copy the model again.") from error
    if fingerprint(folder / WEIGHTS)["sha256"] != expected:
        raise InputError(
            f"{folder / WEIGHTS} is missing, damaged or from another model. Copy the model again."
        )
    return record, read_groups(folder / WEIGHTS)

"""Trained models and checkpoints: arrays in safetensors, the rest in JSON. Neither holds code."""

from pathlib import Path

from dmri_dcnn.errors import InputError
from dmri_dcnn.io.store.groups import Arrays, read_groups
from dmri_dcnn.io.store.sidecars import Json, Sidecar, fingerprint, parse_sidecar

DESCRIPTION, WEIGHTS = "model.json", "model.safetensors"


class ModelRecord(Sidecar):
    """A model's description. ``preprocessing`` goes with the arrays of that group."""

    group: str
    levels: list[str]
    settings: Json
    parameters: int
    epoch: int
    validation: list[Json] | None
    trained_on: list[str]
    weights_sha256: str
    preprocessing: Json


def read_model(path: Path) -> tuple[ModelRecord, dict[str, Arrays]]:
    """Read the model whose folder, or one of whose files, is ``path``."""
    folder = path.parent if path.is_file() else path
    if not (folder / DESCRIPTION).is_file():
        raise InputError(f"{folder} holds no finished model. Name a folder that train wrote.")
    record = parse_sidecar(folder / DESCRIPTION)
    if not record or "weights_sha256" not in record:
        raise InputError(f"{folder / DESCRIPTION} is damaged. Copy the model again.")
    if fingerprint(folder / WEIGHTS)["sha256"] != record["weights_sha256"]:
        raise InputError(
            f"{folder / WEIGHTS} is missing, damaged or from another model. Copy the model again."
        )
    return record, read_groups(folder / WEIGHTS)

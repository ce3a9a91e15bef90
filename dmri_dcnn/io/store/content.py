"""Keys of things in memory, and of the program itself, for results that are kept."""

import hashlib
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd

from dmri_dcnn.io.store.provenance import key_of, versions

_COMPUTING = "diffusion", "geometry", "inference", "models", "pipelines", "stats", "training"


def _plain(value: object) -> object:
    if isinstance(value, pd.DataFrame):
        return value.to_csv()
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).hexdigest()
    if is_dataclass(value):
        return [_plain(getattr(value, field.name)) for field in fields(value)]
    if isinstance(value, Mapping):
        return _plain(list(value.items()))
    if isinstance(value, list | tuple | np.ndarray):
        return [_plain(item) for item in value]
    return value


def content_key(*parts: object) -> str:
    """As `key_of`, but also for arrays, tables and dataclasses, whose every value counts."""
    return key_of(_plain(parts))


@cache
def program_key() -> str:
    """Changes with a library's version, and with our code even between releases."""
    folders = (import_module(f"dmri_dcnn.{name}").__path__[0] for name in _COMPUTING)
    sources = [file.read_bytes() for one in folders for file in sorted(Path(one).rglob("*.py"))]
    return key_of(versions(), hashlib.sha256(b"".join(sources)).hexdigest())

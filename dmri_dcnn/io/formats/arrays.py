"""Named arrays in a safetensors file, which holds no code and opens far quicker than a .npz."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from dmri_dcnn.errors import InputError


def write_arrays(path: Path, arrays: Mapping[str, NDArray]) -> None:
    path.write_bytes(save({name: np.asarray(data, order="C") for name, data in arrays.items()}))


@contextmanager
def open_arrays(path: Path) -> Iterator[Any]:
    """Yield a reader with ``keys()`` and ``get_tensor(name)``."""
    try:
        with safe_open(path, "numpy") as file:
            yield file
    except (SafetensorError, ValueError) as error:
        raise InputError(
            f"{path} is damaged ({error}). Delete it to have it made again."
        ) from error

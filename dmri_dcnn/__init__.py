"""Group differences in white-matter bundles. docs/python.md describes the names below."""

from importlib import import_module
from typing import TYPE_CHECKING

from dmri_dcnn.errors import InputError

if TYPE_CHECKING:
    from dmri_dcnn.api import Results, Study, open_study, permutation_test

__all__ = ["InputError", "Results", "Study", "open_study", "permutation_test"]
__version__ = "0.2.0.dev0"


def __getattr__(name: str) -> object:
    """Import the API at its first use, so that --help and the models load without it."""
    if name not in __all__:
        raise AttributeError(f"module 'dmri_dcnn' has no attribute '{name}'")
    return getattr(import_module("dmri_dcnn.api"), name)

"""The default folder of an analysis."""

from collections.abc import Collection, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from dmri_dcnn.io.store.provenance import key_of
from dmri_dcnn.io.store.study import Study, file_name

_LONGEST_NAME = 100


def results_folder(
    study: Study, leading: Sequence[str], settings: Sequence[Any], skip: Collection[str]
) -> Path:
    """Named after everything that is not a default, so that analyses never replace each other."""
    words = list(leading)
    for options in settings:
        for option in fields(options):
            value = getattr(options, option.name)
            if option.name not in skip and value != option.default:
                text = "+".join(value) or "none" if isinstance(value, tuple) else value
                words.append(option.name if value is True else f"{option.name}-{text}")
    name = file_name("_".join(words).replace(" ", "-"))
    if len(name) > _LONGEST_NAME:
        name = f"{name[: _LONGEST_NAME - 9]}_{key_of(words)[:8]}"
    return study.folder / "results" / name

"""The options that a stage last ran with, so that later commands update it in the same way.

They lie apart from the stage's results, which users delete to make room.
"""

import logging
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

from dmri_dcnn.errors import InputError
from dmri_dcnn.io.store.atomic import clear_drafts
from dmri_dcnn.io.store.sidecars import parse_sidecar, write_sidecar
from dmri_dcnn.io.store.study import Study

Settings = TypeVar("Settings")

log = logging.getLogger(__name__)


def _path(study: Study, stage: str) -> Path:
    return study.folder / "options" / f"{stage}.json"


def remember(study: Study, stage: str, settings: Any) -> None:
    """Store a stage's settings, and say which of them have changed."""
    clear_drafts(_path(study, stage))
    earlier, now = None, asdict(settings)
    with suppress(InputError):
        earlier = recall(study, stage, type(settings))
    if earlier and earlier != settings:
        changed = (f"{key} was {old}" for key, old in asdict(earlier).items() if old != now[key])
        log.info("The options for %s have changed: %s.", stage, ", ".join(changed))
    if earlier != settings:
        write_sidecar(_path(study, stage), {"options": now})


def recall(study: Study, stage: str, kind: type[Settings]) -> Settings | None:
    """Return a stage's last settings, or None if it has never run."""
    if not (path := _path(study, stage)).exists():
        return None
    with suppress(KeyError, TypeError):
        return kind(**parse_sidecar(path)["options"])
    raise InputError(f"{path} is damaged. Run that stage's command again, with its options.")

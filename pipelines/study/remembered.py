"""The options that a stage last ran with, so that later stages bring it up to date the same way.

They lie apart from the stage's results, which users delete to make room.
"""

import logging
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

from dmri_dcnn.errors import InputError
from dmri_dcnn.io.store.atomic import clear_drafts
from dmri_dcnn.io.store.provenance import make_record, read_record, write_record
from dmri_dcnn.io.store.study import Study

Settings = TypeVar("Settings")

log = logging.getLogger(__name__)


def _path(study: Study, stage: str) -> Path:
    return study.folder / "options" / f"{stage}.json"


def remember(study: Study, stage: str, settings: Any) -> None:
    clear_drafts(_path(study, stage))
    earlier = None
    with suppress(InputError):
        earlier = recall(study, stage, type(settings))
    if earlier == settings:
        return
    if earlier:
        now = asdict(settings)
        changed = (f"{key} was {own}" for key, own in asdict(earlier).items() if own != now[key])
        log.info("The options for %s have changed: %s.", stage, ", ".join(changed))
    write_record(_path(study, stage), make_record(asdict(settings), {}, []))


def recall(study: Study, stage: str, kind: type[Settings]) -> Settings | None:
    """None if the stage has never run."""
    if not (path := _path(study, stage)).exists():
        return None
    with suppress(KeyError, TypeError):
        return kind(**(read_record(path) or {})["options"])
    raise InputError(f"{path} is damaged. Run that stage's command again, with its options.")

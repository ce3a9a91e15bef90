"""The options that a stage last ran with, so that later stages bring it up to date the same way."""

from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

from dmri_dcnn.io.atomic import clear_drafts
from dmri_dcnn.io.provenance import make_record, read_record, write_record

Settings = TypeVar("Settings")

_FILE = "settings.json"


def remember(folder: Path, settings: Any) -> None:
    clear_drafts(folder / _FILE)
    if recall(folder, type(settings)) != settings:
        write_record(folder / _FILE, make_record(asdict(settings), {}, []))


def recall(folder: Path, kind: type[Settings]) -> Settings | None:
    """None if the stage has never run."""
    record = read_record(folder / _FILE)
    return kind(**record["options"]) if record else None

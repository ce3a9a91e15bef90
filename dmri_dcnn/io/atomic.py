"""Write under a temporary name, then rename, so that nothing unfinished looks finished."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def _beside(path: Path, label: str) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{label}-{os.getpid()}-{path.name}")


@contextmanager
def new_file(path: Path) -> Iterator[Path]:
    """Yield a path to write to, which becomes ``path`` if the block succeeds."""
    draft = _beside(path, "draft")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def new_folder(path: Path, *, marker: str) -> Iterator[Path]:
    """Yield a folder to write to, whose files move into ``path`` if the block succeeds.

    The file ``marker`` says that the folder is finished: it is the first to go and the last to
    arrive. Other files in ``path`` may be the user's, and stay.
    """
    draft = _beside(path / marker if path.is_dir() else path, "draft")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    try:
        yield draft
        path.mkdir(exist_ok=True)
        (path / marker).unlink(missing_ok=True)
        for file in sorted(draft.iterdir(), key=lambda file: file.name == marker):
            shutil.move(file, path / file.name)
    finally:
        shutil.rmtree(draft)

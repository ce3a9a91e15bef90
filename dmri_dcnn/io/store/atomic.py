"""Write under a temporary name, then rename, so that nothing unfinished looks finished.

Beside a file NAME that is being written lies the folder ``.draft-NAME``. It holds the locks on
that file, and a subfolder for each writer, named after the writer's host.
"""

import hashlib
import os
import secrets
import shutil
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from dmri_dcnn.errors import NO_ROOM
from dmri_dcnn.io.store.locks import locked

_WRITERS, _TURN = "writers.lock", "turn.lock"
_LONGEST_NAME = 200
_FOREIGN_SECONDS = 86400
"""Not every file system shows locks to other hosts, so their drafts are given this long."""


def beside(path: Path, label: str) -> Path:
    """A hidden name that belongs to ``path``."""
    name = os.fsencode(path.name)
    short = path.name if len(name) <= _LONGEST_NAME else hashlib.sha256(name).hexdigest()
    return path.absolute().with_name(f".{label}-{short}")


def _host() -> str:
    return socket.gethostname().replace("/", "_")


def clear_drafts(path: Path) -> None:
    """Remove what killed writers of ``path`` left. Living writers are not disturbed."""
    drafts = beside(path, "draft")
    with suppress(OSError):
        if drafts.is_symlink() or not drafts.is_dir():
            return
        with locked(drafts / _WRITERS, wait=False) as alone:
            if not alone:
                return
            (drafts / _TURN).unlink(missing_ok=True)
            for draft in drafts.glob("*@*"):
                age = time.time() - draft.stat().st_mtime
                if draft.name.partition("@")[2] == _host() or age > _FOREIGN_SECONDS:
                    shutil.rmtree(draft)
        drafts.rmdir()


def _lack_of_room(error: Exception) -> int | None:
    """Its error number. Some libraries, such as HDF5, name it only in an error of their own."""
    return next((code for code in NO_ROOM if os.strerror(code) in str(error)), None)


@contextmanager
def _as_writer(path: Path) -> Iterator[Path]:
    drafts, is_new = beside(path, "draft"), not path.parent.exists()
    clear_drafts(path)
    try:
        with locked(drafts / _WRITERS, shared=True):
            yield drafts
    except Exception as error:
        if code := _lack_of_room(error):
            raise OSError(code, os.strerror(code), str(path.parent)) from error
        raise
    finally:
        try:
            drafts.rmdir()
        except OSError:
            clear_drafts(path)
        if is_new:
            with suppress(OSError):
                path.parent.rmdir()


@contextmanager
def sole_writer(path: Path) -> Iterator[None]:
    """Wait for any process that is replacing ``path``, and keep others from doing so."""
    with _as_writer(path) as drafts, locked(drafts / _TURN):
        yield


@contextmanager
def _draft_folder(path: Path) -> Iterator[Path]:
    with _as_writer(path) as drafts:
        own = drafts / f"{secrets.token_hex(6)}@{_host()}"
        own.mkdir()
        try:
            yield own
        finally:
            shutil.rmtree(own, ignore_errors=True)


@contextmanager
def new_file(path: Path) -> Iterator[Path]:
    """Yield a path to write to, which becomes ``path`` if the block succeeds."""
    with _draft_folder(path) as own:
        yield own / path.name
        (own / path.name).replace(path)


@contextmanager
def new_folder(path: Path, *, marker: str) -> Iterator[Path]:
    """Yield a folder to write to, whose files move into ``path`` if the block succeeds.

    The file ``marker`` says that the folder is finished: it is the first to go and the last to
    arrive. A sidecar comes first, to claim the rest. Other files in ``path`` stay.
    """
    with _draft_folder(path / marker) as draft:
        yield draft
        with sole_writer(path / marker):
            (path / marker).unlink(missing_ok=True)
            for file in sorted(
                draft.iterdir(), key=lambda f: (f.name == marker, f.suffix != ".json")
            ):
                shutil.move(file, path / file.name)

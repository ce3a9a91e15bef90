"""Write under a temporary name, then rename, so that nothing unfinished looks finished.

Beside a file NAME that is being written lies the folder ``.draft-NAME``, with the writer's lock and
its unfinished files. The lock is a file that its holder keeps fresh. It needs no ``flock``, which
many cluster file systems lack, or do not show to other hosts.
"""

import hashlib
import logging
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from filelock import SoftFileLease, Timeout

from dmri_dcnn.errors import NO_ROOM

LEASE_SECONDS = 60
"""A lock of another host is taken over once it has not been refreshed for this long."""
_LONGEST_NAME, _MOST_ATTEMPTS = 200, 1000

log = logging.getLogger(__name__)


def beside(path: Path, label: str) -> Path:
    """Return a hidden name that belongs to ``path``."""
    name = os.fsencode(path.name)
    short = path.name if len(name) <= _LONGEST_NAME else hashlib.sha256(name).hexdigest()
    return path.absolute().with_name(f".{label}-{short}")


def _acquire(lease: SoftFileLease, wait: bool, purpose: str) -> AbstractContextManager:
    # The last holder removes the lock's folder, perhaps just as the lock is being made in it.
    for attempt in range(_MOST_ATTEMPTS if wait else 0):
        with suppress(FileNotFoundError, FileExistsError, Timeout):
            return lease.acquire(blocking=attempt > 0)
        if purpose and attempt == 0:
            log.warning("Waiting for another process that is %s.", purpose)
    return lease.acquire(blocking=False)


@contextmanager
def sole_writer(path: Path, *, wait: bool = True, purpose: str = "") -> Iterator[Path]:
    """Lock ``path``, clear what killed writers of it left, and yield the folder of its drafts.

    Blocks may be nested. A wait is announced with ``purpose``, which says what the other process is
    doing. Without ``wait``, a lock that is held raises `Timeout`, which is an `OSError`.
    """
    drafts, is_new = beside(path, "draft"), not path.parent.exists()
    lease = SoftFileLease(drafts / "lock", lease_duration=LEASE_SECONDS, is_singleton=True)
    try:
        with _acquire(lease, wait, purpose):
            for draft in drafts.glob("*/") if lease.lock_counter == 1 else ():
                shutil.rmtree(draft, ignore_errors=True)
            yield drafts
    except Exception as error:
        # Some libraries, such as HDF5, name a full disk only in an error of their own.
        for code in (code for code in NO_ROOM if os.strerror(code) in str(error)):
            raise OSError(code, os.strerror(code), str(path.parent)) from error
        raise
    finally:
        for folder in (drafts, path.parent)[: 1 + is_new]:
            with suppress(OSError):
                folder.rmdir()


def clear_drafts(path: Path) -> None:
    """Remove what killed writers of ``path`` left. A living writer is not disturbed."""
    if beside(path, "draft").is_dir():
        with suppress(OSError), sole_writer(path, wait=False):
            pass


@contextmanager
def draft_folder(path: Path) -> Iterator[Path]:
    """Lock ``path``, and yield an empty folder beside it that is removed afterwards."""
    with sole_writer(path) as drafts:
        (draft := drafts / secrets.token_hex(6)).mkdir()
        try:
            yield draft
        finally:
            shutil.rmtree(draft, ignore_errors=True)


@contextmanager
def new_file(path: Path) -> Iterator[Path]:
    """Yield a path to write to, which becomes ``path`` if the block succeeds."""
    with draft_folder(path) as draft:
        yield draft / path.name
        (draft / path.name).replace(path)

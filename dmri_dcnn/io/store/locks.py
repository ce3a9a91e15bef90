"""Locks between processes, which the system frees when their holder dies."""

import errno
import fcntl
import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_UNSUPPORTED = errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP

_held: set[tuple[int, Path]] = set()

log = logging.getLogger(__name__)


def _take(file: int, mode: int) -> bool | None:
    """None on a file system without locks, as some network ones are."""
    try:
        fcntl.flock(file, mode)
    except (BlockingIOError, PermissionError):
        return False
    except OSError as error:
        if error.errno in _UNSUPPORTED:
            return None
        raise
    return True


def _is_at(file: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(file), path.stat())
    except FileNotFoundError:
        return False


def _open(path: Path, attempts: int = 100) -> int:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
    except (FileNotFoundError, FileExistsError):
        # The last holder may be removing the folder at this moment.
        if not attempts:
            raise
        return _open(path, attempts - 1)
    with suppress(OSError):
        if not os.fstat(file).st_size:
            os.fchmod(file, 0o666)  # Whoever shares the study must be able to take it over.
    return file


def _acquire(path: Path, mode: int, wait: bool, purpose: str | None) -> int | None:
    while True:
        file = _open(path)
        taken = False
        try:
            free = _take(file, mode | fcntl.LOCK_NB)
            if not free and not wait:
                return None
            if free is False:
                if purpose:
                    log.warning("Waiting for another process that is %s.", purpose)
                    purpose = None
                _take(file, mode)
            if taken := _is_at(file, path):
                return file
        finally:
            if not taken:
                os.close(file)


@contextmanager
def locked(
    path: Path, *, shared: bool = False, wait: bool = True, purpose: str | None = None
) -> Iterator[bool]:
    """Hold the lock ``path``, an empty file that its last holder removes. Blocks may be nested.

    Without ``wait``, yields False unless the lock is known to be free, even of enclosing blocks.
    A wait is announced with ``purpose``, which says what the other process is doing.
    """
    holder = threading.get_ident(), path
    if holder in _held:
        yield wait
        return
    file = _acquire(path, fcntl.LOCK_SH if shared else fcntl.LOCK_EX, wait, purpose)
    if file is None:
        yield False
        return
    _held.add(holder)
    try:
        yield True
    finally:
        _held.discard(holder)
        with suppress(OSError):
            if _take(file, fcntl.LOCK_EX | fcntl.LOCK_NB) is not False and _is_at(file, path):
                path.unlink()
        os.close(file)

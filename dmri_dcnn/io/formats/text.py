"""Text files, however they were saved."""

import zipfile
from pathlib import Path
from typing import BinaryIO

import charset_normalizer

from dmri_dcnn import limits
from dmri_dcnn.errors import InputError


class NotTextError(InputError):
    """A file was read, but is in none of the known text encodings."""


def read_bytes(path: Path) -> bytes:
    try:
        limits.TABLE_BYTES.check(path.stat().st_size, path)
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Restore the file.") from error


def unzipped_size(file: Path | BinaryIO) -> int:
    """Return the unpacked size that a zip's directory gives; ``zipfile`` unpacks no more."""
    with zipfile.ZipFile(file) as archive:
        return sum(member.file_size for member in archive.infolist())


def read_text(path: Path) -> str:
    """Read a text file in UTF-8, UTF-16 or Windows-1252, or raise `NotTextError`."""
    encodings = ["utf_8", "utf_16", "cp1252"]
    # With next to nothing to score, the first that fits wins. Scored, UTF-8 can lose to cp1252.
    text = charset_normalizer.from_bytes(
        read_bytes(path), steps=1, chunk_size=1, threshold=1, cp_isolation=encodings
    ).best()
    if text is None:
        raise NotTextError(f"{path} is not a text file. Save it as UTF-8 text.")
    return str(text)

"""JSON sidecars, which say how a result was made, and the key that says whether it is current."""

import hashlib
import json
import sys
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from functools import cache, lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypedDict

from dmri_dcnn import __version__
from dmri_dcnn.errors import InputError
from dmri_dcnn.io.store.atomic import new_file

FORMAT_VERSION = 1

Json = dict[str, Any]


class Fingerprint(TypedDict):
    """A file's content at one moment. ``stamp`` holds its size and times, which are quick to check.

    The digest is None for a file that cannot be read.
    """

    path: str
    sha256: str | None
    stamp: list[int]


class Sidecar(TypedDict, total=False):
    """What every sidecar holds. Each stage has a subclass, with its summary.

    ``outputs`` and ``digests`` give the size and the SHA-256 of each file, by its name. Most
    sidecars of release 0.1 have no ``digests``, and none has a ``revision``.
    """

    format_version: int
    command: list[str]
    versions: dict[str, str]
    options: Json
    inputs: dict[str, Fingerprint]
    revision: int
    key: str
    outputs: dict[str, int]
    digests: dict[str, str | None]


def require_known_format(stated: object, path: Path) -> None:
    if stated != FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {stated}, and this release reads version "
            f"{FORMAT_VERSION}. Upgrade dmri-dcnn."
        )


@lru_cache(2**16)
def _digest(path: Path, *_stamp: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def fingerprint(path: Path, known: Fingerprint | None = None) -> Fingerprint:
    """Fingerprint a file, or return ``known`` if the file has not been touched since."""
    try:
        status = path.stat()
        stamp = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
        if known and known["path"] == str(path) and known["stamp"] == stamp:
            return known
        return {"path": str(path), "sha256": _digest(path, status.st_ino, *stamp), "stamp": stamp}
    except OSError:
        # Whoever reads the file reports this, with the scan and the fix.
        return {"path": str(path), "sha256": None, "stamp": []}


def require_unchanged(*files: Fingerprint) -> None:
    """Raise `InputError` if a file no longer holds what it did."""
    for file in files:
        if fingerprint(Path(file["path"]), file)["sha256"] != file["sha256"]:
            raise InputError(f"{file['path']} changed while it was in use. Run the command again.")


def _as_json(value: Any) -> object:
    if is_dataclass(value):
        return [getattr(value, field.name) for field in fields(value)]
    if hasattr(value, "to_csv"):
        return value.to_csv()
    return value.tolist() if hasattr(value, "tolist") else str(value)


def key_of(*parts: object) -> str:
    """Return a short digest of plain values, arrays, tables and dataclasses."""
    text = json.dumps(parts, sort_keys=True, default=_as_json)
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def content_of(record: Sidecar) -> object:
    """Return what stands for a stage's result, in the key of the work that reads it."""
    return [record["key"], record["digests"]] if "digests" in record else record["key"]


@cache
def versions() -> dict[str, str]:
    libraries = ("numpy", "scipy", "torch", "dipy", "nibabel", "pandas")
    return {"dmri-dcnn": __version__} | {name: version(name) for name in libraries}


def write_sidecar(path: Path, record: Mapping[str, object]) -> None:
    """Write a record, with the command and the versions unless it has them."""
    command = [Path(sys.argv[0]).name, *sys.argv[1:]]
    made = {"format_version": FORMAT_VERSION, "command": command, "versions": versions()}
    text = json.dumps({**made, "outputs": {}, **record}, indent=1, default=_as_json)
    with new_file(path) as draft:
        draft.write_text(text + "\n", encoding="utf-8")


def parse_sidecar(path: Path) -> Any:
    """Return the record in a file, or None if there is no such file, or it is no sidecar."""
    try:
        record = json.loads(path.read_bytes())
        require_known_format(record["format_version"], path)
        return record if isinstance(record["outputs"], dict) else None
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
        return None


def read_sidecar(path: Path, *, verify: bool = False) -> Any:
    """Return a record if the files it lists are whole: by size, or to ``verify``, by digest."""
    record = parse_sidecar(path)
    for name, size in record["outputs"].items() if record else ():
        file, digest = path.parent / name, record.get("digests", {}).get(name)
        if not file.is_file() or file.stat().st_size != size:
            return None
        if verify and digest and fingerprint(file)["sha256"] != digest:
            return None
    return record

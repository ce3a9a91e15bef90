"""JSON sidecars: how a result was made, and whether it is still current."""

import hashlib
import json
import sys
from collections.abc import Iterable, Mapping
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from dmri_dcnn import __version__
from dmri_dcnn.errors import InputError
from dmri_dcnn.io.store.atomic import new_file

FORMAT_VERSION = 1
METHODS_REVISION = 1
"""Raise it when a stage would give other numbers or flags, so that kept work is done again."""

Record = dict[str, Any]


def require_known_format(found: object, path: Path) -> None:
    if found != FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {found}, and this release reads version "
            f"{FORMAT_VERSION}. Upgrade dmri-dcnn."
        )


def fingerprint(path: Path, known: Record | None = None) -> Record:
    """A file's SHA-256, taken from ``known`` if the file has not been touched since."""
    try:
        status = path.stat()
        stamp = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
        if known and known["path"] == str(path) and known["stamp"] == stamp:
            return known
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        # Whoever reads the file reports this, with the subject and the fix.
        stamp, digest = [], None
    return {"path": str(path), "sha256": digest, "stamp": stamp}


def fingerprints(inputs: Mapping[str, Path], earlier: Record | None = None) -> Record:
    known = earlier["inputs"] if earlier else {}
    return {role: fingerprint(path, known.get(role)) for role, path in inputs.items()}


def key_of(*parts: object) -> str:
    """A short digest of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:24]


def work_key(options: Mapping[str, object], inputs: Record) -> str:
    """Equal for two runs exactly if their options and their inputs' contents are."""
    digests = {role: entry["sha256"] for role, entry in inputs.items()}
    return key_of(options, digests, METHODS_REVISION)


@cache
def versions() -> dict[str, str]:
    libraries = ("numpy", "scipy", "torch", "dipy", "nibabel", "pandas")
    return {"dmri-dcnn": __version__} | {name: version(name) for name in libraries}


def make_record(
    options: Mapping[str, object], inputs: Record, outputs: Iterable[Path], **summary: object
) -> Record:
    return {
        "format_version": FORMAT_VERSION,
        "command": ["dmri-dcnn", *sys.argv[1:]],
        "versions": versions(),
        "options": dict(options),
        "inputs": inputs,
        "key": work_key(options, inputs),
        "outputs": {file.name: file.stat().st_size for file in outputs},
        **summary,
    }


def write_record(path: Path, record: Record) -> None:
    with new_file(path) as draft:
        draft.write_text(json.dumps(record, indent=1, default=str) + "\n", encoding="utf-8")


def read_record(path: Path) -> Record | None:
    """The record at ``path``, or None if it, or a file that it lists, is missing or damaged."""
    try:
        record = json.loads(path.read_text(encoding="utf-8"))
        require_known_format(record["format_version"], path)
        sizes = {name: (path.parent / name).stat().st_size for name in record["outputs"]}
    except (OSError, ValueError, KeyError, TypeError):
        return None
    return record if sizes == record["outputs"] else None

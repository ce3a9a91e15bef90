"""A study's folder, and its editable study.toml."""

import logging
import os
import re
import tomllib
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import quote

import tomli_w

from dmri_dcnn.conventions import BVEC_CONVENTIONS, TENSOR_FORMATS
from dmri_dcnn.errors import InputError
from dmri_dcnn.io.formats.text import read_text
from dmri_dcnn.io.store.sidecars import FORMAT_VERSION, fingerprint, key_of, require_known_format

SETTINGS = "study.toml"
SOURCES = ("tracula", "profiles", "bids", "manifest")
APPLIES_TO = {
    "suffix": ("tracula", "profiles", "bids"),
    "bundles": ("bids",),
    "bvec_convention": ("tracula", "bids", "manifest"),
    "tensor_format": ("manifest",),
}
"""The kinds of input that each optional setting has a meaning for."""

_CHOICES = {"bvec_convention": [*BVEC_CONVENTIONS], "tensor_format": [*TENSOR_FORMATS]}
_TEXT_SETTINGS = ("participants", "id_column", *APPLIES_TO, *SOURCES, "made_in")
_PATHS = ("participants", "bundles", *SOURCES)
_FILES_COMPARED = 50
_HEADING = "# Relative paths start at this folder.\n"
_EXCLUSIONS = """
# Scans or people to leave out altogether, such as ["sub-07"].
exclude = []

# Single bundles to leave out, such as "sub-09" = ["lh.cst"].
[exclude_bundles]
"""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Study:
    """The settings in study.toml. ``kind`` is one of `SOURCES`, and ``source`` is its path."""

    folder: Path
    kind: str
    source: Path
    participants: Path
    id_column: str | None = None
    suffix: str | None = None
    exclude: list[str] = field(default_factory=list)
    exclude_bundles: dict[str, list[str]] = field(default_factory=dict)
    bundles: Path | None = None
    bvec_convention: str | None = None
    tensor_format: str | None = None

    @property
    def writable(self) -> bool:
        return os.access(self.folder, os.W_OK)

    def scan_folder(self, stage: str, scan: str) -> Path:
        return self.folder / stage / file_name(scan)

    def work_folder(self, name: str, out: Path) -> Path:
        """Return where work is kept: in the study, or with the results if it is someone else's."""
        return (self.folder if self.writable else out) / name


def file_name(text: str, longest: int = 255, told_by: object = None) -> str:
    """Return text as the name of one file, which can lead nowhere else.

    A name that is too long is cut, and ends in a digest of ``told_by`` or else of the text.
    """
    name = re.sub(r"^\.", "%2E", quote(text, safe="+,="))
    return name if len(name) <= longest else f"{name[: longest - 9]}_{key_of(told_by or text)[:8]}"


def as_named(path: Path) -> Path:
    """Return the absolute path without following its links, which the user may point elsewhere."""
    named = Path()
    for part in path.absolute().parts:
        named = named.resolve().parent if part == ".." else named / part
    return named


def settings_text(study: Study, *, afresh: bool = False) -> str:
    """Return study.toml for these inputs, with the exclusions and comments of the present one.

    ``afresh``, it has the exclusions of ``study`` instead.
    """

    def shown(path: Path) -> str:
        near = path.is_relative_to(study.folder.parent) and len(study.folder.parts) > 2
        return os.path.relpath(path, study.folder) if near else str(path)

    given: dict[str, Any] = {study.kind: study.source} | vars(study)
    settings: dict[str, Any] = {key: given[key] for key in _TEXT_SETTINGS if given.get(key)}
    settings |= {key: shown(settings[key]) for key in _PATHS if key in settings}
    if any(settings.get(key, "").startswith("..") for key in _PATHS):
        settings["made_in"] = str(study.folder)
    path = study.folder / SETTINGS
    earlier = _EXCLUSIONS.replace("exclude = []\n", tomli_w.dumps({"exclude": study.exclude}))
    earlier += tomli_w.dumps(study.exclude_bundles)
    earlier = read_text(path) if path.exists() and not afresh else earlier
    ours = rf"(?m)^({re.escape(_HEADING)}|\s*(format_version|{'|'.join(_TEXT_SETTINGS)})\s*=.*\n?)"
    written = tomli_w.dumps({"format_version": FORMAT_VERSION} | settings)
    return _HEADING + written + re.sub(ours, "", earlier)


def legible_exclusions(path: Path) -> Iterator[tuple[str, str | None]]:
    """Yield each scan, with its bundle if any, that a study.toml with faulty lines excludes."""
    lines = path.read_bytes().decode("utf-8-sig", "replace").splitlines()
    ours = "format_version", *_TEXT_SETTINGS
    for start in (number for number, line in enumerate(lines) if "=" in line.partition("#")[0]):
        entry: dict[str, Any] = {}
        for end in range(start, len(lines)):
            with suppress(tomllib.TOMLDecodeError):
                entry = tomllib.loads("\n".join(lines[start : end + 1]))
                break
        by_bundle = entry.get("exclude_bundles")
        for key, value in (by_bundle if isinstance(by_bundle, dict) else entry).items():
            for name in map(str, value if isinstance(value, list) else [value]):
                if key == "exclude" or (isinstance(value, str | list) and key not in ours):
                    yield (name, None) if key == "exclude" else (key, name)


def _files_below(root: Path, others: Collection[Path]) -> Iterator[tuple[Path, int]]:
    """Yield the name and size of each file, apart from other inputs and from studies."""
    for folder, below, names in os.walk(root):
        below[:] = sorted(
            name for name in below if not os.path.lexists(Path(folder, name, SETTINGS))
        )
        for file in (Path(folder, name) for name in sorted(names)):
            if file not in others and os.access(file, os.R_OK):
                yield file.relative_to(root), file.stat().st_size


def _likeness(path: Path, inputs: Collection[Path]) -> object:
    """Return what a copy of an input shares with it. Of a folder, only a sample is looked at."""
    if path.is_dir():
        return [*islice(_files_below(path, inputs), _FILES_COMPARED)] or path.resolve()
    return fingerprint(path)["sha256"]


def _locate(texts: dict[str, str], folder: Path, made_in: str | None) -> dict[str, Path]:
    """Find the inputs. Those beside a study stay behind if the study alone is moved or copied.

    Where both places have one and they differ, the other inputs must show that all were copied.
    """
    here, before = (
        {key: as_named(Path(base, Path(text).expanduser())) for key, text in texts.items()}
        for base in (folder, made_in or folder)
    )
    moved = [key for key in texts if texts[key].startswith("..") and here[key] != before[key]]
    moved = [key for key in moved if os.access(before[key], os.F_OK)]
    behind = [key for key in moved if not os.path.lexists(here[key])]
    twice, inputs = [key for key in moved if key not in behind], {*here.values(), *before.values()}
    unlike = [k for k in twice if _likeness(here[k], inputs) != _likeness(before[k], inputs)]
    for key in unlike:
        doubt = f"{here[key]} differs from {before[key]}, which this study read before it moved."
        advice = f"In {folder / SETTINGS}, delete the line made_in to read the first"
        if behind or unlike == twice:
            raise InputError(f"{doubt} {advice}, or write the full path of each input.")
        log.warning("%s It is read, as the whole project seems copied. %s quietly.", doubt, advice)
    for key in behind:
        text = "There is no %s, so %s is read, as before the study moved."
        log.info(text, here[key], before[key])
    return here | {key: before[key] for key in behind}


def _is_names(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(name, str) for name in value)


def read_study(folder: Path, text: str | None = None) -> Study:
    """Read and check a folder's study.toml, or the ``text`` that it is about to get."""
    folder = folder.resolve()
    path = folder / SETTINGS
    if not (text or path.is_file()):
        raise InputError(f"{folder} has no {SETTINGS}. Run dmri-dcnn init, or pass --study DIR.")
    try:
        settings = tomllib.loads(text or read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}. Correct that line.") from error
    version = str(settings.pop("format_version", FORMAT_VERSION))
    require_known_format(int(version) if version.isdecimal() else version, path)
    exclude, by_bundle = settings.pop("exclude", []), settings.pop("exclude_bundles", {})
    if not (
        _is_names(exclude)
        and isinstance(by_bundle, dict)
        and all(map(_is_names, by_bundle.values()))
    ):
        raise InputError(
            f'{path}: write exclusions as lists of quoted names, such as exclude = ["sub-07"], '
            f'and under [exclude_bundles], "sub-09" = ["lh.cst"].'
        )
    for key, value in settings.items():
        if key not in _TEXT_SETTINGS or not isinstance(value, str):
            raise InputError(
                f"{path}: '{key}' is not one of the quoted settings {', '.join(_TEXT_SETTINGS)}."
            )
    kinds = [kind for kind in SOURCES if kind in settings]
    if len(kinds) != 1 or "participants" not in settings:
        raise InputError(f"{path} must name participants, and one of {', '.join(SOURCES)}.")
    settings |= {key: settings[key].casefold() for key in settings.keys() & _CHOICES}
    for key, value in settings.items():
        if kinds[0] not in APPLIES_TO.get(key, SOURCES):
            raise InputError(f"{path}: '{key}' has no meaning for {kinds[0]}. Delete that line.")
        if value not in _CHOICES.get(key, [value]):
            raise InputError(f"{path}: write {key} as one of {', '.join(_CHOICES[key])}.")
    made_in = settings.pop("made_in", None)
    settings |= _locate({key: settings[key] for key in _PATHS if key in settings}, folder, made_in)
    settings |= {"exclude": exclude, "exclude_bundles": by_bundle}
    return Study(folder, kinds[0], settings.pop(kinds[0]), **settings)

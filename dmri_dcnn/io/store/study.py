"""A study's folder, and its editable study.toml."""

import logging
import os
import re
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote

import tomli_w

from dmri_dcnn.conventions import BVEC_CONVENTIONS, TENSOR_FORMATS
from dmri_dcnn.errors import InputError
from dmri_dcnn.io.formats.text import read_text
from dmri_dcnn.io.store.sidecars import FORMAT_VERSION, key_of, require_known_format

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


def settings_text(study: Study) -> str:
    """Return study.toml for these inputs, with the exclusions and comments of the present one."""

    def shown(path: Path) -> str:
        near = path.is_relative_to(study.folder.parent) and len(study.folder.parts) > 2
        return os.path.relpath(path, study.folder) if near else str(path)

    given: dict[str, Any] = {study.kind: study.source} | vars(study)
    settings: dict[str, Any] = {key: given[key] for key in _TEXT_SETTINGS if given.get(key)}
    settings |= {key: shown(settings[key]) for key in _PATHS if key in settings}
    if any(settings.get(key, "").startswith("..") for key in _PATHS):
        settings["made_in"] = str(study.folder)
    path = study.folder / SETTINGS
    earlier = read_text(path) if path.exists() else _EXCLUSIONS
    ours = rf"(?m)^({re.escape(_HEADING)}|\s*(format_version|{'|'.join(_TEXT_SETTINGS)})\s*=.*\n?)"
    written = tomli_w.dumps({"format_version": FORMAT_VERSION} | settings)
    return _HEADING + written + re.sub(ours, "", earlier)


def _locate(text: str, folder: Path, made_in: str | None) -> Path:
    """Find an input. One beside the study stays behind if the study alone is moved."""
    here, before = (
        as_named(Path(base, Path(text).expanduser())) for base in (folder, made_in or folder)
    )
    if text.startswith("..") and not os.path.lexists(here) and before.exists():
        log.info("There is no %s, so %s is read, as before the study moved.", here, before)
        return before
    return here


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
    settings |= {key: _locate(settings[key], folder, made_in) for key in _PATHS if key in settings}
    settings |= {"exclude": exclude, "exclude_bundles": by_bundle}
    return Study(folder, kinds[0], settings.pop(kinds[0]), **settings)

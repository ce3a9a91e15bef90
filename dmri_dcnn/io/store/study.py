"""A study's folder, and its editable study.toml."""

import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

import tomli_w

from dmri_dcnn.conventions import BVEC_CONVENTIONS, TENSOR_FORMATS
from dmri_dcnn.errors import InputError
from dmri_dcnn.io.formats.text import read_text
from dmri_dcnn.io.store.atomic import new_file
from dmri_dcnn.io.store.provenance import FORMAT_VERSION, require_known_format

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
_TEXT_SETTINGS = ("participants", "id_column", *APPLIES_TO, *SOURCES)

_EXCLUSIONS = """
# Scans or people to leave out altogether, such as ["sub-07"].
exclude = []

# Single bundles to leave out, such as "sub-09" = ["lh.cst"].
[exclude_bundles]
"""


@dataclass(frozen=True)
class Study:
    """``kind`` is one of `SOURCES`, and ``source`` that input's path."""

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

    def scan_folder(self, stage: str, scan: str) -> Path:
        return self.folder / stage / file_name(scan)

    def sequences_folder(self, data: str) -> Path:
        return self.folder / "sequences" / data


def file_name(text: str) -> str:
    """Text as the name of one file, which can lead nowhere else."""
    name = quote(text, safe="+,=")
    return "%2E" + name[1:] if name.startswith(".") else name


def write_study(study: Study) -> None:
    def shown(path: Path) -> str:
        inside = path.is_relative_to(study.folder)
        return str(path.relative_to(study.folder) if inside else path)

    settings = {
        "format_version": FORMAT_VERSION,
        study.kind: shown(study.source),
        "participants": shown(study.participants),
        "id_column": study.id_column,
        "suffix": study.suffix,
        "bundles": study.bundles and shown(study.bundles),
        "bvec_convention": study.bvec_convention,
        "tensor_format": study.tensor_format,
    }
    text = tomli_w.dumps({key: value for key, value in settings.items() if value is not None})
    with new_file(study.folder / SETTINGS) as draft:
        heading = "# Relative paths start at this folder.\n"
        draft.write_text(heading + text + _EXCLUSIONS, encoding="utf-8")


def _is_names(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(name, str) for name in value)


def read_study(folder: Path) -> Study:
    folder = folder.resolve()
    path = folder / SETTINGS
    if not path.is_file():
        raise InputError(f"{folder} has no {SETTINGS}. Run dmri-dcnn init, or pass --study DIR.")
    try:
        settings = tomllib.loads(read_text(path))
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
    for key in settings.keys() & {*kinds, "participants", "bundles"}:
        settings[key] = folder / Path(settings[key]).expanduser()
    return Study(
        folder,
        kinds[0],
        settings.pop(kinds[0]),
        **settings,
        exclude=exclude,
        exclude_bundles=by_bundle,
    )

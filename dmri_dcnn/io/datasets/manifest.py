"""A table with one row per scan, which names its files."""

import logging
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from dmri_dcnn.conventions import BVEC_CONVENTIONS, TENSOR_FORMATS
from dmri_dcnn.errors import InputError, concerning
from dmri_dcnn.io.datasets.bundle_files import is_tractogram, with_bundles
from dmri_dcnn.io.datasets.participants import PERSON_NAMES, SESSION_NAMES
from dmri_dcnn.io.datasets.scans import Scan, scan_named
from dmri_dcnn.io.formats.dwi import DwiFiles
from dmri_dcnn.io.formats.fitted_tensors import TensorFile
from dmri_dcnn.io.formats.folders import files_below
from dmri_dcnn.io.formats.tables import columns_by_role, read_table, without_missing
from dmri_dcnn.listing import listing
from dmri_dcnn.measures import OF_TENSOR, TENSOR, measure_name

_MAP = "map_"
_PATHS = {
    "dwi": ("dwi",),
    "bval": ("bval", "bvals"),
    "bvec": ("bvec", "bvecs"),
    "grad": ("grad",),
    "mask": ("mask", "brainmask", "masks"),
    "bundles": ("bundles", "bundle"),
    "tensor": ("tensor", "tensors"),
}
_COLUMNS = _PATHS | {
    "id": (*PERSON_NAMES, "id"),
    "person": ("personid", "person"),
    "session": SESSION_NAMES,
    "bvec_convention": ("bvecconvention",),
    "tensor_format": ("tensorformat",),
}

log = logging.getLogger(__name__)


def _choice(row: dict[str, str], column: str, choices: Collection[str]) -> str | None:
    value = row.get(column, "").casefold()
    if value and value not in choices:
        raise InputError(f"'{row[column]}' is no {column}. Write one of {', '.join(choices)}.")
    return value or None


def _series(paths: dict[str, Path], convention: str | None) -> DwiFiles | None:
    if "dwi" not in paths:
        return None
    table = paths.get("grad")
    if "bvec" in paths and paths["bvec"].suffix == ".b":
        table = table or paths["bvec"]
    bval, bvec = (table or paths.get(role) for role in ("bval", "bvec"))
    if not (bval and bvec):
        raise InputError("its dwi has no gradients. Fill in bval and bvec, or grad.")
    return DwiFiles(paths["dwi"], bval, bvec, paths.get("mask"), convention)


def _with_files(scan: Scan, row: dict[str, str], folder: Path, only_maps: bool) -> Scan:
    # A table typed on Windows parts its folders with backslashes.
    paths = {
        role: folder / Path(row[role].replace("\\", "/")).expanduser()
        for role in row
        if role in _PATHS or role.startswith(_MAP)
    }
    convention = _choice(row, "bvec_convention", BVEC_CONVENTIONS)
    # These names stand for the tensor's own measures, and for columns of an export.
    taken = (TENSOR, "measured", *"xyz", *(() if only_maps else OF_TENSOR))
    maps: dict[str, tuple[Path, ...]] = {
        role if (name := role.removeprefix(_MAP)) in taken else name: (path,)
        for role, path in paths.items()
        if role.startswith(_MAP)
    }
    scan = replace(scan, files=_series(paths, convention), maps=maps, mask=paths.get("mask"))
    if "tensor" in paths:
        if not (writer := _choice(row, "tensor_format", TENSOR_FORMATS)):
            raise InputError(
                f"{paths['tensor']} does not say which order and axes its components have. Name "
                f"the program that wrote it ({', '.join(TENSOR_FORMATS)}) with init's "
                f"--tensor-format, or in a column tensor_format."
            )
        tensors = TensorFile(paths["tensor"], writer, paths.get("mask"), convention)
        scan = replace(scan, tensors=tensors)
    elif only_maps and not maps:
        raise InputError("it has no map. Fill one in, or delete the row.")
    elif scan.files is None and not only_maps:
        raise InputError("it has neither a dwi nor a tensor. Fill in one, or delete the row.")
    if (bundles := paths.get("bundles")) is None:
        return scan
    if bundles.is_dir():
        top = with_bundles(scan, files_below(bundles, 1))
        has_bundles = top.bundles or top.failed_bundles
        return top if has_bundles else with_bundles(scan, files_below(bundles))
    if not (bundles.is_file() and is_tractogram(bundles)):
        log.warning("%s: %s is no folder of bundles. Correct the manifest.", scan.id, bundles)
        return scan
    return with_bundles(scan, [bundles], alone=True)


def _require_distinct(scans: list[Scan], path: Path) -> None:
    """Refuse repeated IDs and images: a half-edited copy of a row would count one head twice."""
    seen: dict[str | Path, Scan] = {}
    for scan in scans:
        if seen.setdefault(scan.id, scan) is not scan:
            raise InputError(
                f"{path} has several rows for {scan.id}. Keep one, or tell a person's scans apart "
                f"in a column session_id."
            )
        images = (
            scan.files.dwi if scan.files else None,
            scan.tensors.tensor if scan.tensors else None,
            *(paths[0] for paths in scan.maps.values()),
        )
        for image in filter(None, images):
            if (first := seen.setdefault(image.resolve(), scan)) is not scan:
                raise InputError(
                    f"{path} gives {image} for both {first.id} and {scan.id}. Correct one row."
                )


def _warn_of_shared_bundles(scans: list[Scan]) -> None:
    """Warn if only some people share bundle files, which is probably a mistake.

    One atlas may serve all scans, if they share a space.
    """
    people: dict[frozenset[Path], set[str]] = {}
    for scan in filter(lambda scan: scan.bundles, scans):
        people.setdefault(frozenset(scan.bundles.values()), set()).add(scan.person or scan.id)
    for ids in people.values():
        if len(ids) > 1 and len(people) > 1:
            log.warning("%s have the same bundle files. Check the manifest.", listing(sorted(ids)))


def find_scans(
    path: Path, convention: str | None = None, tensor_format: str | None = None
) -> list[Scan]:
    """Read the scans that a manifest lists.

    ``convention`` and ``tensor_format`` apply to the rows that name none.
    """
    table = read_table(
        path,
        lambda row: (
            not {*row}.isdisjoint(_COLUMNS["id"])
            and any(name in ("dwi", *_COLUMNS["tensor"]) or name.startswith("map") for name in row)
        ),
        "the columns participant_id, and dwi, tensor or map_<measure>",
    )
    columns = columns_by_role(table, _COLUMNS)
    for name in table:
        if (role := measure_name(name)).startswith(_MAP) and columns.setdefault(role, name) != name:
            raise InputError(f"{path} has the columns '{columns[role]}' and '{name}'. Rename one.")
    cells = table[list(columns.values())].set_axis(list(columns), axis=1).drop_duplicates()
    cells = cells.apply(lambda col: col if col.name == "id" else without_missing(col).fillna(""))
    filled = [role for role in cells if (cells[role] != "").any()]
    only_maps = any(r.startswith(_MAP) for r in filled) and not {"dwi", "tensor"} & {*filled}
    defaults = {"bvec_convention": convention, "tensor_format": tensor_format}
    scans = []
    for number, given in cells.iterrows():
        row = {role: text for layer in (defaults, given) for role, text in layer.items() if text}
        if "id" not in row:
            raise InputError(f"{path}: data row {number + 1} has no participant_id. Fill it in.")
        scan = scan_named(row["id"], row.get("session", ""))
        if row.get("person") and columns["person"] != columns["id"]:
            scan = replace(scan, person=row["person"])
        with concerning(f"{path}, {scan.id}"):
            scans.append(_with_files(scan, row, path.resolve().parent, only_maps))
    _require_distinct(scans, path)
    _warn_of_shared_bundles(scans)
    return scans

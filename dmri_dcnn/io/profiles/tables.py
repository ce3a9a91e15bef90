"""Profile tables from AFQ, pyAFQ and TractSeg, as rows of one scan, bundle and node."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from dmri_dcnn.diffusion.scalars import Array
from dmri_dcnn.errors import InputError
from dmri_dcnn.io.datasets.participants import SESSION_NAMES
from dmri_dcnn.io.datasets.scans import Scan, scan_named
from dmri_dcnn.io.formats.folders import entities
from dmri_dcnn.io.formats.numerals import comma_as_point
from dmri_dcnn.io.formats.tables import (
    Frame,
    as_text,
    as_values,
    columns_by_role,
    plain,
    read_table,
    without_missing,
)
from dmri_dcnn.io.formats.text import NotTextError, read_text
from dmri_dcnn.listing import listing
from dmri_dcnn.measures import LABELS, OF_TENSOR, label_of, measure_name

COMPONENTS = ("dxx", "dxy", "dyy", "dxz", "dyz", "dzz")

Rows = tuple[list[Scan], pd.DataFrame]
"""The scans, and a table of ``scan``, ``bundle``, ``node`` and any other columns."""

_KEYS = {
    "subject": ("subjectid", "participantid", "subject", "participant"),
    "bundle": ("tractid", "bundle", "tract"),
    "node": ("nodeid", "node"),
    "session": SESSION_NAMES,
}
CORE = {
    **{name: (name, f"dti_{name}", f"dki_{name}") for name in OF_TENSOR},
    **{name: (name,) for name in (*COMPONENTS, "x", "y", "z", "measured")},
}
"""The columns with a meaning of their own, and their names in order of preference."""
_SPELLINGS = {plain(name): name for names in CORE.values() for name in names}
_NO_MEASURE = re.compile(r"|unnamed.*|index|level_0|scan|tensor")
_PARTED = r"[-+]?[1-9]\d{0,2}\D\d{3}(?:\D|$)"
_TRACTSEG_BUNDLE = (
    r"(af|atr|cg|cst|fpt|fx|icp|ifo|ilf|mlf|or|popt|scp|str|uf|slf_?i+|s?t_?[a-z]{3,5})"
    r"_?(left|right)|cc_?[1-7]"
)

log = logging.getLogger(__name__)


def numbers_in(cells: pd.Series, path: object, *, thousands: bool = False) -> Array:
    """Parse a column of text as numbers, with NaN for missing values.

    Unless the column can hold ``thousands``, as T1 in ms does, every comma is a decimal mark.
    """
    if cells.dtype.kind in "fiub":
        return cells.to_numpy(float, na_value=np.nan)
    cells = cells if cells.dtype == "str" and not cells.hasnans else as_text(cells)
    try:
        return np.array([float(cell or "nan") for cell in np.asarray(cells, dtype=object)])
    except ValueError:
        values = without_missing(cells).str.replace("\u2212", "-")
        if thousands and values.str.match(_PARTED).any():
            read, doubts = as_values(values.to_frame(), cells.attrs.get("delimiter", ""))
            for cell in doubts.values():
                raise InputError(
                    f"{path}: column '{cells.name}' holds '{cell}', which could be thousands or "
                    f"decimals. Write numbers with a decimal point, and without separators."
                ) from None
            values = read[cells.name]
        values = values.map(comma_as_point, na_action="ignore")
    numbers = pd.to_numeric(values, errors="coerce")
    if (wrong := numbers.isna() & values.notna()).any():
        raise InputError(
            f"{path}: column '{cells.name}' holds '{cells[wrong].iloc[0]}' in data row "
            f"{wrong.idxmax() + 1}. Write a number, or leave the cell empty."
        )
    return numbers.to_numpy(float)


def stack_columns(cells: pd.DataFrame, path: Path, key: str, measure: str) -> pd.DataFrame:
    """Return rows of ``key``, ``node`` and ``measure``, from a table with one row per node."""
    wide = pd.DataFrame({name: numbers_in(cells[name], path) for name in cells})
    return wide.rename_axis("node").reset_index().melt("node", var_name=key, value_name=measure)


def _owner(path: Path, root: Path, name: str) -> Scan:
    """Return the scan of a file: by its BIDS labels, else its top folder, else ``name``."""
    relative = path.relative_to(root)
    labels = entities(relative)
    unlabelled = relative.parts[0] if len(relative.parts) > 1 else name
    subject = f"sub-{labels['sub']}" if "sub" in labels else unlabelled
    if not subject:
        raise InputError(f"{path} does not say whose it is. Put it in a folder named by its ID.")
    return scan_named(subject, labels.get("ses", ""))


def _read_long(path: Path | Frame, keys: Sequence[str]) -> pd.DataFrame:
    """Read a long table: the keys under our names, and other columns as measures."""
    cells = read_table(
        path,
        lambda row: all(not {*_KEYS[key]}.isdisjoint(row) for key in keys),
        f"the columns {', '.join(_KEYS[key][0].replace('id', 'ID') for key in keys)}",
    )
    roles = columns_by_role(cells, _KEYS)
    table = pd.DataFrame(
        {key: as_text(cells[name]) for key, name in roles.items() if key != "node"}
    )
    table["node"] = numbers_in(cells[roles["node"]], path)
    if (blank := (table[list(keys)] == "").any(axis=1) | ~np.isfinite(table["node"])).any():
        raise InputError(
            f"{path}: data row {blank.idxmax() + 1} lacks its subject, tract or node. Fill it in."
        )
    for column in cells.columns.difference([*roles.values()], sort=False):
        name = _SPELLINGS.get(plain(column), measure_name(column))
        if name in table and name in _SPELLINGS.values():
            raise InputError(f"{path} has two columns for '{column}'. Rename one.")
        if name in table and name not in _KEYS:
            log.warning(
                "%s: '%s' is not read, as an earlier column is also %s.", path, column, name
            )
        elif name not in _KEYS and not _NO_MEASURE.fullmatch(name):
            # Other columns may hold text. That is an error only if one of them is to be tested.
            table[name] = cells[column]
            is_other = name not in _SPELLINGS.values()
            with suppress(*[InputError] * is_other):
                table[name] = numbers_in(cells[column], path, thousands=is_other)
    return table


def read_group_table(path: Path | Frame) -> Rows:
    """Read one long table of every scan, such as nodes.csv or tract_profiles.csv."""
    table = _read_long(path, ("subject", "bundle", "node"))
    if "session" not in table or table["session"].nunique() == 1:
        table["session"] = ""
    table["session"] = without_missing(table["session"]).fillna("")
    visits = table[["subject", "session"]].drop_duplicates()
    scans = [scan_named(*visit) for visit in visits.itertuples(index=False)]
    table = table.merge(visits.assign(scan=[scan.id for scan in scans]), how="left")
    return scans, table.drop(columns=["subject", "session"])


def _require_alike(tables: dict[Path, pd.DataFrame], owners: dict[Path, str]) -> None:
    """Refuse files with different numbers of nodes, and two files of one scan."""
    counts = {path: table["node"].nunique() for path, table in tables.items()}
    first = next(iter(counts))
    seen: dict[str, Path] = {}
    for path, count in counts.items():
        if count != counts[first]:
            raise InputError(
                f"{path} has {count} nodes, but {first} has {counts[first]}. Make every profile "
                f"with the same number."
            )
        if (other := seen.setdefault(owners[path], path)) != path:
            raise InputError(
                f"Both {other} and {path} hold the profiles of {owners[path]}. Keep one, or if "
                f"they are two visits, put them in folders such as sub-01/ses-1 and sub-01/ses-2."
            )


def is_pyafq_table(path: Path) -> bool:
    return bool(re.fullmatch(r"sub-.*profiles(_\w+)?\.csv", path.name))


def read_pyafq_tables(root: Path, files: Sequence[Path]) -> Rows:
    """Read pyAFQ's tables of one scan each."""
    scans = {path: _owner(path, root, "") for path in files}
    tables = {
        path: _read_long(path, ("bundle", "node")).assign(scan=scan.id)
        for path, scan in scans.items()
    }
    _require_alike(tables, {path: scan.id for path, scan in scans.items()})
    rows = pd.concat(tables.values(), ignore_index=True)
    return list(scans.values()), rows.drop(columns=["subject", "session"], errors="ignore")


def is_tractseg_table(path: Path) -> bool:
    """Return whether a CSV file is TractSeg's, by its name or its first column's."""
    try:
        return path.suffix.lower() == ".csv" and bool(
            "tractometry" in path.name.casefold()
            or re.match(rf"(?ai)\W*({_TRACTSEG_BUNDLE})\b", read_text(path))
        )
    except NotTextError:
        log.warning("%s is not read, since it is not a text file.", path)
        return False


def _tractseg_name(path: Path, root: Path, neighbours: int) -> tuple[str, str | None]:
    """Return what is left of the file's name for an ID, and the measure that it ends in.

    Any word can be the measure if the folder says whose the file is, and holds several.
    """
    name = re.sub(r"(?i)[_.-]?tractometry", "", path.stem).strip("_.-")
    is_one_scans = path.parent != root and neighbours > 1
    # T1, T2 and R1 could as well be a visit or a run.
    known = (word for word in LABELS if not re.fullmatch(r"[tr]\d", word))
    words = "|".join([*known, *[r"[a-z][a-z0-9]*"] * is_one_scans])
    match = re.fullmatch(rf"(?i)(?:(.*)[_.-])?(?<!sub-|ses-|run-|acq-)({words})", name)
    if match:
        return match[1] or "", match[2].lower()
    return name, None


def read_tractseg_tables(root: Path, files: Sequence[Path]) -> Rows:
    """Read TractSeg's tables of one scan and one measure each, with a column per bundle."""
    folders = Counter(path.parent for path in files)
    names = {path: _tractseg_name(path, root, folders[path.parent]) for path in files}
    measures = {path: measure for path, (_, measure) in names.items() if measure}
    if unnamed := [path for path in files if path not in measures]:
        if "fa" in measures.values():
            log.warning("Not read, for naming no measure: %s.", listing([*map(str, unnamed)], 3))
        else:
            log.warning("Tables such as %s name no measure, and are taken to hold FA.", unnamed[0])
            measures |= dict.fromkeys(unnamed, "fa")
    scans = {path: _owner(path, root, names[path][0]) for path in measures}
    tables = {}
    for path, measure in measures.items():
        cells = read_table(
            path,
            lambda row: any(re.fullmatch(_TRACTSEG_BUNDLE, name) for name in row),
            "TractSeg's bundle names, such as CST_left",
        )
        tables[path] = stack_columns(cells, path, "bundle", measure).assign(scan=scans[path].id)
    _require_alike(
        tables, {path: f"{scans[path].id} ({label_of(measures[path])})" for path in tables}
    )
    return list(scans.values()), side_by_side(list(tables.values()))


def side_by_side(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Return one row per scan, bundle and node, from tables that hold one measure each."""
    return pd.concat(tables).groupby(["scan", "bundle", "node"], as_index=False).first()

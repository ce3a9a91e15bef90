"""The group tables that ``trac-all -stat`` writes: a row per position, a column per scan."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from dmri_dcnn.errors import InputError
from dmri_dcnn.io.datasets.scans import scan_named
from dmri_dcnn.io.formats.text import read_text
from dmri_dcnn.io.profiles.tables import Rows, numbers_in, side_by_side, stack_columns
from dmri_dcnn.measures import measure_name

_NAME = re.compile(
    r"(?P<tract>[^_]+)(_(AS|PP))?[._](?P<suffix>avg\d+_[a-z]+_[a-z]+)"
    r"\.(?P<content>FA|MD|AD|RD|[A-Za-z]\w*_Avg|path\.mean)\.txt"
)
_MEAN_PATH = "path.mean"


def is_stats_file(path: Path) -> bool:
    return bool(_NAME.fullmatch(path.name))


def cells_under(header: list[str], rows: Sequence[str], path: Path) -> pd.DataFrame:
    """Return the cells of a table parted by blanks, in which every row must be full."""
    cells = [row.split() for row in rows if row.strip()]
    if twice := {name for name in header if header.count(name) > 1}:
        raise InputError(f"{path} has two columns named '{min(twice)}'. Run trac-all again.")
    if not cells or any(len(row) != len(header) for row in cells):
        raise InputError(
            f"{path} lacks values: each row needs {len(header)}. Copy or make it again."
        )
    return pd.DataFrame(cells, columns=header)


def _table(path: Path, measure: str) -> pd.DataFrame:
    header, *rows = read_text(path).strip().splitlines() or [""]
    return stack_columns(cells_under(header.split(), rows, path), path, "scan", measure)


def _mean_path(path: Path) -> pd.DataFrame:
    cells = cells_under(["n", *"xyz", "value"], read_text(path).splitlines()[2:], path)
    return pd.DataFrame({axis: numbers_in(cells[axis], path) for axis in "xyz"})


def _tract(name: str, files: dict[str, Path]) -> pd.DataFrame:
    # The averages over all sampled paths are less noisy than the one best path.
    measures = [content for content in files if content.endswith("_Avg")] or [
        content for content in files if content != _MEAN_PATH
    ]
    tables = [
        _table(files[stat], measure_name(stat.removesuffix("_Avg"))).assign(bundle=name)
        for stat in measures
    ]
    for content, table in zip(measures, tables, strict=True):
        if not table[["scan", "node"]].equals(tables[0][["scan", "node"]]):
            raise InputError(
                f"{files[content]} and {files[measures[0]].name} differ in their subjects or "
                f"positions. Run trac-all -stat again."
            )
    rows = side_by_side(tables)
    if _MEAN_PATH in files and len(line := _mean_path(files[_MEAN_PATH])) == rows["node"].nunique():
        rows = rows.join(line, on="node")
    return rows


def read_stats_tables(files: Sequence[Path], suffix: str | None) -> Rows:
    """Read the group tables, keeping the positions as TRACULA has aligned them."""
    folder = files[0].parent
    if others := {path.parent for path in files} - {folder}:
        raise InputError(f"Both {folder} and {min(others)} hold group tables. Give one of them.")
    matches = {path: match for path in files if (match := _NAME.fullmatch(path.name))}
    suffixes = sorted({match["suffix"] for match in matches.values()})
    if suffix not in suffixes and (suffix or len(suffixes) > 1):
        raise InputError(
            f"{folder} holds the runs {', '.join(suffixes)}. Choose one with init's --suffix, or "
            f"in study.toml."
        )
    tracts: dict[str, dict[str, Path]] = {}
    for path, match in matches.items():
        if suffix in (None, match["suffix"]):
            tracts.setdefault(match["tract"], {})[match["content"]] = path
    tables = [_tract(name, paths) for name, paths in tracts.items() if paths.keys() != {_MEAN_PATH}]
    if not tables:
        raise InputError(f"{folder} holds mean paths, but no measures. Copy the whole folder.")
    rows = pd.concat(tables, ignore_index=True)
    longitudinal = folder.name == "stats.long"
    scans = [replace(scan_named(name), longitudinal=longitudinal) for name in rows["scan"].unique()]
    return scans, rows

"""Long tables of along-tract profiles, with one row per scan, bundle and node."""

from pathlib import Path

import numpy as np
import pandas as pd

from dmri_dcnn.diffusion.scalars import Array, anisotropy, to_matrices
from dmri_dcnn.diffusion.sequences import BundleSequences
from dmri_dcnn.errors import InputError
from dmri_dcnn.io.participants import SESSION_NAMES
from dmri_dcnn.io.scans import Scan
from dmri_dcnn.io.tables import as_values, plain, read_table

_COMPONENTS = ("dxx", "dxy", "dyy", "dxz", "dyz", "dzz")
_ALIASES = {
    "subject": ("subjectid", "participantid", "subject"),
    "bundle": ("tractid", "bundle", "tract"),
    "node": ("nodeid", "node"),
    "session": SESSION_NAMES,
    **{name: (name, f"dti{name}", f"dki{name}") for name in ("fa", "md", "ad", "rd")},
    **{name: (name,) for name in (*_COMPONENTS, "x", "y", "z", "measured")},
}
_KEYS = ("subject", "bundle", "node")
_TYPICAL_DIFFUSIVITY = 7e-4


def _numbers(cells: pd.Series, path: Path) -> Array:
    try:
        return cells.replace("", "nan").to_numpy(float)
    except ValueError:
        # No profile holds thousands, so here every comma is a decimal mark.
        values = as_values(cells, ";")
    numbers = pd.to_numeric(values, errors="coerce")
    if (wrong := numbers.isna() & values.notna()).any():
        raise InputError(
            f"{path}: column '{cells.name}' holds '{cells[wrong].iloc[0]}' in data row "
            f"{wrong.idxmax() + 1}. Write a number, or leave the cell empty."
        )
    return numbers.to_numpy(float)


def _read_long(path: Path) -> pd.DataFrame:
    """The columns that we know, under our names, with a ``scan`` column."""
    cells = read_table(
        path,
        lambda row: all(not {*_ALIASES[key]}.isdisjoint(row) for key in _KEYS),
        "the columns subjectID, tractID and nodeID",
    )
    columns = {plain(name): name for name in cells}
    table = pd.DataFrame(index=cells.index)
    for name, aliases in _ALIASES.items():
        if found := next((columns[alias] for alias in aliases if alias in columns), None):
            text = name in ("subject", "bundle", "session")
            table[name] = cells[found] if text else _numbers(cells[found], path)
    if (blank := (table[["subject", "bundle"]] == "").any(axis=1) | table["node"].isna()).any():
        raise InputError(f"{path}: data row {blank.idxmax() + 1} lacks its subject, tract or node.")
    table["scan"] = table["subject"]
    if "session" in table and table["session"].nunique() > 1:
        table["scan"] += "_ses-" + table["session"].str.removeprefix("ses-")
    else:
        table["session"] = ""
    table = table.drop_duplicates()
    if (twice := table.duplicated(["scan", "bundle", "node"])).any():
        row = table[twice].iloc[0]
        raise InputError(
            f"{path}: {row['scan']} has two different rows for node {row['node']:g} of "
            f"{row['bundle']}. Keep one, or tell visits apart in a column sessionID."
        )
    return table


def _unit_factor(values: pd.Series, table: pd.DataFrame) -> pd.Series:
    """The power of 1000 that brings each profile to mm²/s; tissue leaves no doubt about it."""
    typical = values.where(values > 0).groupby([table["scan"], table["bundle"]]).transform("median")
    return 1000 ** np.round(np.log10(_TYPICAL_DIFFUSIVITY / typical) / 3)


def _points(table: pd.DataFrame, path: Path) -> tuple[str, Array, Array | None]:
    """The kind of data, each row's point (NaN if it is unusable), and each row's FA."""
    fa = table["fa"].where(table["fa"] > 0).to_numpy() if "fa" in table else None
    given = [name for name in _COMPONENTS if name in table]
    diffusivities = [
        name for name in ("ad", "rd", "md") if name in table and table[name].notna().any()
    ]
    if len(given) == len(_COMPONENTS):
        factor = _unit_factor(table[["dxx", "dyy", "dzz"]].mean(axis=1), table)
        tensors = to_matrices(table[given].mul(factor, axis=0).to_numpy())
    elif given:
        lacking = ", ".join(name for name in _COMPONENTS if name not in given)
        raise InputError(f"{path} has tensor components, but lacks {lacking}. Give all six.")
    elif len(diffusivities) >= 2:
        known = {name: table[name] * _unit_factor(table[name], table) for name in diffusivities}
        ad = known["ad"] if "ad" in known else 3 * known["md"] - 2 * known["rd"]
        rd = known["rd"] if "rd" in known else (3 * known["md"] - ad) / 2
        tensors = np.column_stack([ad, rd, rd])[:, None] * np.eye(3)
    elif fa is not None:
        return "scalar", fa[:, None], fa
    else:
        raise InputError(f"{path} has no measures. Give dxx to dzz, or ad and rd, or fa.")
    smallest = np.linalg.eigvalsh(np.nan_to_num(tensors, posinf=0, neginf=0))[:, 0]
    tensors[~(smallest > 1e-8) | ~np.isfinite(tensors).all((1, 2))] = np.nan
    return "tensor", tensors, anisotropy(tensors) if fa is None or np.isnan(fa).all() else fa


def read_profiles(path: Path) -> tuple[list[Scan], list[BundleSequences]]:
    """The scans in a table, and each bundle's sequences with NaN at unusable nodes."""
    table = _read_long(path / "nodes.csv" if path.is_dir() else path).reset_index(drop=True)
    kind, points, fa = _points(table, path)
    if "measured" in table:
        points = points.copy()
        points[table["measured"] == 0] = np.nan
    bundles = []
    for name, rows in table.groupby("bundle"):
        scan, scans = pd.factorize(rows["scan"], sort=True)
        node, numbers = pd.factorize(rows["node"], sort=True)

        def spread(values: Array, where: tuple = (scan, node), own: pd.Index = rows.index) -> Array:
            grid = np.full((where[0].max() + 1, where[1].max() + 1, *values.shape[1:]), np.nan)
            grid[where] = values[own]
            return grid

        located = {"x", "y", "z"} <= {*table}
        coordinates = rows.groupby("node")[["x", "y", "z"]].mean().to_numpy() if located else None
        bundles.append(
            BundleSequences(
                str(name),
                kind,
                list(scans),
                np.arange(len(numbers)),
                spread(points),
                None if fa is None else spread(fa),
                coordinates if coordinates is not None and np.isfinite(coordinates).all() else None,
            )
        )
    visits = table[["scan", "subject", "session"]].drop_duplicates().itertuples(index=False)
    return [
        Scan(name, person, session) if session else Scan(name) for name, person, session in visits
    ], bundles

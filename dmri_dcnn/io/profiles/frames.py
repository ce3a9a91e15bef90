"""Read profiles and participants from DataFrames and arrays, by the rules for files."""

import logging
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from dmri_dcnn.diffusion.scalars import to_components
from dmri_dcnn.diffusion.sequences import BundleSequences
from dmri_dcnn.errors import InputError
from dmri_dcnn.io.datasets.participants import (
    PERSON_NAMES,
    SESSION_NAMES,
    Participants,
    join_participants,
    loosest_spelling,
    match_ids,
    row_scans,
)
from dmri_dcnn.io.datasets.scans import Scan, scan_named
from dmri_dcnn.io.formats.tables import Frame, as_text, find_column, plain
from dmri_dcnn.io.profiles.bundles import Profiles, as_sequences
from dmri_dcnn.io.profiles.tables import COMPONENTS, read_group_table
from dmri_dcnn.listing import listing
from dmri_dcnn.measures import Offer, measure_name
from dmri_dcnn.settings import PermtestSettings
from dmri_dcnn.stats.design import DesignSpec

_PROFILES, _PARTICIPANTS = "The profiles table", "The participants table"
_ID_NAMES = ("scanid", *PERSON_NAMES, "id", "fsid")

log = logging.getLogger(__name__)


def _holds_ids(index: pd.Index) -> bool:
    """Return whether an index was chosen. Numbers without a name may be mere row numbers."""
    return any(index.names) or index.dtype.kind == "O"


def _scans_of_rows(
    table: pd.DataFrame, id_column: str | None
) -> tuple[Frame, list[Scan], str, pd.Index]:
    """Return the table, each row's scan, the column that names the scans, and the rows' own IDs."""
    columns = [
        column
        for name in _ID_NAMES
        for column in table
        # A column such as 'patient' may hold yes and no instead.
        if plain(column) == name and (name.endswith("id") or table[column].nunique() > 3)
    ]
    columns = [find_column(id_column, table, _PARTICIPANTS)] if id_column else columns
    has_ids = bool(columns) or _holds_ids(table.index)
    if not has_ids and not table.index.is_unique:
        log.warning("%s has no IDs, so each row is taken as another person.", _PARTICIPANTS)
        table = table.reset_index(drop=True)
    if not columns:
        columns = ["scan_id" if any(table.index.names) else "id"]
        table = table.assign(**{columns[0]: table.index.to_flat_index()})
    (frame, scans), column = row_scans(table, columns[0]), columns[0]
    ids = [scan.id for scan in scans]
    if not table[column].is_unique and not {*map(plain, table)} & {*SESSION_NAMES}:
        ids, column = [*as_text(table[column])], "scan_id"
    people = as_text(table[next((c for c in columns if plain(c) != "scanid"), columns[0])])
    if not people.is_unique:
        scans = [
            replace(scan, person=scan.person or loosest_spelling(scan_named(name).person or name))
            for scan, name in zip(scans, people, strict=True)
        ]
    return frame, scans, column, pd.Index(ids, name=column if has_ids else None)


def _aligned(name: str, wide: pd.DataFrame, ids: pd.Index) -> np.ndarray:
    """Return a table of scans by nodes in the order of ``ids``, which is unnamed if made up."""
    nodes = wide.columns.get_level_values(-1).astype(str)
    numeric = all(dtype.kind in "fiu" for dtype in wide.dtypes)
    if (
        not numeric
        or not nodes.is_unique
        or {*map(plain, nodes)} & {*_ID_NAMES, plain(str(ids.name))}
    ):
        raise InputError(f"{name} needs one column of numbers for each node, and no other column.")
    order = np.argsort(pd.to_numeric(nodes, errors="coerce").to_numpy(float), kind="stable")
    values, index = wide.to_numpy(float, na_value=np.nan)[:, order], wide.index
    levels = [as_text(pd.Series(index.get_level_values(n))) for n in range(min(index.nlevels, 2))]
    labels = pd.Index([scan.id for scan in map(scan_named, *levels)])
    if labels.equals(ids):
        return values
    pairs = match_ids([*ids], [*labels], name) if ids.is_unique and labels.is_unique else {}
    whole, chosen = len(pairs) == len(ids) == len(labels), _holds_ids(index)
    if isinstance(index, pd.RangeIndex) and not chosen and (index.start, index.step) == (0, 1):
        if not whole or [*map(pairs.get, ids)] == [*labels]:  # Or else it could be either.
            return values
    elif whole or (pairs and chosen and ids.name):
        if others := [*labels.difference([*pairs.values()])]:
            log.warning("Left out of %s, with no row in the table: %s.", name, listing(others))
        rows = labels.get_indexer([pairs.get(scan) for scan in ids])
        return np.where(rows[:, None] < 0, np.nan, values[rows])
    raise InputError(
        f"The index of {name} ({', '.join(labels[:3])}, ...) does not tell whose each row is. Give "
        f"it the participants' IDs ({', '.join(ids[:3])}, ...) and a name; or if the rows are in "
        f"the participants' order, pass .to_numpy()."
    )


def _as_array(name: str, given: object, ids: pd.Index) -> np.ndarray:
    if isinstance(given, pd.DataFrame):
        return _aligned(name, given, ids)
    values: np.ma.MaskedArray = np.ma.asarray(given)
    return np.asarray(np.where(values.mask, np.nan, values) if np.ma.is_masked(values) else values)


def _long(name: str, values: np.ndarray, ids: list[str], measures: list[str]) -> pd.DataFrame:
    """Return one bundle's scalars or tensors as rows of a long table."""
    if values.shape[2:] == (3, 3):
        values, measures = to_components(values), [*COMPONENTS]
    rows, nodes = np.indices(values.shape[:2]).reshape(2, -1)
    columns = dict(zip(measures, values.reshape(len(rows), -1).T.astype(float), strict=True))
    return pd.DataFrame({"scan": np.array(ids)[rows], "bundle": name, "node": nodes, **columns})


def _from_arrays(
    named: Mapping[str, np.ndarray], scans: list[Scan], settings: PermtestSettings
) -> Profiles:
    ids = [scan.id for scan in scans]
    measures = list(map(measure_name, settings.measures)) or ["value"]
    points = [(len(measures),), (3, 3), *[()] * (len(measures) == 1)]
    shapes = {values.shape[2:] for values in named.values()}
    for name, values in named.items():
        fits = values.shape[2:] in ([(362,)] if settings.data == "odf" else points)
        fits &= values.ndim > 1 and len(values) == len(ids) and values.dtype.kind in "fiu"
        if not fits or len(shapes) > 1:
            raise InputError(
                f"{name} has the shape {values.shape}. Give numbers of one kind, with a row for "
                f"each of the {len(ids)} participants: (scans, nodes), (scans, nodes, measures) "
                f"with their names, (scans, nodes, 3, 3), or (scans, nodes, 362) with data='odf'."
            )
    if not named:
        raise InputError("There are no profiles. Give an array for each bundle.")
    if settings.data == "odf":
        bundles = [
            BundleSequences(name, "odf", ids, np.arange(values.shape[1]), _unit(values))
            for name, values in sorted(named.items())
        ]
        return Profiles(scans, bundles, Offer())
    tables = [_long(name, values, ids, measures) for name, values in named.items()]
    return as_sequences((scans, pd.concat(tables, ignore_index=True)), _PROFILES)


def _unit(roots: np.ndarray) -> np.ndarray:
    return roots / np.linalg.norm(roots, axis=-1, keepdims=True)


def _with_categories(spec: DesignSpec, table: pd.DataFrame, joined: Participants) -> DesignSpec:
    typed = {str(name): column for name, column in table.select_dtypes("category").items()}
    used = {name: joined.column(name) for name in spec.columns}
    kept = typed.keys() - {*map(joined.column, spec.continuous)}
    categorical = [column for column in used.values() if column in kept]
    spec = replace(spec, categorical=(*spec.categorical, *categorical))
    if (group := used[spec.group]) in categorical and typed[group].cat.ordered and not spec.levels:
        tested = {*joined.table.dropna(subset=[*used.values()])[group]}
        levels = as_text(pd.Series(typed[group].cat.categories))
        return replace(spec, levels=tuple(level for level in levels if level in tested))
    return spec


def read_frames(
    profiles: pd.DataFrame | Mapping[str, np.ndarray | pd.DataFrame],
    participants: pd.DataFrame,
    id_column: str | None,
    spec: DesignSpec,
    settings: PermtestSettings,
) -> tuple[Profiles, Participants, DesignSpec]:
    """Return the profiles, their participants, and ``spec`` with the columns' types.

    A categorical column is read as categories. If it is ordered, its first is the reference.
    """
    index = participants.index
    levels = {n: index.get_level_values(n) for n in index.names if n and n not in participants}
    participants = participants.rename(columns=str).assign(**{str(n): v for n, v in levels.items()})
    if isinstance(profiles, pd.DataFrame):
        if settings.data != "tensor":
            raise InputError("Profile tables hold no ODFs. Give arrays, or drop data='odf'.")
        source = Frame(profiles, _PROFILES)
        read = as_sequences(read_group_table(source), source)
        if participants.index.name is None and participants.index.dtype.kind == "O":
            participants = participants.rename_axis("id")
        table = Frame(participants, _PARTICIPANTS)
    else:
        table, scans, id_column, ids = _scans_of_rows(participants, id_column)
        arrays = {str(name): _as_array(name, given, ids) for name, given in profiles.items()}
        read = _from_arrays(arrays, scans, settings)
    joined = join_participants(table, read.scans, id_column)
    return read, joined, _with_categories(spec, participants, joined)

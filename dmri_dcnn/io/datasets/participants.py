"""The participants table, joined to the scans by ID."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import pandas as pd

from dmri_dcnn.errors import InputError
from dmri_dcnn.io.datasets.scans import Scan, scan_named
from dmri_dcnn.io.formats.tables import Frame, as_text, as_values, find_column, plain, read_table

PERSON_NAMES = (
    "participantid",
    "subjectid",
    "participant",
    "subject",
    "subjid",
    "subid",
    "subj",
    "sub",
    "personid",
    "person",
    "patientid",
    "patient",
    "baseid",
)
_ID_NAMES = ("scanid", *PERSON_NAMES, "id", "fsid")
SESSION_NAMES = ("sessionid", "session", "ses", "visit", "timepoint")
PERSON, SESSION = "scan_person", "session"
"""Columns that are added where the input names each scan's person and session."""


@dataclass(frozen=True)
class Participants:
    """The participants table as text, NaN for missing values, indexed by sorted scan ID.

    Attributes
    ----------
    person
        The column that tells which scans are of one person, if any person has several.
    doubtful
        By column, a cell such as 1,500 that could be either of two numbers.
    """

    source: Path | Frame
    table: pd.DataFrame
    person: str | None
    scans_without_row: list[str]
    rows_without_scan: list[str]
    doubtful: dict[str, str] = field(default_factory=dict)

    @property
    def unmatched(self) -> list[str]:
        """Warnings of the IDs that have no partner."""
        sides = {"Left out, with no row in the table": self.scans_without_row}
        sides["Rows without a scan"] = self.rows_without_scan
        return [f"{heading}: {', '.join(ids)}." for heading, ids in sides.items() if ids]

    def column(self, name: str) -> str:
        """Return the column that the user means, unless its numbers are in doubt."""
        if cell := self.doubtful.get(name := find_column(name, self.table, self.source)):
            raise InputError(
                f"{self.source}: '{cell}' in column '{name}' may or may not be thousands. "
                f"Write the column without thousands separators, and with one decimal mark."
            )
        return name


def _without_prefix(text: str) -> str:
    return re.sub(r"^(sub|ses)[-_]", "", text.casefold())


def loosest_spelling(text: str) -> str:
    """Normalise an ID, so that any two IDs that `match_ids` could pair are equal."""
    return re.sub(r"^0*(\d+?)(\.0+)?$", r"\1", _without_prefix(text))


_SPELLINGS: tuple[Callable[[str], str], ...] = (str, _without_prefix, loosest_spelling)


def match_ids(wanted: Sequence[str], offered: Sequence[str], source: object) -> dict[str, str]:
    """Pair IDs exactly; then without case and ``sub-``; then without leading zeros."""
    pairs: dict[str, str] = {}
    for spelling in _SPELLINGS:
        sides: tuple[dict[str, list[str]], ...] = defaultdict(list), defaultdict(list)
        for side, names, taken in zip(
            sides, (wanted, offered), (set(pairs), set(pairs.values())), strict=True
        ):
            for name in dict.fromkeys(names):
                if name not in taken:
                    side[spelling(name)].append(name)
        for key in sorted(sides[0].keys() & sides[1].keys()):
            asked, given = sides[0][key], sides[1][key]
            if len(asked) > 1 or len(given) > 1:
                raise InputError(
                    f"In {source}, {' or '.join(given)} could be {' or '.join(asked)}. "
                    f"Write the IDs in full, as the scans have them."
                )
            pairs[asked[0]] = given[0]
    return pairs


def _named(table: pd.DataFrame, names: Sequence[str]) -> list[str]:
    return [column for name in names for column in table if plain(str(column)) == name]


def _rows_of(
    scans: Sequence[Scan], table: pd.DataFrame, column: str, path: object
) -> dict[str, int]:
    """Find each scan's row: by its ID, else by its longitudinal time point, else by its person."""
    rows: dict[str, int] = {}
    ids = table[column][table[column] != ""]
    exact: dict[str, list[int]] = defaultdict(list)
    loose: dict[str, list[int]] = defaultdict(list)
    for row, text in ids.items():
        exact[text].append(row)
        loose[loosest_spelling(text)].append(row)
    cells = table.drop(columns=column).to_numpy()
    contents = dict(zip(table.index, map(tuple, cells), strict=True))
    known = {loosest_spelling(scan.id) for scan in scans}
    session_column = next(iter(_named(table, SESSION_NAMES)), None)
    aliases: tuple[Callable[[Scan], str | None], ...] = (
        lambda scan: scan.id,
        lambda scan: scan.time_point,
        lambda scan: scan.person,
    )
    for alias in aliases:
        names = {scan: name for scan in range(len(scans)) if (name := alias(scans[scan]))}
        pairs = match_ids(list(names.values()), list(ids), path)
        for index, name in names.items():
            scan = scans[index]
            if scan.id in rows or name not in pairs:
                continue
            candidates = exact[pairs[name]]
            if loosest_spelling(name) in known and len(known) == len(scans):
                candidates = loose[loosest_spelling(name)]
            if session_column and scan.session and name == scan.person:
                sessions = {row: table.at[row, session_column] for row in candidates}
                session = match_ids([scan.session], [*sessions.values()], path).get(scan.session)
                candidates = [row for row in candidates if sessions[row] == session]
            if len({contents[row] for row in candidates}) > 1:
                raise InputError(
                    f"{path} has {len(candidates)} different rows for {scan.id}. Keep one per scan."
                )
            if candidates:
                rows[scan.id] = candidates[0]
    return rows


def _people(scans: Sequence[Scan], joined: pd.DataFrame, id_column: str) -> pd.Series:
    """Return each scan's person, from the input's names and any second column of IDs."""
    people = [scan.person or scan_named(scan.id).person or scan.id for scan in scans]
    merged_into: dict[str, str] = {}

    def final(person: str) -> str:
        while person in merged_into:
            person = merged_into[person]
        return person

    for name in _named(joined, PERSON_NAMES):
        cells = joined[name].map(_without_prefix, na_action="ignore")
        # A column such as 'patient' may hold yes and no instead.
        if name != id_column and (cells.nunique() > 3 or plain(name).endswith("id")):
            first: dict[str, str] = {}
            for cell, person in zip(cells, people, strict=True):
                if pd.notna(cell) and final(person) != final(first.setdefault(cell, person)):
                    merged_into[final(person)] = final(first[cell])
    return pd.Series([*map(final, people)], joined.index)


def _is_header(id_names: Sequence[str], row: list[str]) -> bool:
    id_cells = {*id_names} & {*row}
    # 'patient' is also a group, in a row of data.
    is_data = id_cells == {"patient"} and any(re.fullmatch(r"(sub)?\d+", cell) for cell in row)
    return bool(id_cells) and sum(map(bool, row)) > 1 and not is_data


def row_scans(table: pd.DataFrame, id_column: str | None) -> tuple[Frame, list[Scan]]:
    """Return a scan for each row of a DataFrame. Without a column of IDs, its index serves."""
    named = table.reset_index() if table.index.name not in (None, *table) else table
    ids = _named(named, (plain(id_column),) if id_column else _ID_NAMES)
    if not ids or not (named[ids[0]].is_unique or _named(named, SESSION_NAMES)):
        # Repeated IDs name people, whose scans the row numbers then tell apart.
        scan_ids = [f"{row:06d}" for row in range(len(table))] if ids else table.index
        named, ids = named.assign(scan_id=scan_ids), ["scan_id"]
    repeated = [] if named[ids[0]].is_unique else _named(named, SESSION_NAMES)[:1]
    scans = list(map(scan_named, *(as_text(named[name]) for name in (ids[0], *repeated))))
    if len({scan.id for scan in scans}) < len(scans):
        raise InputError("The participants table has two rows for one scan. Give each its own ID.")
    return Frame(named, "The participants table"), scans


def join_participants(
    path: Path | Frame, scans: Sequence[Scan], id_column: str | None = None
) -> Participants:
    """Read the table and find each scan's row. Rows are never matched by their order."""
    names = (plain(id_column),) if id_column else _ID_NAMES
    expected = (
        f"a column '{id_column or 'participant_id'}' and at least one other. Name the column of "
        f"IDs with --id-column"
    )
    table = read_table(path, partial(_is_header, names), expected)
    delimiter, table = table.attrs.get("delimiter", ""), table.apply(as_text)
    spellings = {
        loosest_spelling(name)
        for scan in scans
        for name in (scan.id, scan.person or "", scan.session or "")
        if name
    }
    id_columns = _named(table, names)
    column = max(id_columns, key=lambda name: len(spellings & {*table[name].map(loosest_spelling)}))
    rows = _rows_of(scans, table, column, path)
    if not rows:
        raise InputError(
            f"No ID in column '{column}' of {path} ({', '.join(table[column][:3])}, ...) matches "
            f"a scan ({', '.join(scan.id for scan in scans[:3])}, ...). Write the IDs as the scans "
            f"have them, and their sessions too, or name another column with --id-column."
        )
    matched = sorted((scan for scan in scans if scan.id in rows), key=lambda scan: scan.id)
    joined = table.loc[[rows[scan.id] for scan in matched]].set_axis([scan.id for scan in matched])
    values, doubtful = as_values(joined.drop(columns=column), delimiter)
    joined[values.columns] = values
    if any(scan.session for scan in matched) and not _named(table, [SESSION]):
        joined[SESSION] = [scan.session for scan in matched]

    people = _people(matched, joined, column)
    person = None if people.is_unique else PERSON
    if person:
        joined[person] = people
    used = {*table[column].loc[list(rows.values())], ""}
    return Participants(
        path,
        joined,
        person,
        [scan.id for scan in scans if scan.id not in rows],
        [name for name in table[column].unique() if name not in used],
        doubtful,
    )

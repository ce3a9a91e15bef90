"""Read tables as people save them, and write tables that stay what they are in a spreadsheet."""

import csv
import difflib
import io
import itertools
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from dmri_dcnn import limits
from dmri_dcnn.errors import InputError
from dmri_dcnn.io.formats.numerals import decimal_marks, is_two_faced, with_decimal_point
from dmri_dcnn.io.formats.text import read_bytes, read_text, unzipped_size

MISSING = (
    *("", "n/a", "na", "nan", "null", "n.a.", "<na>", "-", "--", "\u2013", "\u2014", ".", "?"),
    *("#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#null!"),
)

_DELIMITERS = ("\t;,|", " ")
_INVISIBLE, _END_OF_FILE = "\0\ufeff\u200b", re.compile("\x1a\\s*$")
_FORMULA = re.compile(r"[=@]|[-+](?![\d.]*$)")
_HEADER_WITHIN = 50

IsHeader = Callable[[list[str]], bool]


@dataclass(frozen=True)
class Frame:
    """A table in memory, to be read in place of a file. Messages call it by ``name``."""

    data: pd.DataFrame
    name: str

    def __str__(self) -> str:
        return self.name


def as_text(column: pd.Series) -> pd.Series:
    """Return a column as a file would hold it: whole numbers as such, and gaps empty."""
    codes, values = pd.factorize(column)
    whole = (int(v) if isinstance(v, float | np.floating) and v % 1 == 0 else v for v in values)
    texts = np.array([*(str(value).strip() for value in whole), ""], dtype=object)
    return pd.Series(texts[codes], column.index, str, column.name)


def _frame_cells(frame: Frame, is_header: IsHeader, expected: str) -> pd.DataFrame:
    """Return a DataFrame with its named index as columns. The cells keep their types."""
    index = [name for name in frame.data.index.names if name and name not in frame.data]
    table = frame.data.reset_index(index).reset_index(drop=True).rename(columns=str)
    if not is_header([plain(name) for name in table]) or table.empty or not table.columns.is_unique:
        raise InputError(f"{frame} needs rows, no two columns of one name, and {expected}.")
    return table


def plain(name: str) -> str:
    """Return a column name without case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


def find_column(name: str, columns: Iterable[str], source: object) -> str:
    """Return the column that the user means by ``name``."""
    columns = list(columns)
    matches = [name] if name in columns else [c for c in columns if plain(c) == plain(name)]
    if len(matches) == 1:
        return matches[0]
    close = matches or difflib.get_close_matches(name, columns, 1)
    hint = f" Did you mean '{close[0]}'?" if close else ""
    raise InputError(f"{source} has no column '{name}'.{hint} It has: {', '.join(columns)}.")


def columns_by_role(columns: Iterable[str], names: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """Map each role to the column with the first of its `plain` names that the table has."""
    present = {plain(column): column for column in columns}
    hits = {role: [present[n] for n in aliases if n in present] for role, aliases in names.items()}
    return {role: cols[0] for role, cols in hits.items() if cols}


def _as_seen(text: str) -> str:
    """Remove invisible characters, so that names that look the same are the same."""
    for invisible in _INVISIBLE:
        text = text.replace(invisible, "")
    return _END_OF_FILE.sub("", text).replace("\u00a0", " ")


def _rows(path: Path, lines: list[str], first: int, delimiter: str) -> Iterator[list[str]]:
    """Yield the rows from the header on.

    A row with too many cells has shifted, and is refused.
    """
    reader = csv.reader([*lines[first:], "\n", "\n"], delimiter=delimiter, skipinitialspace=True)
    header = next(reader)
    width = max(index for index, name in enumerate(header, 1) if name.strip())
    yield header[:width]
    row: list[str] = []
    for row in reader:
        if len(row) == width and delimiter != " ":
            yield row
            continue
        # Blanks cannot show which cell is empty.
        short = delimiter == " " and 0 < sum(map(bool, row)) < width
        if short or (len(row) > width and "".join(row[width:]).strip()):
            raise InputError(
                f"{path}, line {first + reader.line_num}: the row does not fit the {width} columns "
                f"of the header. Name every column, and put quotes around values that contain "
                f"the separator."
            )
        yield row[:width] + [""] * (width - len(row))
    if row:
        raise csv.Error("it ends inside a value")  # The empty lines added above went into it.


def _text_cells(path: Path, is_header: IsHeader) -> tuple[pd.DataFrame, str] | None:
    lines = io.StringIO(_as_seen(read_text(path)), newline=None).readlines()
    # Blanks come last, since a title has them too.
    searches = (itertools.product(range(len(lines[:_HEADER_WITHIN])), seps) for seps in _DELIMITERS)
    try:
        for number, delimiter in itertools.chain(*searches):
            cells = next(csv.reader([lines[number]], delimiter=delimiter, skipinitialspace=True))
            if is_header([plain(cell) for cell in cells]):
                # The garbage collector soon ignores tuples, but would scan lists again and again.
                rows = map(tuple, _rows(path, lines, number, delimiter))
                return pd.DataFrame(rows, dtype=object), delimiter
    except csv.Error as error:
        raise InputError(f"{path} is no table ({error}). Look for an unclosed quote.") from error
    return None


def _sheet_cells(path: Path, is_header: IsHeader) -> tuple[pd.DataFrame, str] | None:
    workbook = io.BytesIO(read_bytes(path))
    try:
        limits.TABLE_BYTES.check(unzipped_size(workbook), path)
        sheets = pd.read_excel(workbook, None, header=None, dtype=str, na_filter=False)
    except (ValueError, KeyError, ImportError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is no Excel workbook. Save it again as .xlsx or .csv.") from error
    tables = {}
    for name, sheet in sheets.items():
        sheet = sheet.fillna("").map(_as_seen)
        for number, cells in enumerate(sheet.head(_HEADER_WITHIN).itertuples(index=False)):
            if name not in tables and is_header([plain(cell) for cell in cells]):
                tables[name] = sheet.iloc[number:]
    if len(tables) > 1:
        raise InputError(
            f"{path} has such a table on several sheets ({', '.join(tables)}). Keep one."
        )
    return (next(iter(tables.values())), "") if tables else None


def read_table(path: Path | Frame, is_header: IsHeader, expected: str) -> pd.DataFrame:
    """Read stripped text cells below the first row whose `plain` names satisfy ``is_header``."""
    if isinstance(path, Frame):
        return _frame_cells(path, is_header, expected)
    if path.suffix.lower() in (".xls", ".ods", ".numbers", ".sav"):
        raise InputError(f"{path} is in a format that is not read. Save it as .xlsx or .csv.")
    read = _sheet_cells if path.suffix.lower() in (".xlsx", ".xlsm") else _text_cells
    if (parsed := read(path, is_header)) is None:
        raise InputError(f"{path} has no header row with {expected}.")
    cells, delimiter = parsed
    header = [name.strip() for name in cells.iloc[0]]
    named = [index for index, name in enumerate(header) if name]
    names = [header[index] for index in named]
    if twice := {name for name, count in Counter(names).items() if count > 1}:
        raise InputError(f"{path} has two columns named '{min(twice)}'. Rename one.")
    body = np.frompyfunc(str.strip, 1, 1)(cells.iloc[1:, named].to_numpy(object))
    # Tables joined end to end repeat their header.
    kept = (body[:, 0] != "") & (body[:, 0] != names[0])
    doubtful = body[~kept]
    kept[~kept] = (doubtful != "").any(1) & (doubtful != np.array(names, dtype=object)).any(1)
    table = pd.DataFrame(body[kept], columns=names, dtype=str)
    if table.empty:
        raise InputError(f"{path} has a header but no rows. Export it again.")
    table.attrs["delimiter"] = delimiter
    return table


def without_missing(column: pd.Series) -> pd.Series:
    """Replace missing values by NaN.

    In a column that also has a plus, such as amyloid status, a minus is a value.
    """
    signs = ("-", "\u2013") if (column == "+").any() else ()
    return column.mask(column.str.casefold().isin({*MISSING} - {*signs}))


def as_values(table: pd.DataFrame, delimiter: str) -> tuple[pd.DataFrame, dict[str, str]]:
    """Return text with NaN for missing values and plain numbers, and a doubtful cell by column.

    1,500 and 1.500 are read as the other numbers of their column tell, or else by the table's.
    """
    table = table.apply(without_missing)
    cells = {name: table[name].dropna().unique().tolist() for name in table}
    marks = {name: decimal_marks(texts) for name, texts in cells.items()}
    usual = set().union(*marks.values()) or {"," if delimiter == ";" else "."}
    doubts = {}
    for name, evident in marks.items():
        mark = max(evident or usual)
        open_cells = list(filter(is_two_faced, cells[name]))
        # Only its own column is evidence enough that a mark parts thousands.
        doubtful = [cell for cell in open_cells if mark not in cell]
        if len(evident or usual) > 1:
            doubtful = open_cells
        if len(evident) != 1 and doubtful:
            doubts[name] = doubtful[0]
        else:
            plainly = {cell: with_decimal_point(cell, mark) for cell in cells[name]}
            table[name] = table[name].map(plainly).astype(table[name].dtype)
    return table, doubts


def _inert(text: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    formula = isinstance(text, str) and _FORMULA.match(text)
    return f"'{text}" if formula else text


def _cells(column: pd.Series, digits: int) -> list[object]:
    """Format a column's cells at once; pandas would take several Python calls for each number."""
    if column.dtype.kind == "f":
        cells = np.frompyfunc(f"%.{digits}g".__mod__, 1, 1)(column.to_numpy(float))
    else:
        cells = np.frompyfunc(_inert, 1, 1)(column.to_numpy(object))
    cells[column.isna().to_numpy()] = "n/a"
    return cells.tolist()


def write_long_table(path: Path, pieces: Iterable[pd.DataFrame], digits: int = 9) -> None:
    """Write rows piece by piece: with commas to a .csv, else with tabs; n/a for what is missing."""
    with path.open("w", encoding="utf-8", newline="") as file:
        delimiter = "," if path.suffix.lower() == ".csv" else "\t"
        writer = csv.writer(file, delimiter=delimiter, lineterminator="\n")
        for index, piece in enumerate(pieces):
            if index == 0:
                writer.writerow(map(_inert, piece.columns))
            writer.writerows(zip(*(_cells(col, digits) for _, col in piece.items()), strict=True))


def write_table(path: Path, table: pd.DataFrame) -> None:
    write_long_table(path, [table])

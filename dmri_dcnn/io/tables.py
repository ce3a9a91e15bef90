"""Read tables as people save them, and write tables that stay what they are in a spreadsheet."""

import csv
import difflib
import io
import re
import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path

import pandas as pd

from dmri_dcnn.errors import InputError
from dmri_dcnn.io.atomic import new_file
from dmri_dcnn.io.text import read_bytes, read_text

MISSING = ("", "n/a", "na", "nan", "null", "#n/a", "n.a.", "<na>", "-", ".", "?")

_DELIMITERS = "\t;,|"
_HEADER_WITHIN = 50

IsHeader = Callable[[list[str]], bool]


def plain(name: str) -> str:
    """A column name without case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


def find_column(name: str, columns: Iterable[str], source: object) -> str:
    """The column that the user means by ``name``."""
    columns = list(columns)
    matches = [name] if name in columns else [c for c in columns if plain(c) == plain(name)]
    if len(matches) == 1:
        return matches[0]
    close = matches or difflib.get_close_matches(name, columns, 1)
    hint = f" Did you mean '{close[0]}'?" if close else ""
    raise InputError(f"{source} has no column '{name}'.{hint} It has: {', '.join(columns)}.")


def _text_cells(path: Path, is_header: IsHeader) -> tuple[pd.DataFrame, str] | None:
    text = read_text(path).replace("\r\n", "\n").replace("\r", "\n")
    lines = text.split("\n", _HEADER_WITHIN)
    for number, line in enumerate(lines[:_HEADER_WITHIN]):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            if is_header([plain(cell) for cell in cells]):
                try:
                    table = pd.read_csv(
                        io.StringIO("\n" * number + "\n".join(lines[number:])),
                        sep=delimiter,
                        header=None,
                        dtype=str,
                        na_filter=False,
                        skipinitialspace=True,
                    )
                except pd.errors.ParserError as error:
                    raise InputError(
                        f"{path} has a row that does not fit its header ({str(error).strip()}). "
                        f"Put quotes around values that contain the separator."
                    ) from error
                return table, delimiter
    return None


def _sheet_cells(path: Path, is_header: IsHeader) -> tuple[pd.DataFrame, str] | None:
    try:
        sheets = pd.read_excel(
            io.BytesIO(read_bytes(path)), None, header=None, dtype=str, na_filter=False
        )
    except (ValueError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is no Excel workbook. Save it again as .xlsx or .csv.") from error
    found = {}
    for name, sheet in sheets.items():
        for number, cells in enumerate(sheet.head(_HEADER_WITHIN).itertuples(index=False)):
            if name not in found and is_header([plain(cell) for cell in cells]):
                found[name] = sheet.iloc[number:]
    if len(found) > 1:
        raise InputError(
            f"{path} has such a table on several sheets ({', '.join(found)}). Keep one."
        )
    return (next(iter(found.values())), "") if found else None


def read_table(path: Path, is_header: IsHeader, expected: str) -> pd.DataFrame:
    """Stripped text cells below the first row whose `plain` names satisfy ``is_header``."""
    found = (_sheet_cells if path.suffix.lower() == ".xlsx" else _text_cells)(path, is_header)
    if found is None:
        raise InputError(f"{path} has no header row with {expected}.")
    cells, delimiter = found
    header = [name.strip() for name in cells.iloc[0]]
    named = [index for index, name in enumerate(header) if name]
    names = [header[index] for index in named]
    if twice := {name for name in names if names.count(name) > 1}:
        raise InputError(f"{path} has two columns named '{min(twice)}'. Rename one.")
    table = cells.iloc[1:, named].set_axis(names, axis=1).apply(lambda column: column.str.strip())
    # Tables joined end to end repeat their header.
    table = table[(table != "").any(axis=1) & (table != names).any(axis=1)]
    if table.empty:
        raise InputError(f"{path} has a header but no rows. Export it again.")
    table.attrs["delimiter"] = delimiter
    return table.reset_index(drop=True)


def as_values(column: pd.Series, delimiter: str) -> pd.Series:
    """Text with NaN for missing values, and decimal points in place of decimal commas.

    Where every comma has three digits after it and could as well part thousands, it is left.
    """
    column = column.mask(column.str.casefold().isin(MISSING))
    commas = column[column.str.contains(",", regex=False, na=False)]
    if commas.empty or not commas.str.fullmatch(r"[-+]?\d*,\d+([eE][-+]?\d+)?").all():
        return column
    if delimiter != ";" and commas.str.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}").all():
        return column
    return column.str.replace(",", ".", regex=False)


def _inert(text: object) -> object:
    """A leading apostrophe stops a spreadsheet from running text as a formula."""
    formula = isinstance(text, str) and re.match(r"[=@]|[-+](?![\d.]*$)", text)
    return f"'{text}" if formula else text


def write_long_table(path: Path, pieces: Iterable[pd.DataFrame], digits: int = 9) -> None:
    """Write rows piece by piece: with commas to a .csv, else with tabs; n/a for what is missing."""
    with new_file(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        for index, piece in enumerate(pieces):
            table = piece.rename(columns=_inert)
            for name in table.select_dtypes(exclude=["number", "bool"]):
                table[name] = table[name].map({text: _inert(text) for text in table[name].unique()})
            table.to_csv(
                file,
                sep="," if path.suffix.lower() == ".csv" else "\t",
                index=False,
                header=index == 0,
                na_rep="n/a",
                float_format=f"%.{digits}g",
            )


def write_table(path: Path, table: pd.DataFrame) -> None:
    write_long_table(path, [table])

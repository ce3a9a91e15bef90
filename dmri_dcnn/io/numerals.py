"""Numbers as spreadsheets write them: with either decimal mark, and with thousands parted."""

import re

import pandas as pd

_OTHER = {".": ",", ",": "."}
_SIGN = "[-+\u2212]?"
_SPACING = "[ \u00a0\u202f'\u2019]"


def _pattern(mark: str) -> str:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:(?:{re.escape(_OTHER[mark])}|{_SPACING})\d{{3}})+)"
    point = re.escape(mark)
    return rf"{_SIGN}(?:{whole}(?:{point}\d*)?|{point}\d+)(?:[eE][-+]?\d+)?"


def _readable(cells: pd.Series, mark: str) -> pd.Series:
    return cells.str.fullmatch(_pattern(mark), na=False)


def decimal_marks(cells: pd.Series) -> set[str]:
    """The marks that some cell can only be read with: 1,5 tells, but 1,500 does not."""
    point, comma = _readable(cells, "."), _readable(cells, ",")
    return {mark for mark, only in ((".", point & ~comma), (",", comma & ~point)) if only.any()}


def two_faced(cells: pd.Series) -> pd.Series:
    """Which cells, such as 1,500 and 1.500, are one number or another, depending on the mark."""
    return cells.str.fullmatch(_SIGN + r"[1-9]\d{0,2}[.,]\d{3}", na=False)


def with_decimal_points(cells: pd.Series, mark: str) -> pd.Series:
    """Numbers as Python reads them, taking ``mark`` where both would do. Other text is kept."""
    result = cells.copy()
    for own in (_OTHER[mark], mark):
        numbers = _readable(cells, own)
        digits = cells[numbers].str.replace(f"{re.escape(_OTHER[own])}|{_SPACING}", "", regex=True)
        result[numbers] = digits.str.replace(",", ".").str.replace("\u2212", "-")
    return result

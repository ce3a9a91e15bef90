"""Numbers as spreadsheets write them: with either decimal mark, and with thousands parted."""

import re
from collections.abc import Collection

_OTHER = {".": ",", ",": "."}
_SIGN = "[-+\u2212]?"
_SPACING = "[ \u00a0\u202f'\u2019]"


def _number(mark: str) -> re.Pattern[str]:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:(?:{re.escape(_OTHER[mark])}|{_SPACING})\d{{3}})+)"
    point = re.escape(mark)
    return re.compile(rf"{_SIGN}(?:{whole}(?:{point}\d*)?|{point}\d+)(?:[eE][-+]?\d+)?")


_NUMBER = {mark: _number(mark) for mark in _OTHER}
_PARTING = {mark: re.compile(f"{re.escape(other)}|{_SPACING}") for mark, other in _OTHER.items()}
_TWO_FACED = re.compile(_SIGN + r"[1-9]\d{0,2}[.,]\d{3}")


def _readings(cell: str) -> list[str]:
    return [mark for mark, number in _NUMBER.items() if number.fullmatch(cell)]


def decimal_marks(cells: Collection[str]) -> set[str]:
    """Return the decimal marks that some cell proves: 1,5 proves a comma, but 1,500 does not."""
    return {marks[0] for marks in map(_readings, cells) if len(marks) == 1}


def is_two_faced(cell: str) -> bool:
    """Return whether a cell, such as 1,500 or 1.500, changes value with the decimal mark."""
    return bool(_TWO_FACED.fullmatch(cell))


def comma_as_point(cell: str) -> str:
    """Respell a number that has no thousands separators with a decimal point."""
    return cell.replace(",", ".")


def with_decimal_point(cell: str, mark: str) -> str:
    """Respell a number as Python reads it, taking ``mark`` where both marks would do.

    Other text is kept.
    """
    for decimal in (mark, _OTHER[mark]):
        if _NUMBER[decimal].fullmatch(cell):
            return comma_as_point(_PARTING[decimal].sub("", cell)).replace("\u2212", "-")
    return cell

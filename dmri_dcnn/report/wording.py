"""Numbers and lists as they read in a sentence or a table."""

from collections.abc import Iterable

import numpy as np

MISSING = "n/a"


def number(value: float, digits: int = 3) -> str:
    """Format a number to so many significant digits, with an exponent only if it is tiny."""
    if not np.isfinite(value):
        return MISSING
    if 0 < abs(value) < 1e-6:
        return f"{value:.{digits}g}"
    return np.format_float_positional(value + 0.0, digits, fractional=False, trim="-")


def _alike(values: Iterable[float], spread: float) -> list[str]:
    """Format values to the decimal place of the spread's second digit."""
    if not spread > 0:
        return [number(value) for value in values]
    places = max(0, 1 - int(np.floor(np.log10(spread))))
    return [f"{value:z.{places}f}" for value in values]


def interval(value: float, low: float, high: float) -> str:
    """Format an estimate as "value [low, high]"."""
    if not np.isfinite(value):
        return MISSING
    return "{} [{}, {}]".format(*_alike((value, low, high), (high - low) / 2))


def mean_and_deviation(values: np.ndarray) -> str:
    if len(values) < 2:
        return number(values[0]) if len(values) else MISSING
    deviation = values.std(ddof=1) if np.ptp(values) > 0 else 0
    return " ± ".join(_alike((values.mean(), deviation), deviation))


def series(words: Iterable[str]) -> str:
    """Join words as "a, b and c"."""
    *first, last = words
    return f"{', '.join(first)} and {last}" if first else last


def counted(count: int, thing: str) -> str:
    """Return a count with its noun, such as "1 scan" or "2 scans"."""
    return f"{count} {thing}{'' if count == 1 else 's'}"


def span(values: Iterable[float]) -> str:
    """Format the range of values as "low to high", or as one number if they are equal."""
    low, high = (number(value, 6) for value in np.percentile(list(values), [0, 100]))
    return low if low == high else f"{low} to {high}"

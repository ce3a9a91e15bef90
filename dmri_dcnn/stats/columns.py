"""Decide whether a column of the participants table holds numbers or categories."""

import re
from collections import Counter
from collections.abc import Collection

import numpy as np
import pandas as pd

from dmri_dcnn.errors import InputError
from dmri_dcnn.stats.linear_model import Array

SITE = re.compile(
    r"(?<!po)site|scanner|cent(er|re)(?!ed|d)|hospital|clinic(?!al)|batch|cohort|vendor|protocol"
)
AGE = re.compile(r"(^|[^a-z]|scan|mri|baseline|visit|pt)age")
SEX = re.compile(r"sex|gender")
MOTION = re.compile(r"motion|translation|rotation|(^|[^a-z])(mean)?fd($|[^a-z])")

_MOST_CODES = 10


def is_continuous(
    column: pd.Series, categorical: Collection[str] = (), continuous: Collection[str] = ()
) -> bool:
    """Return whether a column of text, without missing values, is to be read as numbers.

    Whole numbers that repeat, such as sites 1, 2 and 3, are categories unless the user says
    otherwise: that reading is valid for quantities too, whereas the reverse is not.
    """
    name = str(column.name)
    if name in categorical:
        return False
    numbers = pd.to_numeric(column, errors="coerce")
    text = ~np.isfinite(numbers)
    if text.any():
        if name in continuous or numbers.nunique() > max(_MOST_CODES / 2, column[text].nunique()):
            raise InputError(
                f"Column '{name}' holds numbers, but {text.idxmax()} has "
                f"'{column[text].iloc[0]}'. Correct it, write n/a, or pass --categorical {name}."
            )
        return False
    if name in continuous:
        return True
    distinct = numbers.nunique()
    if distinct <= 2 or (SITE.search(name.lower()) and (numbers % 1 == 0).all()):
        return False
    codes = (numbers % 1 == 0).all() and distinct <= min(_MOST_CODES, len(numbers) / 2)
    return not codes or bool(AGE.search(name.lower()))


def as_levels(column: pd.Series) -> pd.Series:
    """Give each category its commonest spelling: 'Male' is 'male', and 1.0 is 1."""
    numbers = pd.to_numeric(column, errors="coerce")
    keys = numbers if numbers.notna().all() else column.str.casefold()
    counts = Counter(zip(keys.dropna(), column.dropna(), strict=True))
    commonest: dict[object, str] = {}
    for key, spelling in sorted(counts, key=lambda pair: (-counts[pair], pair[1])):
        commonest.setdefault(key, spelling)
    return keys.map(commonest).astype(column.dtype)


def sorted_levels(column: pd.Series) -> list[str]:
    """Return the categories, in numerical order if they are numbers."""
    levels = pd.Series(column.unique())
    numbers = pd.to_numeric(levels, errors="coerce")
    keys = numbers if numbers.notna().all() else levels.str.casefold()
    return levels.iloc[np.argsort(keys.to_numpy())].tolist()


def indicators(column: pd.Series, levels: list[str]) -> Array:
    """Return one 0/1 column per level."""
    return (pd.Index(levels).get_indexer(column)[:, None] == np.arange(len(levels))).astype(float)

"""Scalar measures along a bundle: their names, labels and units, and which an analysis takes."""

import difflib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from dmri_dcnn.errors import InputError

TENSOR = "tensor"
DIFFUSIVITIES = ("md", "ad", "rd")
OF_TENSOR = ("fa", *DIFFUSIVITIES)

_ABBREVIATIONS = (
    "fa gfa qa icvf isovf ndi odi fw fwf mk ak rk kfa mkt mtv mtr mwf afd rish0 t1 t2 r1"
)
LABELS = {name: name.upper() for name in (*DIFFUSIVITIES, *_ABBREVIATIONS.split())} | {"qt1": "qT1"}
"""How well-known measures are written. Any other keeps its name."""


def measure_name(text: str) -> str:
    """Return a column's or a file's name for a measure as the output columns spell it."""
    return re.sub(r"\W+", "_", text.casefold().replace("*", "star")).strip("_")


def is_never_zero(name: str) -> bool:
    """Return whether a 0 in a map of this measure can only be background, or a failed fit."""
    return name.rpartition("_")[2] in (*OF_TENSOR, "qt1", "t1", "t2", "r1")


def label_of(name: str) -> str:
    return LABELS.get(name, name)


@dataclass(frozen=True)
class Offer:
    """The measures that an input holds.

    Attributes
    ----------
    tensor
        Whether it gives tensors, and with them all of `OF_TENSOR`.
    scalars
        The measures that it has in columns or images.
    unusable
        Why each of its other columns cannot be tested.
    aliases
        The input's own names for measures, such as dti_fa for fa.
    """

    tensor: bool = True
    scalars: tuple[str, ...] = ()
    unusable: Mapping[str, str] = field(default_factory=dict)
    aliases: Mapping[str, str] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        """The measures, in an order that is the same for every input: networks depend on it."""
        first = [name for name in (TENSOR, *OF_TENSOR) if self.tensor or name in self.scalars]
        return [*first, *sorted({*self.scalars} - {*first})]

    def choose(self, wanted: Sequence[str] = ()) -> tuple[str, ...]:
        """Return the measures that the user means, in the order of `names`.

        By default they are the tensor, or else those of its measures that are there, or else all.
        """
        chosen = {self.aliases.get(name, name) for name in map(measure_name, wanted)}
        for name in sorted(chosen - {*self.names}):
            if name in self.unusable:
                raise InputError(f"The measure '{name}' cannot be tested. {self.unusable[name]}")
            hint = "".join(
                f" Did you mean '{x}'?" for x in difflib.get_close_matches(name, self.names, 1)
            )
            raise InputError(
                f"There is no measure '{name}'.{hint} There are: {', '.join(self.names)}."
            )
        chosen = chosen or {TENSOR, *OF_TENSOR} & {*self.names} or {*self.names}
        # The tensor brings its own measures along.
        return tuple(
            n for n in self.names if n in chosen and not (TENSOR in chosen and n in OF_TENSOR)
        )

    def left_aside(self, chosen: Sequence[str]) -> list[str]:
        """Return the input's measures, and other columns, that an analysis does not use."""
        used = {*chosen, *OF_TENSOR} if TENSOR in chosen else chosen
        return [name for name in (*self.scalars, *self.unusable) if name not in used]

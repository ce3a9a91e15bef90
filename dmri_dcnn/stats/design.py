"""From the participants table and the question asked to the linear model of each bundle."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dmri_dcnn import limits
from dmri_dcnn.errors import InputError
from dmri_dcnn.stats.columns import as_levels, indicators, is_continuous, sorted_levels
from dmri_dcnn.stats.linear_model import (
    Array,
    LinearModel,
    averaging_by,
    block_basis,
    extend_basis,
    residualize,
)

Indices = NDArray[np.intp]

_CONTROL_NAMES = ("control", "controls", "ctrl", "ctl", "con", "hc", "cn", "nc", "healthy")
_FEWEST_DEGREES = 2
_DEGREES_FOR_TECHNICAL = 8
"""Residual degrees of freedom that must remain after each technical covariate, taken in order."""


@dataclass(frozen=True)
class DesignSpec:
    """The specification of a test, in which every name is a column of the table.

    Attributes
    ----------
    levels
        The levels of ``group`` to compare, the reference first. By default, all of them.
    person
        Tells which scans are of one person.
    categorical, continuous
        Columns whose kind the user has stated.
    """

    group: str
    levels: tuple[str, ...] = ()
    covariates: tuple[str, ...] = ()
    blocks: str | None = None
    person: str | None = None
    categorical: tuple[str, ...] = ()
    continuous: tuple[str, ...] = ()

    @property
    def columns(self) -> list[str]:
        named = (self.group, *self.covariates, self.blocks, self.person)
        return list(dict.fromkeys(name for name in named if name))


@dataclass(frozen=True)
class BundleDesign:
    """The part of a design that has one bundle.

    Attributes
    ----------
    scans, units
        Positions among the design's scans and units.
    unpaired
        Scans that have the bundle, but nothing left in their block to be compared with.
    """

    model: LinearModel
    scans: Indices
    units: Indices
    unpaired: Indices


@dataclass(frozen=True)
class Design:
    """A checked design, with one row per scan in the order of ``table``.

    Attributes
    ----------
    levels
        Empty for a continuous predictor.
    unit
        The unit that each scan belongs to; `blocks` has one entry per unit.
    left_out
        Reasons, by scan.
    notes
        How each column was understood.
    """

    spec: DesignSpec
    table: pd.DataFrame
    levels: list[str]
    predictor: Array
    covariates: dict[str, Array]
    unit: Indices
    blocks: Indices
    within_person: bool
    left_out: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def restrict(self, present: NDArray[np.bool_], technical: Array | None = None) -> BundleDesign:
        """Return the model for the scans that are present, or raise `InputError` if untestable.

        Parameters
        ----------
        present : shape (scans,)
        technical : shape (scans, measures)
            Measures of the scans, adjusted for in order while enough degrees of freedom remain.
        """
        block = self.blocks[self.unit]
        units_in_block = np.bincount(
            self.blocks[np.unique(self.unit[present])], minlength=len(self.blocks)
        )
        unpaired = present & (units_in_block[block] < 2)
        scans = np.flatnonzero(present & ~unpaired)
        units, first = np.unique(self.unit[scans], return_index=True)
        if len(units) < 4:
            raise InputError(f"Only {len(units)} subjects can be compared; at least 4 are needed.")
        averaging = averaging_by(self.unit[scans])

        def model_with(measures: Array) -> LinearModel:
            covariates = np.hstack([np.empty((len(self.unit), 0)), *self.covariates.values()])
            return LinearModel(
                averaging,
                self.predictor[scans[first]],
                self.blocks[units],
                averaging @ covariates[scans],
                averaging @ measures[scans],
                self.within_person,
            )

        model = model_with(np.empty((len(self.unit), 0)))
        self._require_testable(model)
        if technical is not None:
            affordable = max(model.residual_degrees - _DEGREES_FOR_TECHNICAL, 0)
            model = model_with(technical[:, :affordable])
            self._require_testable(model)
        return BundleDesign(model, scans, units, np.flatnonzero(unpaired))

    def _require_testable(self, model: LinearModel) -> None:
        group = self.spec.group
        for level, size in zip(self.levels, model.predictor.sum(0), strict=False):
            if size < 2:
                raise InputError(
                    f"Level '{level}' of column '{group}' has {size:.0f} subject(s), and needs at "
                    f"least 2. Choose other levels with --levels, or if the column is a quantity, "
                    f"pass --continuous {group}."
                )
        tested = model.predictor[:, 1:]
        rank = extend_basis(model.nuisance, tested).shape[1]
        if rank < model.nuisance.shape[1] + tested.shape[1]:
            others = [*self.covariates, self.spec.blocks, self.spec.person]
            names = ", ".join(f"'{name}'" for name in others if name) or "the scans' measures"
            raise InputError(
                f"Column '{group}' cannot be told apart from {names}, which is adjusted for. "
                f"Drop what determines it, or choose other levels with --levels."
            )
        if model.residual_degrees < _FEWEST_DEGREES:
            raise InputError(
                f"{len(model.blocks)} subjects are too few to test '{group}' with the covariates "
                f"and blocks given. Drop some, or pass --continuous for those that are quantities."
            )


def complete_rows(table: pd.DataFrame, spec: DesignSpec) -> tuple[pd.DataFrame, dict[str, str]]:
    """Return the rows with a value in every column of ``spec``, and why others are left out."""
    left_out: dict[str, str] = {}
    for name in spec.columns:
        missing = table[name].isna()
        if missing.all():
            raise InputError(f"Column '{name}' has no value for any subject that is left to test.")
        left_out |= dict.fromkeys(table.index[missing], f"no value in column '{name}'")
        table = table[~missing]
    return table, left_out


def chosen_levels(column: pd.Series, spec: DesignSpec) -> list[str]:
    """Return the levels to compare, the reference first; by default, controls come first."""
    known = sorted_levels(column)
    spelling = {level.casefold(): level for level in known}
    for level in spec.levels:
        if level.casefold() not in spelling:
            raise InputError(
                f"Column '{spec.group}' has no level '{level}'. It has: {', '.join(known)}."
            )
    return list(dict.fromkeys(spelling[level.casefold()] for level in spec.levels)) or sorted(
        known, key=lambda level: level.casefold() not in _CONTROL_NAMES
    )


def _codes(table: pd.DataFrame, names: list[str]) -> Indices:
    if not names:
        return np.zeros(len(table), dtype=np.intp)
    return table.groupby(names).ngroup().to_numpy()


def _covariates(
    table: pd.DataFrame, spec: DesignSpec, unit: Indices, unit_blocks: Indices, notes: list[str]
) -> dict[str, Array]:
    """Return the columns of each covariate, each checked against those before it."""
    averaging = averaging_by(unit)
    blocks = basis = block_basis(unit_blocks)
    covariates: dict[str, Array] = {}
    for name in dict.fromkeys(spec.covariates):
        column, levels = table[name], as_levels(table[name])
        if levels.nunique() == 1:
            raise InputError(f"Covariate '{name}' is '{column.iloc[0]}' for everyone. Drop it.")
        if is_continuous(column, spec.categorical, spec.continuous):
            values = column.to_numpy(float)[:, None]
            values, note = (values - values.mean()) / values.std(), "a number"
        else:
            values = indicators(levels, sorted_levels(levels))[:, 1:]
            note = f"categorical, with {levels.nunique()} levels"
            if pd.to_numeric(column, errors="coerce").notna().all() and values.shape[1] > 1:
                note += f" (if it is a quantity, pass --continuous {name})"
        if np.abs(residualize(blocks, averaging @ values)).max() < 1e-9:
            notes.append(f"Covariate '{name}' is constant within blocks, so they adjust for it.")
            continue
        wider = extend_basis(basis, averaging @ values)
        if wider.shape == basis.shape:
            raise InputError(
                f"Covariate '{name}' is collinear with {', '.join(map(repr, covariates))}: "
                f"it follows from them. Drop one."
            )
        basis, covariates[name] = wider, values
        notes.append(f"Covariate '{name}' is {note}.")
    return covariates


def build_design(table: pd.DataFrame, spec: DesignSpec) -> Design:
    """Build and check the design that ``spec`` asks for.

    Parameters
    ----------
    table
        Text cells, indexed by scan, with NaN for missing values.
    spec
        The columns to test, adjust for and permute within.
    """
    group, person = spec.group, spec.person
    if group in spec.covariates:
        raise InputError(f"Column '{group}' is both the group and a covariate. Drop the covariate.")
    table, left_out = complete_rows(table, spec)
    table = table.copy()

    def leave_out(rows: pd.Series, reason: str) -> pd.DataFrame:
        left_out.update(dict.fromkeys(table.index[rows], reason))
        return table[~rows]

    levels: list[str] = []
    if spec.levels or not is_continuous(table[group], spec.categorical, spec.continuous):
        table[group] = as_levels(table[group])
        levels = chosen_levels(table[group], spec)
        limits.LEVELS.check(len(levels), f"Column '{group}'")
        table = leave_out(~table[group].isin(levels), f"another level of '{group}'")
    if as_levels(table[group]).nunique() < 2:
        raise InputError(f"Column '{group}' is '{table[group].iloc[0]}' for everyone tested.")
    notes = [
        f"Testing '{group}' as "
        + (f"{', '.join(levels[1:])} against {levels[0]}." if levels else "a number.")
    ]

    blocking = [spec.blocks] if spec.blocks else []
    for name in blocking:
        table[name] = as_levels(table[name])
    unit, within_person = np.arange(len(table)), False
    if person:
        table[person] = table[person].str.casefold()
        if table[person].is_unique:
            notes.append(f"No one in column '{person}' has more than one scan here.")
    if person and not table[person].is_unique:
        varies = as_levels(table[group]).groupby(table[person]).transform("nunique") > 1
        if within_person := bool(varies.any()):
            table = leave_out(~varies, f"'{group}' does not vary within this person")
            blocking = list(dict.fromkeys([*blocking, person]))
            unit = _codes(table.assign(**{group: as_levels(table[group])}), [*blocking, group])
            notes.append(f"'{group}' varies within people, so scans are compared within each.")
        else:
            unit = _codes(table, [person])
            notes.append(f"Scans are averaged within each of {unit.max() + 1} people.")
    block = _codes(table, blocking)
    blocks = pd.Series(block).groupby(unit)
    if blocks.nunique().max() > 1:
        raise InputError(
            f"Column '{spec.blocks}' changes between the scans of one person, so it cannot "
            f"form blocks of people. Pass it in --covariates."
        )
    if as_levels(table[group]).groupby(block).nunique().max() < 2:
        raise InputError(
            f"Column '{blocking[0]}' allows no permutation: '{group}' is constant within each of "
            f"its blocks. If these are people or families, pass it as --person."
        )

    if levels:
        predictor = indicators(table[group], levels)
    else:
        numbers = table[group].to_numpy(float)
        predictor = np.outer((numbers - numbers.mean()) / numbers.std(), [-1, 1])
    unit_blocks = blocks.first().to_numpy()
    covariates = _covariates(table, spec, unit, unit_blocks, notes)
    design = Design(
        spec,
        table,
        levels,
        predictor,
        covariates,
        unit,
        unit_blocks,
        within_person,
        left_out,
        notes,
    )
    design.restrict(np.ones(len(table), dtype=bool))
    return design

"""Who was tested, and how their scans measure, by group."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from dmri_dcnn.diffusion.directions import UNCHANGED
from dmri_dcnn.errors import InputError
from dmri_dcnn.report.analysis import Analysis
from dmri_dcnn.report.tables import Table
from dmri_dcnn.report.wording import mean_and_deviation, number
from dmri_dcnn.stats.balance import association
from dmri_dcnn.stats.columns import (
    AGE,
    MOTION,
    SEX,
    SITE,
    as_levels,
    indicators,
    is_continuous,
    sorted_levels,
)

_MOST_LEVELS = 12


class _Summary:
    """A summary of columns over the test's units: scans, or people whose scans are averaged."""

    def __init__(self, analysis: Analysis) -> None:
        design = replace(analysis.design, covariates={})
        part = design.restrict(design.table.index.isin(analysis.included["participant_id"]))
        self.table, self._model = design.table.iloc[part.scans], part.model
        self._question = design.spec
        everyone = np.ones((1, len(part.units)), dtype=bool)
        self._groups = part.model.predictor.T > 0 if design.levels else everyone
        self.header = ["", *(design.levels or ["All"]), "p"]

    def sizes(self) -> list[str]:
        return ["n", *(str(members.sum()) for members in self._groups), ""]

    def _units(self, values: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each unit's mean over its scans that have a value, and which units have any."""
        share = self._model.average(known.astype(float))
        means = self._model.average(np.where(known[:, None], values, 0))
        return means / np.maximum(share, 1e-9)[:, None], share > 0

    def _p(self, name: str, values: np.ndarray, known: np.ndarray) -> str:
        if name in (self._question.group, self._question.blocks) or known.sum() < 4:
            return ""
        return number(association(self._model, values, known), 2)

    def quantity(self, name: str, column: pd.Series) -> list[str]:
        numbers = column.reindex(self.table.index).to_numpy(float)
        values, known = self._units(numbers[:, None], np.isfinite(numbers))
        cells = []
        for members in self._groups:
            sample, lacking = values[members & known, 0], (members & ~known).sum()
            cells.append(mean_and_deviation(sample) + (f" ({lacking} missing)" if lacking else ""))
        return [name, *cells, self._p(name, values, known)]

    def categories(self, name: str, column: pd.Series) -> Iterator[list[str]]:
        spelled = as_levels(column.dropna()).reindex(column.index)
        levels = sorted_levels(spelled.dropna())
        values, known = np.empty(0), np.empty(0, dtype=bool)
        # Pairs or families have a level for every few scans; blocks need no p, so no indicators.
        if name != self._question.blocks or len(levels) <= _MOST_LEVELS:
            values, known = self._units(indicators(spelled, levels), spelled.notna().to_numpy())
        p = self._p(name, values, known)
        if len(levels) > _MOST_LEVELS:
            by_scan = self._groups @ self._model.averaging > 0
            yield [name, *(f"{spelled[members].nunique()} levels" for members in by_scan), p]
            return
        for index, level in enumerate(levels):
            counts = (number(values[members, index].sum(), 5) for members in self._groups)
            yield [f"{name}: {level}", *counts, "" if index else p]
        if not known.all():
            yield [f"{name}: missing", *(str((mask & ~known).sum()) for mask in self._groups), ""]

    def rows(self, name: str) -> Iterator[list[str]]:
        column, spec = self.table[name], self._question
        if column.isna().all():
            return
        stated = (name,) if MOTION.search(name.lower()) else spec.continuous
        try:
            continuous = is_continuous(column.dropna(), spec.categorical, stated)
        except InputError:  # Text among numbers, in a column that the test did not need.
            continuous = False
        if continuous and name != spec.blocks:
            yield self.quantity(name, column)
        else:
            yield from self.categories(name, column)


def demographics(analysis: Analysis) -> Table:
    """Tabulate the model's columns and the usual confounders by group.

    Other columns may identify people, and are left out.
    """
    summary, spec = _Summary(analysis), analysis.design.spec
    names = [
        *([] if analysis.levels else [spec.group]),
        *(
            name
            for name in summary.table
            if name != spec.group
            and (
                name in (*spec.covariates, spec.blocks)
                or any(usual.search(name.lower()) for usual in (AGE, SEX, SITE, MOTION))
            )
        ),
    ]
    return Table(
        summary.header, [summary.sizes(), *(row for name in names for row in summary.rows(name))]
    )


def scan_quality(analysis: Analysis) -> Table:
    """Tabulate the scans' quality measures by group."""
    summary, quality = _Summary(analysis), analysis.stages["quality"]
    measures = {
        "SNR at b=0": lambda qc: qc["snr"],
        "Size, relative to the cohort": lambda qc: qc["size"],
        "Angle of fibres to bundles (°)": lambda qc: qc["angles"].get(UNCHANGED),
        "Centre lines from the cohort's (mm)": lambda qc: np.mean([*qc["misfit_mm"].values()]),
    }
    columns = {
        name: pd.Series({scan: measure(qc) for scan, qc in quality.items()}, dtype=float)
        for name, measure in measures.items()
    }
    columns["Roughness, relative to the cohort"] = pd.Series(analysis.stages["roughness"])
    rows = [summary.quantity(name, col) for name, col in columns.items() if col.notna().any()]
    return Table(summary.header, rows)

"""One finished analysis, as the parts of the report need it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from dmri_dcnn.diffusion.scalars import Array
from dmri_dcnn.kinds.base import DataKind
from dmri_dcnn.measures import DIFFUSIVITIES, OF_TENSOR, TENSOR, label_of
from dmri_dcnn.stats.design import Design

ALPHA = 0.05


@dataclass(frozen=True)
class Measure:
    """A measure that the report shows.

    ``column`` starts its columns' names, and ``scale`` brings their values to ``unit``.
    """

    column: str
    name: str
    unit: str = ""
    scale: float = 1.0

    @property
    def label(self) -> str:
        return f"{self.name} ({self.unit})" if self.unit else self.name


_TECHNICAL = {"noise": "scan noise", "size": "brain size"}
_SUPERSCRIPTS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")
_LENGTHS = (Measure("angle", "Tilt", "°"), Measure("distance", "ODF distance", "rad"))


@dataclass(frozen=True)
class Analysis:
    """The results of a test, and what they were made from.

    Attributes
    ----------
    record, stages
        The sidecars of the results and of the sequences.
    source, kind
        The study's kind of input, and what the nodes hold.
    flags
        Columns ``scan``, ``bundle`` (missing for a whole scan), ``kind`` and ``detail``.
    unadjusted
        Bundles with too few subjects to adjust for every measure of the scans.
    checked
        False if the study's inputs were out of reach, and could not be compared.
    """

    record: Mapping[str, Any]
    stages: Mapping[str, Any]
    source: str
    kind: DataKind
    pvalues: pd.DataFrame
    nodes: pd.DataFrame
    subjects: pd.DataFrame
    measures: pd.DataFrame
    overall: pd.DataFrame
    nulls: Mapping[str, Mapping[str, Array]]
    design: Design
    flags: pd.DataFrame
    warnings: list[str]
    unadjusted: list[str]
    checked: bool

    @property
    def options(self) -> Mapping[str, Any]:
        return self.record["options"]

    @property
    def levels(self) -> list[str]:
        return self.design.levels

    @cached_property
    def tested(self) -> pd.DataFrame:
        """Return the rows of the tested bundles, indexed by name."""
        return self.pvalues.dropna(subset="p").set_index("bundle")

    @cached_property
    def included(self) -> pd.DataFrame:
        return self.subjects[self.subjects["included"] == "yes"]

    @property
    def contrasts(self) -> dict[str, str]:
        """Return each comparison's level (empty for a slope), by the suffix of its columns."""
        if len(self.levels) > 2:
            return {f"_{level}": level for level in self.levels[1:]}
        return {"": self.levels[1] if self.levels else ""}

    @property
    def effect(self) -> str:
        """Return the word for an effect in column names: ``diff`` for groups, else ``slope``."""
        return "diff" if self.levels else "slope"

    @property
    def adjusted_for(self) -> list[str]:
        blocks = [self.options["blocks"]] if self.options["blocks"] else []
        technical = [
            _TECHNICAL.get(name, f"head {name}") for name in self.record["scan_covariates"]
        ]
        return [*self.design.covariates, *blocks, *technical]

    @property
    def chosen(self) -> list[str]:
        """Return the measures that were analysed, with ``tensor`` for the whole tensor."""
        return self.record.get("measures", [TENSOR])

    @property
    def beside_tensor(self) -> list[str]:
        """Return the labels of any measures that were analysed together with the tensor."""
        return [label_of(name) for name in self.chosen if name != TENSOR and TENSOR in self.chosen]

    @property
    def contents(self) -> str:
        return ", ".join([self.kind.label, *self.beside_tensor])

    def _has(self, column: str) -> bool:
        column += next(iter(self.contrasts))
        return column in self.nodes and bool(self.nodes[column].notna().any())

    def _unit(self, name: str) -> tuple[str, float]:
        """Return a measure's unit and scale. Tiny values of unknown unit get a power of 1000."""
        if name in DIFFUSIVITIES:
            return "µm²/ms", 1000
        stem = f"{name}_{self.effect}{next(iter(self.contrasts))}"
        width = (self.nodes[f"{stem}_high"] - self.nodes[f"{stem}_low"]).median()
        if name in ("fa", "gfa") or not 1e-15 < width < 1e-3:
            return "", 1
        power = 3 * int(-np.log10(width) / 3)
        return f"10⁻{str(power).translate(_SUPERSCRIPTS)}", 10**power

    @cached_property
    def scalars(self) -> list[Measure]:
        """Return the measures that have a sign."""
        names = self.measures.get("measure", ("fa", "gfa", *DIFFUSIVITIES))
        shown = (name for name in dict.fromkeys(names) if self._has(f"{name}_{self.effect}"))
        return [Measure(name, label_of(name), *self._unit(name)) for name in shown]

    @property
    def leads_by_p(self) -> bool:
        """Whether there are several measures, and no custom says which of them to show."""
        return len(self.scalars) > 1 and any(m.column not in OF_TENSOR for m in self.scalars)

    @cached_property
    def leading(self) -> Measure:
        """Return the measure to show where only one is."""
        if not self.leads_by_p:
            return self.scalars[0]
        p = self.measures.groupby("measure")["p"].min().fillna(np.inf)
        return min(self.scalars, key=lambda measure: p[measure.column])

    @cached_property
    def lengths(self) -> list[Measure]:
        """Return the measures that have no sign, such as an angle."""
        return [m for m in _LENGTHS if self._has(m.column)]

    def along(self, bundle: str) -> pd.DataFrame:
        """Return a bundle's rows by node, with empty rows for nodes dropped in between."""
        rows = self.nodes[self.nodes["bundle"] == bundle].set_index("node")
        return rows.reindex(range(rows.index.min(), rows.index.max() + 1))

    def ends(self, bundle: str) -> list[str] | None:
        """Return the anatomical names of a bundle's first and last node, if known."""
        return self.record["first_and_last_node"][bundle]

    def stretches(self, bundle: str) -> list[tuple[int, int]]:
        """Return the first and last node of each run of significant nodes."""
        along = self.along(bundle)
        edges = np.diff((along["p_fwe"] <= ALPHA).to_numpy(int), prepend=0, append=0)
        return list(zip(along.index[edges[:-1] > 0], along.index[edges[1:] < 0], strict=True))

    @cached_property
    def findings(self) -> list[str]:
        """Return bundles that are significant as a whole or at some node, the strongest first."""
        ordered = self.tested.sort_values(["p_fwe", "p"], kind="stable")["p_fwe"]
        return [name for name, p in ordered.items() if p <= ALPHA or self.stretches(name)]

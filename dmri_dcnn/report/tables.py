"""The report's tables of results, of who was tested, and of quality flags."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from dmri_dcnn.diffusion.sequences import TURNED
from dmri_dcnn.report.analysis import ALPHA, Analysis
from dmri_dcnn.report.wording import interval, number


@dataclass(frozen=True)
class Table:
    """A table of plain text.

    A row with too few cells stretches its last; ``marked`` rows stand out.
    """

    header: list[str]
    rows: list[list[str]]
    marked: list[int] = field(default_factory=list)


def _effect(analysis: Analysis, row: pd.Series, stem: str, scale: float) -> str:
    lines = []
    for suffix, level in analysis.contrasts.items():
        value, low, high = (scale * row[stem + suffix + end] for end in ("", "_low", "_high"))
        lines.append((f"{level}: " if suffix else "") + interval(value, low, high))
    return "\n".join(lines)


def _sizes(analysis: Analysis, row: pd.Series) -> str:
    groups = " + ".join(str(row[f"n_{level}"]) for level in analysis.levels)
    return groups or str(row["n"])


def _by_p(analysis: Analysis) -> list[pd.Series]:
    return [row for _, row in analysis.pvalues.sort_values("p", kind="stable").iterrows()]


def pvalue_table(analysis: Analysis) -> Table:
    tested = analysis.tested.dropna(axis=1, how="all")
    parts = [
        part for part in ("p_dcnn", "p_dcnn_unadjusted", "p_profile", "p_fa") if part in tested
    ]
    ranged = "p_fwe" if "p_fwe_low" in tested else "p"
    header = ["Bundle", "n", "p", "p_fwe", "q", *parts, f"Range of {ranged}"]
    rows, marked = [], []
    for row in _by_p(analysis):
        cells = [row["bundle"], _sizes(analysis, row)]
        if np.isnan(row["p"]):
            rows.append([*cells, f"Not tested. {row['note']}"])
            continue
        cells += [number(row[name]) for name in ("p", "p_fwe", "q", *parts)]
        if row["p_fwe"] <= ALPHA:
            cells[3] += " *"
            marked.append(len(rows))
        low, high = row[f"{ranged}_low"], row[f"{ranged}_high"]
        rows.append([*cells, "exact" if low == high else f"{number(low, 2)} to {number(high, 2)}"])
    return Table(header, rows, marked)


def effect_table(analysis: Analysis) -> Table:
    measure, marked = analysis.leading, []
    rows: list[list[str]] = []
    for row in _by_p(analysis):
        if np.isnan(row["p"]):
            continue
        name, peak = row["bundle"], row["peak_node"]
        driver = row["driver"] + (f", near node {peak:.0f}" if np.isfinite(peak) else "")
        stretches = (f"{a}" if a == b else f"{a} to {b}" for a, b in analysis.stretches(name))
        marked += [len(rows)] if row["p_fwe"] <= ALPHA else []
        rows.append(
            [
                name,
                _effect(analysis, row, f"{measure.column}_{analysis.effect}", measure.scale),
                _effect(analysis, row, f"{measure.column}_d", 1),
                driver if row["p"] <= ALPHA else "",
                ", ".join(stretches) or "none",
                " to ".join(analysis.ends(name) or ["unknown"]),
            ]
        )
    effect = f"{measure.label} {'difference' if analysis.levels else 'slope'}"
    header = ["Bundle", effect, "d", "Leading change", "Significant nodes", "Nodes run"]
    shown = None if any(map(analysis.ends, analysis.tested.index)) else -1
    return Table(header[:shown], [row[:shown] for row in rows], marked)


def measure_table(analysis: Analysis) -> Table:
    """Tabulate each measure's d in each bundle, with its p over all bundles and measures."""
    rows: list[list[str]] = []
    if len(analysis.scalars) > 1 and len(analysis.measures):
        p_fwe = analysis.measures.set_index(["bundle", "measure"])["p_fwe"]
        for row in (row for row in _by_p(analysis) if not np.isnan(row["p"])):
            cells = ((m.column, p_fwe[row["bundle"], m.column]) for m in analysis.scalars)
            texts = (
                _effect(analysis, row, f"{name}_d", 1)
                + f"\np_fwe {number(p)}{' *' * int(p <= ALPHA)}"
                for name, p in cells
            )
            rows.append([row["bundle"], *texts])
    return Table(["Bundle", *(measure.name for measure in analysis.scalars)], rows)


def _group_of(analysis: Analysis, rows: pd.DataFrame) -> pd.Series:
    return rows["group"].fillna("no group") if analysis.levels else pd.Series("all", rows.index)


def count_table(analysis: Analysis) -> Table:
    """Count the scans that are in, out and flagged, by bundle and group."""
    subjects = analysis.subjects
    groups, included = _group_of(analysis, subjects), subjects["included"] == "yes"
    flagged = included & subjects["flags"].notna() & (subjects["flags"] != TURNED)
    counts = pd.DataFrame({"in": included, "out": ~included, "flagged": flagged})
    totals = counts.groupby([subjects["bundle"], groups]).sum()
    names = list(dict.fromkeys([*analysis.levels, *groups]))
    rows = [
        [bundle, *(" / ".join(map(str, totals.loc[(bundle, name)])) for name in names)]
        for bundle in subjects["bundle"].unique()
    ]
    return Table(["Bundle", *(f"{name}: in / out / flagged" for name in names)], rows)


def _bundle_list(analysis: Analysis, bundles: pd.Series) -> str:
    everywhere = bundles.isna().any() or 1 < bundles.nunique() == len(analysis.pvalues)
    return "all" if everywhere else ", ".join(bundles.unique())


def absence_table(analysis: Analysis) -> Table:
    """Tabulate the scans that were left out.

    Scans that are out of the same bundles for the same reason share a row.
    """
    out = analysis.subjects[analysis.subjects["included"] == "no"]
    scans: dict[tuple[str, str, str], list[str]] = {}
    for (scan, group, reason), part in out.groupby(
        [out["participant_id"], _group_of(analysis, out), out["reason"]]
    ):
        scans.setdefault((_bundle_list(analysis, part["bundle"]), reason, group), []).append(scan)
    rows = [[*key, ", ".join(names)] for key, names in sorted(scans.items())]
    return Table(["Bundles", "Reason", "Group", "Scans"], rows)


def _tested_flags(analysis: Analysis) -> pd.DataFrame:
    included, flags = analysis.included, analysis.flags
    used = pd.MultiIndex.from_frame(flags[["scan", "bundle"]]).isin(
        pd.MultiIndex.from_frame(included[["participant_id", "bundle"]])
    )
    return flags[used | (flags["bundle"].isna() & flags["scan"].isin(included["participant_id"]))]


def flag_table(analysis: Analysis) -> Table:
    """Tabulate the flags on data that were tested, less those that have been put right."""
    included, flags = analysis.included, _tested_flags(analysis)
    groups = dict(zip(included["participant_id"], _group_of(analysis, included), strict=True))
    rows = [
        [scan, groups[scan], kind, _bundle_list(analysis, part["bundle"]), detail]
        for (scan, kind, detail), part in flags.groupby(["scan", "kind", "detail"])
        if kind != TURNED
    ]
    return Table(["Scan", "Group", "Flag", "Bundles", "Finding"], rows)


def turned_table(analysis: Analysis) -> Table:
    """Tabulate the scans in which a bundle ran the other way and was reversed."""
    flags = _tested_flags(analysis)
    turned = flags[flags["kind"] == TURNED].groupby("bundle")["scan"]
    return Table(["Bundle", "Scans"], [[name, ", ".join(scans)] for name, scans in turned])

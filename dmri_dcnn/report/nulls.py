"""Null distributions, after Figure 6 of Zhen et al. (2019)."""

from functools import partial

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from dmri_dcnn.diffusion.scalars import Array
from dmri_dcnn.report.analysis import ALPHA, Analysis
from dmri_dcnn.report.canvas import INK, Picture, draw, shortened
from dmri_dcnn.report.wording import number
from dmri_dcnn.stats.pvalues import exceedance

NULL_CAPTION = (
    f"Bars count permutations, the black line is the observed statistic, and the hatched area is "
    f"where the uncorrected p would be {ALPHA} or less."
)

_BARS = "#8a97a3"
_REJECTED: dict = {"facecolor": "#fdf3ec", "edgecolor": "#eeb58c", "hatch": "////", "linewidth": 0}
_STATISTICS = {
    "joint": "Joint statistic",
    "dcnn": "{network} weight distance",
    "profile": "Profile statistic",
    "fa": "Score of mean FA",
}


def critical_value(statistics: Array) -> float | None:
    """Return what a statistic must exceed to be significant; None with too few permutations."""
    accepted = exceedance(statistics, statistics) > ALPHA
    return None if accepted.all() else float(statistics[accepted].max())


def null_legend() -> list[tuple[Artist, str]]:
    return [
        (Patch(color=_BARS), "permuted"),
        (Line2D([], [], color=INK), "observed"),
        (Patch(**_REJECTED), f"uncorrected p ≤ {ALPHA}"),
    ]


def null_panel(analysis: Analysis, test: str, bundle: str, heading: str, axes: Axes) -> None:
    """Draw one test's null distribution for one bundle, with its observed statistic."""
    statistics = analysis.nulls[test][bundle]
    counts, edges = np.histogram(statistics[1:], min(40, 4 + len(statistics) // 4))
    low, high = min(edges[0], statistics[0]), max(edges[-1], statistics[0])
    low, high = low - 0.02 * (high - low), high + 0.06 * (high - low)
    if (critical := critical_value(statistics)) is not None:
        axes.axvspan(critical, high, **_REJECTED)
    axes.stairs(counts, edges, fill=True, color=_BARS)
    axes.axvline(statistics[0], color=INK, linewidth=1.6)
    column = "p" if test == "joint" else f"p_{test}"
    statistic = _STATISTICS[analysis.options["test"] if test == "joint" else test]
    axes.set(
        title=f"{heading}{column} = {number(analysis.tested.loc[bundle, column])}",
        xlim=(low, high),
        xlabel=statistic.format(network=analysis.options["model"].upper()),
        ylabel="Permutations",
    )
    axes.locator_params(nbins=4)


def null_distributions(analysis: Analysis) -> Picture:
    """Draw the null distribution of the statistic behind each bundle's p."""
    lengths = [len(statistics) for statistics in analysis.nulls["joint"].values()]
    enumerated = (analysis.tested["relabellings"] != lengths).any()
    note = " Where p comes from all permutations, the bars show the random ones behind p_fwe."
    return draw(
        "nulls",
        f"The null distribution of the statistic behind each bundle's p. {NULL_CAPTION}"
        + (note if enumerated else ""),
        [
            partial(null_panel, analysis, "joint", bundle, f"{shortened(bundle)}\n")
            for bundle in analysis.tested.index
        ],
        null_legend(),
        heading="Null distribution of each bundle's test",
    )

"""Figures of how classifiers did on held-out scans."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from sklearn.metrics import roc_curve

from dmri_dcnn.report.canvas import FAINT, INK, Picture, draw, line_style, shortened
from dmri_dcnn.stats.design import Indices
from dmri_dcnn.stats.metrics import Round, confusion

Rounds = Mapping[str, Sequence[Round]]

_MOST_BARS = 12
_BARS = "#8a97a3"


def _roc_panel(level: str, label: int, labels: Indices, rounds: Rounds, axes: Axes) -> None:
    rates = np.linspace(0, 1, 501)
    axes.plot([0, 1], [0, 1], color=FAINT, linewidth=0.8)
    for index, runs in enumerate(rounds.values()):
        curves = [roc_curve(labels[r.rows] == label, r.probabilities[:, label])[:2] for r in runs]
        mean = np.mean([np.interp(rates, *curve) for curve in curves], axis=0)
        axes.plot([0, *rates], [0, *mean], **line_style(index))
    axes.set(title=shortened(level), xlabel="1 - specificity", ylabel="Sensitivity", aspect=1)


def roc_curves(levels: Sequence[str], labels: Indices, rounds: Rounds) -> Picture:
    positive = list(enumerate(levels))[len(levels) == 2 :]
    return draw(
        "roc",
        "Sensitivity at each specificity, for the named class against the rest, as a mean over "
        "the rounds of testing.",
        [partial(_roc_panel, level, label, labels, rounds) for label, level in positive],
        [
            *((Line2D([], [], **line_style(index)), name) for index, name in enumerate(rounds)),
            (Line2D([], [], color=FAINT, linewidth=0.8), "chance"),
        ],
        heading="ROC curves of held-out scans",
        columns=2 if len(positive) in (1, 4) else 3,
    )


def _confusion_panel(name: str, levels: Sequence[str], counts: np.ndarray, axes: Axes) -> None:
    shares = counts / counts.sum(1, keepdims=True)
    axes.imshow(shares, cmap="Greys", vmin=0, vmax=1)
    for (row, column), share in np.ndenumerate(shares):
        colour = "white" if share > 0.55 else INK
        text = f"{share:.0%}" + (f"\n({counts[row, column]:.3g})" if len(levels) < 4 else "")
        axes.text(column, row, text, ha="center", va="center", color=colour, size=6)
    names = [shortened(level, 12) for level in levels]
    axes.set_xticks(range(len(levels)), names, rotation=30 * (len(levels) > 2))
    axes.set_yticks(range(len(levels)), names)
    axes.set(title=name, xlabel="Predicted", ylabel="True")


def confusion_matrices(levels: Sequence[str], labels: Indices, rounds: Rounds) -> Picture:
    return draw(
        "confusion",
        "The share of each true class that got each prediction. In brackets, the mean number of "
        "scans in one round of testing.",
        [
            partial(_confusion_panel, name, levels, confusion(labels, runs))
            for name, runs in rounds.items()
        ],
        [(Patch(color=INK), "all of a true class"), (Patch(fc="white", ec=FAINT), "none of it")],
        heading="Predictions for held-out scans, by true class",
        columns=3,
        margins=(0.85, 0.3, 0.7),
    )


def _contribution_panel(name: str, table: pd.DataFrame, axes: Axes) -> None:
    shown = table.head(_MOST_BARS)[::-1]
    axes.barh(range(len(shown)), 100 * shown["share"].fillna(0), color=_BARS)
    axes.set_yticks(range(len(shown)), [shortened(bundle, 26) for bundle in shown["bundle"]])
    axes.set(title=name, xlabel="Share of the logits' variance (%)")


def contribution_bars(tables: Mapping[str, pd.DataFrame]) -> Picture:
    return draw(
        "contributions",
        f"How much of the variation in held-out scans' logits each bundle gave; at most the "
        f"{_MOST_BARS} largest.",
        [partial(_contribution_panel, name, table) for name, table in tables.items()],
        [(Patch(color=_BARS), "held-out scans")],
        heading="Each bundle's contribution",
        columns=2,
        margins=(1.4, 0.25, 0.4),
    )

"""Where each bundle lies, which end is node 0, and where along it the nodes are significant."""

from collections.abc import Mapping
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D

from dmri_dcnn.diffusion.scalars import Array
from dmri_dcnn.report.analysis import ALPHA, Analysis
from dmri_dcnn.report.canvas import ALERT, FAINT, INK, Picture, draw
from dmri_dcnn.report.profiles import bundle_title

_VIEWS = {(0, 1): "axial", (0, 2): "coronal", (1, 2): "sagittal"}
_SIDES = (("L", "R"), ("P", "A"), ("I", "S"))
_FIRST: dict = {"marker": "o", "color": INK, "markerfacecolor": "white", "linestyle": ""}
_LAST: dict = {"marker": "s", "color": INK, "markersize": 4.5, "linestyle": ""}
_SIGNIFICANT: dict = {"color": ALERT, "linewidth": 5, "solid_capstyle": "round"}


def _plane(line: Array) -> tuple[int, int]:
    """Choose the two axes to draw: the one that names the ends, and the longest other one."""
    extent = np.nanmax(line, 0) - np.nanmin(line, 0)
    extent[np.abs(line[-1] - line[0]).argmax()] = np.inf
    across, up = sorted(np.argsort(extent)[1:].tolist())
    return across, up


def _frame(axes: Axes, points: Array) -> None:
    """Set the same scale on both axes, with room for the labels of the ends."""
    low, high = np.nanmin(points, 0), np.nanmax(points, 0)
    size = np.array(axes.bbox.size)
    reach = 0.82 * size * ((high - low) / size).max()
    xlim, ylim = np.column_stack([-reach, reach]) + (low + high)[:, None] / 2
    axes.set(xlim=xlim, ylim=ylim, xticks=[], yticks=[])
    axes.spines[:].set(visible=True, color=FAINT)


def _panel(analysis: Analysis, lines: Mapping[str, Array], bundle: str, axes: Axes) -> None:
    plane = _plane(lines[bundle])
    flat = {name: line[:, plane] for name, line in lines.items()}
    curve, nodes = flat[bundle], analysis.along(bundle).index
    axes.add_collection(LineCollection(list(flat.values()), colors=FAINT, linewidths=0.6))
    for start, stop in analysis.stretches(bundle):
        stretch = curve[start - nodes[0] : stop - nodes[0] + 1]
        axes.plot(*stretch.T, marker="o", markersize=4, **_SIGNIFICANT)
    axes.plot(*curve.T, color=INK)
    names = analysis.ends(bundle) or ("", "")
    for end, other, marker, name in (0, -1, _FIRST, names[0]), (-1, 0, _LAST, names[1]):
        axes.plot(*curve[end], **marker)
        outward = curve[end] - curve[other]
        sideways = abs(outward[0]) > abs(outward[1])
        side = "left" if outward[0] > 0 else "right"
        label = axes.annotate(
            f"{nodes[end]}\n{name}" if sideways else f"{nodes[end]} {name}",
            curve[end],
            (0, 5 if sideways or outward[1] > 0 else -5),
            textcoords="offset points",
            ha=side if sideways else "center",
            va="bottom" if sideways or outward[1] > 0 else "top",
            size=6.5,
        )
        label.set_bbox({"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 0.5})
    (left, right), (down, up) = (_SIDES[axis] for axis in plane)
    for letter, x, y in (left, 0.03, 0.5), (right, 0.97, 0.5), (down, 0.5, 0.04), (up, 0.5, 0.955):
        axes.text(x, y, letter, transform=axes.transAxes, ha="center", va="center", color="#666")
    axes.set_title(f"{bundle_title(analysis, bundle)}, {_VIEWS[plane]}")
    _frame(axes, np.vstack(list(flat.values())))


def anatomy(analysis: Analysis) -> Picture | None:
    """Draw the bundles in anatomical space; None for a study without coordinates."""
    lines = {
        name: analysis.along(name)[["x", "y", "z"]].to_numpy(float)
        for name in analysis.tested.index
        if analysis.ends(name)
    }
    if not lines:
        return None
    frame = (
        "from the table's x, y and z, which are taken to point right, anterior and superior"
        if analysis.source == "profiles"
        else "in the cohort's common frame"
    )
    return draw(
        "anatomy",
        f"Each bundle's mean centre line, {frame}, with the other tested bundles in grey. The ends "
        f"carry their node number and anatomical name. Letters at the edges mark left, right, "
        f"posterior, anterior, inferior and superior; the subject's left is on the left.",
        [partial(_panel, analysis, lines, bundle) for bundle in lines],
        [
            (Line2D([], [], **_FIRST), "first node"),
            (Line2D([], [], **_LAST), "last node"),
            (Line2D([], [], **_SIGNIFICANT), f"node p_fwe ≤ {ALPHA}"),
        ],
        heading="The bundles in anatomical space",
        margins=(0.08, 0.36, 0.08),
    )

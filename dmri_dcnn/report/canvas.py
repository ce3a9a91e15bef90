"""Grids of panels at the width of a journal's page, as PNG and PDF."""

import io
import textwrap
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from matplotlib import style
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

Panel = Callable[[Axes], None]

INK, SHADE, FAINT, ALERT = "#1a1a1a", "#dedede", "#b4b4b4", "#D55E00"

_WIDTH_INCHES = 7.2
_LINE_INCHES = 0.19
_LETTERS = 130
_DPI = 200
_STYLE = {
    # Names are text: a dollar sign in one must not start a formula.
    "text.parse_math": False,
    "font.size": 7,
    "axes.titlelocation": "left",
    "axes.titley": 1.0,
    "axes.titlepad": 4,
    "hatch.linewidth": 0.6,
    "axes.labelpad": 2,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-4, 5),
    "lines.linewidth": 1.2,
    "legend.frameon": False,
    "legend.handlelength": 3,
    "pdf.fonttype": 42,
    **{f"{axis}tick.labelsize": 6.5 for axis in "xy"},
    **{f"{axis}tick.major.{part}": 2 for axis in "xy" for part in ("size", "pad")},
    **{f"{axis}tick.major.width": 0.6 for axis in "xy"},
}
# Okabe and Ito's colours. The dashes alone tell the groups apart.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = ((), (4, 1.5), (1, 1.2), (5, 1.2, 1, 1.2), (9, 2), (4, 1, 1, 1, 1, 1), (2, 3))
_MARKERS = ("", "o", "^", "s", "x")


@dataclass(frozen=True)
class Picture:
    """A figure with its caption, as PNG and PDF."""

    name: str
    caption: str
    png: bytes
    pdf: bytes

    def save(self, stem: Path) -> None:
        """Write the figure as ``stem`` with the suffixes .png and .pdf."""
        Path(f"{stem}.png").write_bytes(self.png)
        Path(f"{stem}.pdf").write_bytes(self.pdf)


def line_style(index: int) -> dict:
    """Return the line style of the group at this position among the levels."""
    turn, place = divmod(index, len(_DASHES))
    return {
        "color": _COLOURS[place],
        "linestyle": (0, _DASHES[place]) if place else "solid",
        "marker": _MARKERS[turn % len(_MARKERS)],
        "markersize": 3,
        "markevery": 0.2,
    }


def shortened(name: str, most: int = 30) -> str:
    """Shorten a name to one line, cutting its middle, since names often differ at one end."""
    name = " ".join(name.split())
    return name if len(name) <= most else f"{name[: most // 2]}…{name[1 - most // 2 :]}"


def columns_for(count: int) -> int:
    """Return the number of columns in a grid of ``count`` panels."""
    return min(count, 2 if count == 4 else 3 if count <= 9 else 4)


def _entries_per_row(labels: Sequence[str]) -> int:
    widths = [len(label) + 11 for label in labels]  # In letters, with the key and the gap.
    return len(labels) if sum(widths) <= _LETTERS else max(1, _LETTERS // max(widths))


def _fit_title(axes: Axes, inches: float) -> None:
    title = axes.get_title("left")
    longest = max(map(len, title.split("\n"))) or 1
    axes.set_title(title, size=min(7.5, 72 * inches / (0.55 * longest)))


def draw(
    name: str,
    caption: str,
    panels: Sequence[Panel],
    legend: Sequence[tuple[Artist, str]],
    *,
    heading: str,
    columns: int | None = None,
    margins: tuple[float, float, float] = (0.52, 0.36, 0.4),
) -> Picture:
    """Draw a grid of panels with a heading and a legend.

    ``margins`` are the inches left of, above and below each panel.

    Panels are placed by arithmetic: a layout engine would draw everything twice more.
    """
    columns = columns or columns_for(len(panels))
    left, above, below = margins
    cell = (_WIDTH_INCHES - 0.08) / columns
    wide, tall = cell - left - 0.05, min(0.72 * (cell - left), 2.2)
    labels = [shortened(label, 60) for _, label in legend]
    per_row = _entries_per_row(labels)
    lines = textwrap.wrap(heading, 100)
    title = _LINE_INCHES * len(lines) + 0.04
    top = title + _LINE_INCHES * -(-len(labels) // per_row)
    height = top + -(-len(panels) // columns) * (above + tall + below)
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        # A letter that the font lacks shows as a box; the page's text still has it.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure((_WIDTH_INCHES, height))
        figure.text(0.01, 1 - 0.06 / height, "\n".join(lines), va="top", size=8, weight="bold")
        figure.legend(
            [handle for handle, _ in legend],
            labels,
            loc="upper left",
            bbox_to_anchor=(0.04, height - title),
            bbox_transform=figure.dpi_scale_trans,
            borderaxespad=0,
            ncols=per_row,
        )
        for index, panel in enumerate(panels):
            row, column = divmod(index, columns)
            bottom = height - top - (row + 1) * (above + tall + below) + below
            x, width = (column * cell + left) / _WIDTH_INCHES, wide / _WIDTH_INCHES
            panel(axes := figure.add_axes((x, bottom / height, width, tall / height)))
            _fit_title(axes, wide + 0.12)
        png, pdf = io.BytesIO(), io.BytesIO()
        figure.savefig(png, format="png", dpi=_DPI)
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return Picture(name, caption, png.getvalue(), pdf.getvalue())

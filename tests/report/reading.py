"""Read a report back, as a browser would."""

import io
from collections import defaultdict
from html.parser import HTMLParser


class Page(HTMLParser):
    """``text`` and ``tables`` are by id, and a table is rows of cells with the header first."""

    def __init__(self, folder):
        super().__init__()
        self.text, self.tables, self.tags, self.links = defaultdict(str), {}, set(), []
        self._open = []
        self.source = (folder / "report.html").read_text(encoding="utf-8")
        self.feed(self.source)

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self.tags.add(tag)
        self.links += [attributes[name] for name in ("src", "href") if name in attributes]
        if tag not in ("img", "meta"):
            self._open.append((tag, attributes.get("id")))
        if tag == "table":
            self._rows = self.tables[attributes["id"]] = []
        elif tag == "tr":
            self._rows.append([])
        elif tag in ("td", "th"):
            self._rows[-1].append("")

    def handle_endtag(self, tag):
        assert self._open.pop()[0] == tag

    def handle_data(self, data):
        for name in {name for _, name in self._open}:
            self.text[name] += data
        if self._open and self._open[-1][0] in ("td", "th"):
            self._rows[-1][-1] += data

    def rows(self, name):
        """A table's rows by their first cell, and their cells by column."""
        header, *rows = self.tables[name]
        return {row[0]: dict(zip(header, row, strict=False)) for row in rows}


def as_pdf(figure):
    """Render a figure that the ``figures`` fixture has spared."""
    figure.canvas.print_figure(file := io.BytesIO(), format="pdf")
    return file.getvalue()


def panel(figure, title):
    (titled,) = (axes for axes in figure.axes if axes.get_title("left").startswith(title))
    return titled


def shaded(axes):
    """The nodes under a panel's grey stretches."""
    spans = [(patch.get_x(), patch.get_x() + patch.get_width()) for patch in axes.patches]
    return [node for start, stop in spans for node in range(round(start + 0.5), round(stop + 0.5))]

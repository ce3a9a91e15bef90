"""The report and its figures, within a folder of results."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from dmri_dcnn.io.store.atomic import clear_drafts, new_file
from dmri_dcnn.io.store.provenance import key_of
from dmri_dcnn.io.store.study import file_name

REPORT = "report.html"

_FIGURES = "figures"
_LIST = ".written"
"""Names the figures that are ours to delete; the user may keep others beside them."""
_LONGEST_STEM = 120


def figure_stem(name: str) -> str:
    """A figure's file name without its suffix, whatever text its name holds."""
    stem = file_name(name)
    return stem if len(stem) <= _LONGEST_STEM else f"{stem[:_LONGEST_STEM]}_{key_of(name)[:8]}"


def remove_report(folder: Path) -> None:
    (folder / REPORT).unlink(missing_ok=True)
    figures = folder / _FIGURES
    if (figures / _LIST).is_file():
        written = {*(figures / _LIST).read_text(encoding="utf-8").splitlines(), _LIST}
        for file in [file for file in figures.iterdir() if file.name in written]:
            file.unlink()
        with suppress(OSError):
            figures.rmdir()


def finished_report(folder: Path) -> Path | None:
    """The page is written last, and removed before the results that it describes are replaced."""
    clear_drafts(folder / REPORT)
    return folder / REPORT if (folder / REPORT).is_file() else None


def write_report(folder: Path, page: str, figures: Mapping[str, bytes]) -> Path:
    """``figures`` are by file name. Returns the page's path."""
    remove_report(folder)
    files = {f"{_FIGURES}/{_LIST}": "\n".join(figures).encode()}
    files |= {f"{_FIGURES}/{name}": content for name, content in figures.items()}
    for name, content in (files | {REPORT: page.encode()}).items():
        with new_file(folder / name) as draft:
            draft.write_bytes(content)
    return folder / REPORT

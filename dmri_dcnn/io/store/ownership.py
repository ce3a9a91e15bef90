"""The one rule for every writer: replace only the files that the result's own sidecar lists.

A sidecar arrives before its files and leaves after them, so the rule holds after a kill too.
"""

import logging
import shutil
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from dmri_dcnn.errors import InputError
from dmri_dcnn.io.store.sidecars import parse_sidecar
from dmri_dcnn.listing import listing

EARLIER = "earlier"
"""The subfolder that replaced results move to."""

log = logging.getLogger(__name__)


def _unlisted_by_first_release(sidecar: Path) -> list[str]:
    """Return the files that release 0.1 wrote without this sidecar."""
    figures, table = sidecar.parent / "figures/.written", sidecar.with_suffix("")
    if sidecar.name == "report.json" and figures.is_file():
        drawn = (f"figures/{name}" for name in figures.read_text(encoding="utf-8").splitlines())
        return ["report.html", *drawn, "figures/.written"]
    is_measures = table.name == "resampling.tsv" and table.is_file()
    return [table.name] if is_measures and b"\tlikeness\tcoverage\t" in table.read_bytes() else []


def _main_first(names: Iterable[str], sidecar: Path) -> list[str]:
    """Put first the file that scripts look for, such as pvalues.tsv beside pvalues.json."""
    return sorted(names, key=lambda name: not name.startswith(sidecar.stem))


def _listed(sidecar: Path) -> list[str]:
    if not sidecar.exists() or not sidecar.stat().st_size:
        return _unlisted_by_first_release(sidecar)
    if (record := parse_sidecar(sidecar)) is None:
        raise InputError(
            f"{sidecar} is damaged or is another program's, so the files beside it may be yours. "
            f"Move that folder's files away, or choose another --out."
        )
    # A study from elsewhere must not be able to name files outside the folder.
    inside = (name for name in record["outputs"] if not {"..", "/"} & {*Path(name).parts})
    return _main_first(inside, sidecar)


def require_ours(sidecar: Path, names: Iterable[str], inputs: Iterable[Path] = ()) -> None:
    """Raise `InputError` if writing these names beside the sidecar would cost the user a file."""
    folder, listed = sidecar.parent, _listed(sidecar)
    names = [*names]
    if listed and sidecar.stem in names and sidecar.stem not in listed:
        names.append(sidecar.name)  # It is another result's, as model.json is for --out model.
    present = [name for name in dict.fromkeys([*names, *listed]) if (folder / name).exists()]
    if others := [
        name for name in present if name not in listed and (folder / name).stat().st_size
    ]:
        raise InputError(
            f"{folder} holds {listing(others)}, which this command did not write and would "
            f"replace. Move that away, or choose another --out."
        )
    for source in filter(Path.exists, inputs if present else ()):
        if any(source.samefile(folder / name) for name in present):
            raise InputError(
                f"{source} is one of the inputs, and the result would replace it. Give the study, "
                f"or --out, a place of its own."
            )


def remove_outputs(sidecar: Path, keep_in: Path | None = None) -> None:
    """Remove a sidecar and the files that it lists, or move them to the folder ``keep_in``."""
    for name in [*_listed(sidecar), sidecar.name]:
        if keep_in and (sidecar.parent / name).is_file():
            (keep_in / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(sidecar.parent / name, keep_in / name)
        (sidecar.parent / name).unlink(missing_ok=True)
        if "/" in name:
            with suppress(OSError):
                (sidecar.parent / name).parent.rmdir()


def set_aside(dated_by: Path, sidecars: Sequence[Path]) -> None:
    """Move results to a folder below ``earlier``, named after the sidecar ``dated_by``."""
    if (record := parse_sidecar(dated_by)) and any(map(_listed, sidecars)):
        written = time.strftime("%Y-%m-%d_%H%M%S", time.localtime(dated_by.stat().st_mtime))
        folder = dated_by.parent / EARLIER / f"{written}_{record['key'][:6]}"
        for sidecar in sidecars:
            remove_outputs(sidecar, folder)
        log.info("What was there before has moved to %s.", folder)


def move_in(draft: Path, sidecar: Path, names: Iterable[str]) -> None:
    """Replace a result by the one in ``draft``. Its main file leaves first and arrives last."""
    remove_outputs(sidecar)
    for name in [sidecar.name, *reversed(_main_first(names, sidecar))]:
        (sidecar.parent / name).parent.mkdir(exist_ok=True)
        shutil.move(draft / name, sidecar.parent / name)

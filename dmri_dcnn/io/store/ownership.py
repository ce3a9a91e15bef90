"""The one rule for every writer: replace only the files that the result's own sidecar lists.

One that has changed since may be the user's, and moves aside.
A sidecar arrives before its files and leaves after them, so the rule holds after a kill too.
"""

import itertools
import logging
import shutil
import time
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from dmri_dcnn.errors import InputError
from dmri_dcnn.io.store.sidecars import fingerprint, parse_sidecar
from dmri_dcnn.io.store.study import SETTINGS
from dmri_dcnn.listing import listing

EARLIER = "earlier"
"""The subfolder that replaced results move to."""
_STAGES = (
    *("tensors", "odfs", "bundles", "samples", "sequences", "tests"),
    *("template", "signals", "harmonization", "folds", "predictions"),
)
_STAGE_SIDECARS = ("record.json", "tensor.json", "odf.json")

log = logging.getLogger(__name__)


def _is_kept_work(sidecar: Path) -> bool:
    """Return whether a sidecar is a stage's in a study, where nothing may block the work."""
    return sidecar.name in _STAGE_SIDECARS and any(
        folder.name in _STAGES and (folder.parent / SETTINGS).is_file()
        for folder in sidecar.absolute().parents
    )


def _holds(file: Path, text: str) -> bool:
    return file.is_file() and text.encode() in file.read_bytes()


def _unlisted_by_first_release(sidecar: Path) -> list[str]:
    """Return the files that release 0.1 wrote without this sidecar."""
    figures, table = sidecar.parent / "figures/.written", sidecar.with_suffix("")
    if sidecar.name == "report.json":
        page = ["report.html"] * _holds(sidecar.with_suffix(".html"), "· dmri-dcnn</title>")
        if not figures.is_file():
            return page
        drawn = (f"figures/{name}" for name in figures.read_text(encoding="utf-8").splitlines())
        return [*page, *drawn, "figures/.written"]
    is_measures = table.name == "resampling.tsv" and _holds(table, "\tlikeness\tcoverage\t")
    return [table.name] * is_measures


def _main_first(names: Iterable[str], sidecar: Path) -> list[str]:
    """Put first the file that scripts look for, such as pvalues.tsv beside pvalues.json."""
    return sorted(names, key=lambda name: not name.startswith(sidecar.stem))


def _listed(sidecar: Path) -> list[str]:
    if not sidecar.exists() or not sidecar.stat().st_size:
        return _unlisted_by_first_release(sidecar)
    if (record := parse_sidecar(sidecar)) is None:
        if _is_kept_work(sidecar):
            return []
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
    others = [name for name in present if name not in listed and (folder / name).stat().st_size]
    if others and not _is_kept_work(sidecar):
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


def earlier_folder(beside: Path, names: Sequence[str], dated_by: Path) -> Path:
    """Return a folder below ``earlier`` that is named after a file, and has none of the names."""
    label = time.strftime("%Y-%m-%d_%H%M%S", time.localtime(dated_by.stat().st_mtime))
    if record := parse_sidecar(dated_by) if dated_by.suffix == ".json" else None:
        label += f"_{record['key'][:6]}"
    folders = (beside / EARLIER / (f"{label}_{n}" if n > 1 else label) for n in itertools.count(1))
    return next(f for f in folders if not any((f / name).exists() for name in names))


def set_aside(dated_by: Path, sidecars: Sequence[Path]) -> None:
    """Move results to a folder below ``earlier``, named after ``dated_by`` if that is left."""
    names = [name for sidecar in sidecars for name in _listed(sidecar)]
    left = [*filter(Path.is_file, [dated_by, *sidecars, *(dated_by.parent / n for n in names)])]
    if names and left:
        folder = earlier_folder(dated_by.parent, names, left[0])
        for sidecar in sidecars:
            remove_outputs(sidecar, folder)
        log.info("What was there before has moved to %s.", folder)


def _spare_others(sidecar: Path, names: Iterable[str]) -> None:
    """Move aside the files about to be replaced that are not as the sidecar describes them."""
    folder, record, listed = sidecar.parent, parse_sidecar(sidecar), _listed(sidecar)

    def is_expendable(name: str) -> bool:
        if not (file := folder / name).is_file() or not (size := file.stat().st_size):
            return True
        if not record or name == sidecar.name:
            return bool(record) or name in listed
        digest = record.get("digests", {}).get(name)
        same_size = size == record["outputs"].get(name)
        return same_size and (not digest or digest == fingerprint(file)["sha256"])

    if others := sorted(itertools.filterfalse(is_expendable, {*names, *listed, sidecar.name})):
        kept = earlier_folder(folder, others, folder / others[0])
        for name in others:
            (kept / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(folder / name, kept / name)
        log.warning("Not known to be this command's, so moved to %s: %s.", kept, listing(others))


def move_in(draft: Path, sidecar: Path, names: Collection[str]) -> None:
    """Replace a result by the one in ``draft``. Its main file leaves first and arrives last."""
    _spare_others(sidecar, names)
    remove_outputs(sidecar)
    for name in [sidecar.name, *reversed(_main_first(names, sidecar))]:
        (sidecar.parent / name).parent.mkdir(exist_ok=True)
        shutil.move(draft / name, sidecar.parent / name)

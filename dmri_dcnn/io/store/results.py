"""A folder of test results."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from dmri_dcnn.diffusion.scalars import Array
from dmri_dcnn.errors import InputError
from dmri_dcnn.io.formats.tables import write_table
from dmri_dcnn.io.store.atomic import new_folder, sole_writer
from dmri_dcnn.io.store.content import content_key, program_key
from dmri_dcnn.io.store.ownership import require_ours
from dmri_dcnn.io.store.provenance import (
    Record,
    fingerprint,
    make_record,
    read_record,
    work_key,
    write_record,
)
from dmri_dcnn.io.store.report import REPORT, remove_report

_RECORD, _MARKER = "pvalues.json", "pvalues.tsv"
_NAMES = ("bundle", "participant_id")
_OTHER_TEXT = ("group", "reference", "reason", "note", "flags", "driver")


@dataclass(frozen=True)
class StoredResults:
    """``nulls`` is as `write_results` takes it."""

    record: Record
    pvalues: pd.DataFrame
    nodes: pd.DataFrame
    subjects: pd.DataFrame
    nulls: dict[str, dict[str, Array]]


def _intact_record(folder: Path) -> Record | None:
    record = read_record(folder / _RECORD)
    digests = record.get("digests", {}) if record else {}
    same = all(fingerprint(folder / name)["sha256"] == own for name, own in digests.items())
    return record if digests and same else None


def require_room_for_results(folder: Path) -> None:
    report = () if (folder / _RECORD).exists() else (REPORT,)
    require_ours(folder, _RECORD, (_MARKER, "nodes.tsv", "subjects.tsv", "null.npz", *report))


def write_results(
    folder: Path,
    tables: Mapping[str, pd.DataFrame],
    nulls: Mapping[str, Mapping[str, Array]],
    options: Mapping[str, object],
    inputs: Record,
    **summary: object,
) -> None:
    """``nulls`` holds, by test and then by bundle, one statistic per relabelling.

    A folder that already holds these very results is left as it is, with its report.
    """
    content = content_key(tables, nulls, work_key(options, inputs), summary, program_key())
    with sole_writer(folder / _MARKER):
        if (_intact_record(folder) or {}).get("content_key") == content:
            return
        summary["content_key"] = content
        with new_folder(folder, marker=_MARKER) as draft:
            for name, table in tables.items():
                write_table(draft / f"{name}.tsv", table)
            bundles = list(nulls["joint"])
            absent = np.full_like(nulls["joint"][bundles[0]], np.nan)
            arrays = {
                test: np.array([own.get(name, absent) for name in bundles])
                for test, own in nulls.items()
            }
            np.savez(draft / "null.npz", allow_pickle=False, bundles=np.array(bundles), **arrays)
            files = sorted(draft.iterdir())
            digests = {file.name: fingerprint(file)["sha256"] for file in files}
            write_record(
                draft / _RECORD, make_record(options, inputs, files, digests=digests, **summary)
            )
            remove_report(folder)  # It would describe the results that these replace.


@contextmanager
def still_holding(folder: Path, results: StoredResults) -> Iterator[None]:
    """Keep the results from being replaced during the block; raise if they already have been."""
    with sole_writer(folder / _MARKER):
        if read_record(folder / _RECORD) != results.record:
            raise InputError(f"Another test has replaced the results in {folder}. Run again.")
        yield


def find_results(root: Path) -> list[Path]:
    return sorted(path.parent for path in root.glob(f"[!.]*/{_RECORD}"))


def _read_table(path: Path) -> pd.DataFrame:
    """Names come back as they were: not as numbers, gaps, or text made safe for spreadsheets."""
    columns = pd.read_csv(path, sep="\t", nrows=0).columns
    table = pd.read_csv(
        path,
        sep="\t",
        dtype=dict.fromkeys((*_NAMES, *_OTHER_TEXT), object),
        keep_default_na=False,
        na_values={name: ["n/a"] for name in columns if name not in _NAMES},
    )
    for name in columns.intersection([*_NAMES, *_OTHER_TEXT]):
        table[name] = table[name].replace(r"^'(?=[-+=@])", "", regex=True)
    return table


def read_results(folder: Path) -> StoredResults:
    """Raises `InputError` unless every file is as it was written."""
    if not (folder / _RECORD).is_file():
        raise InputError(f"{folder} holds no results. Name a folder that permtest wrote.")
    if (record := _intact_record(folder)) is None:
        raise InputError(
            f"The files in {folder} are not as this release's permtest writes them. Run it again."
        )
    with np.load(folder / "null.npz") as file:
        stored = dict(file)
    bundles = stored.pop("bundles").tolist()
    nulls = {
        test: {
            name: row for name, row in zip(bundles, rows, strict=True) if not np.isnan(row).all()
        }
        for test, rows in stored.items()
    }
    pvalues, nodes, subjects = (
        _read_table(folder / f"{name}.tsv") for name in ("pvalues", "nodes", "subjects")
    )
    return StoredResults(record, pvalues, nodes, subjects, nulls)

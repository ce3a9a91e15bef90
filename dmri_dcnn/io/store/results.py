"""A folder of test results."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NotRequired

import numpy as np
import pandas as pd

from dmri_dcnn.diffusion.scalars import Array
from dmri_dcnn.errors import InputError
from dmri_dcnn.io.formats.tables import write_table
from dmri_dcnn.io.store.sidecars import Json, Sidecar, read_sidecar
from dmri_dcnn.io.store.study import Study

RESULTS, REPORT = "pvalues.json", "report.json"
"""The sidecars of the results, and of their report."""
TABLES = ("pvalues", "nodes", "subjects", "measures", "overall")
FILES = (*(f"{name}.tsv" for name in TABLES), "null.npz")

_NAMES = ("bundle", "participant_id", "measure")
_OTHER_TEXT = ("group", "reference", "reason", "note", "flags", "driver")


class ResultsRecord(Sidecar):
    """How a test was run. ``selection`` and ``sequences_key`` tell whether it is still current."""

    seed: int
    levels: list[str]
    notes: list[str]
    scheme: str
    scan_covariates: list[str]
    dcnn_share: float
    measures: NotRequired[list[str]]
    noise_from_other_bundles: NotRequired[bool]
    selection: NotRequired[Json]
    failed_scans: list[str]
    sequences_key: str
    family: Json
    first_and_last_node: Json


@dataclass(frozen=True)
class Results:
    """The results of a permutation test.

    Attributes
    ----------
    pvalues, nodes, subjects, measures, overall
        The tables of the files with these names: a row per bundle, per node, per bundle and scan,
        per bundle and measure, and one for all bundles. Release 0.1 has only the first three.
    nulls
        By test and then by bundle, the statistic of every permutation, the observed one first.
    record
        How the test was run, as in ``pvalues.json``.
    folder
        Where the results are stored, if they are.
    """

    pvalues: pd.DataFrame
    nodes: pd.DataFrame
    subjects: pd.DataFrame
    measures: pd.DataFrame
    overall: pd.DataFrame
    nulls: Mapping[str, Mapping[str, Array]]
    record: ResultsRecord
    folder: Path | None = None


def selection(study: Study) -> Json:
    """Return the settings in study.toml that decide who is tested, even if the inputs are gone."""
    by_bundle = {scan: sorted(names) for scan, names in study.exclude_bundles.items()}
    return {
        "id_column": study.id_column,
        "exclude": sorted(study.exclude),
        "exclude_bundles": by_bundle,
    }


def write_results(results: Results, folder: Path) -> ResultsRecord:
    """Write the tables and the null distributions, and return the record for their sidecar."""
    for name in TABLES:
        write_table(folder / f"{name}.tsv", getattr(results, name))
    bundles = list(results.nulls["joint"])
    absent = np.full_like(results.nulls["joint"][bundles[0]], np.nan)
    arrays = {
        test: np.array([nulls.get(name, absent) for name in bundles])
        for test, nulls in results.nulls.items()
    }
    np.savez(folder / "null.npz", allow_pickle=False, bundles=np.array(bundles), **arrays)
    return results.record


def _read_table(path: Path) -> pd.DataFrame:
    """Read names back as they were: not as numbers, gaps, or text made safe for spreadsheets."""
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


def read_results(folder: Path) -> Results:
    """Read a folder of results. Raises `InputError` unless every file is as it was written."""
    if not (folder / RESULTS).is_file():
        raise InputError(f"{folder} holds no results. Name a folder that permtest wrote.")
    if (record := read_sidecar(folder / RESULTS, verify=True)) is None:
        raise InputError(f"The files in {folder} are not as permtest wrote them. Run it again.")
    with np.load(folder / "null.npz") as file:
        stored = dict(file)
    bundles = stored.pop("bundles").tolist()
    nulls = {
        test: {
            name: row for name, row in zip(bundles, rows, strict=True) if not np.isnan(row).all()
        }
        for test, rows in stored.items()
    }
    files = {name: f"{name}.tsv" for name in TABLES}
    tables = {
        name: _read_table(folder / file) if file in record["outputs"] else pd.DataFrame()
        for name, file in files.items()
    }
    return Results(**tables, nulls=nulls, record=record, folder=folder)

"""A folder that holds a classifier's evaluation."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from dmri_dcnn.io.formats.tables import write_table
from dmri_dcnn.io.store.ownership import new_outputs
from dmri_dcnn.io.store.provenance import Record, read_record

_RECORD = "metrics.json"


def write_evaluation(
    folder: Path,
    tables: Mapping[str, pd.DataFrame],
    figures: Mapping[str, bytes],
    options: Mapping[str, object],
    inputs: Record,
    **summary: object,
) -> None:
    """``metrics`` is the first table. What is left of an earlier evaluation is removed."""
    names = [*(f"{name}.tsv" for name in tables), *figures]
    earlier = read_record(folder / _RECORD)
    with new_outputs(folder, _RECORD, names, options, inputs, **summary) as draft:
        for name, table in tables.items():
            write_table(draft / f"{name}.tsv", table)
        for name, content in figures.items():
            (draft / name).write_bytes(content)
    outdated = earlier["outputs"].keys() - names if earlier else set()
    for file in [file for file in folder.iterdir() if file.name in outdated]:
        file.unlink()

"""A folder that holds a classifier's evaluation."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from dmri_dcnn.io.atomic import new_folder
from dmri_dcnn.io.ownership import require_ours
from dmri_dcnn.io.provenance import Record, make_record, read_record, write_record
from dmri_dcnn.io.tables import write_table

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
    require_ours(folder, _RECORD, [*(f"{name}.tsv" for name in tables), *figures])
    earlier = read_record(folder / _RECORD)
    with new_folder(folder, marker="metrics.tsv") as draft:
        for name, table in tables.items():
            write_table(draft / f"{name}.tsv", table)
        for name, content in figures.items():
            (draft / name).write_bytes(content)
        record = make_record(options, inputs, sorted(draft.iterdir()), **summary)
        write_record(draft / _RECORD, record)
    outdated = earlier["outputs"].keys() - record["outputs"] if earlier else set()
    for file in [file for file in folder.iterdir() if file.name in outdated]:
        file.unlink()

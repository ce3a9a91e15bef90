"""A folder of test results."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from dmri_dcnn.diffusion.scalars import Array
from dmri_dcnn.io.atomic import new_folder
from dmri_dcnn.io.provenance import Record, make_record, write_record
from dmri_dcnn.io.tables import write_table


def write_results(
    folder: Path,
    tables: Mapping[str, pd.DataFrame],
    nulls: Mapping[str, Mapping[str, Array]],
    options: Mapping[str, object],
    inputs: Record,
    **summary: object,
) -> None:
    """``nulls`` holds, by test and then by bundle, one statistic per relabelling."""
    with new_folder(folder, marker="pvalues.tsv") as draft:
        for name, table in tables.items():
            write_table(draft / f"{name}.tsv", table)
        bundles = list(nulls["joint"])
        absent = np.full_like(nulls["joint"][bundles[0]], np.nan)
        arrays = {
            test: np.array([own.get(name, absent) for name in bundles])
            for test, own in nulls.items()
        }
        np.savez(draft / "null.npz", allow_pickle=False, bundles=np.array(bundles), **arrays)
        write_record(
            draft / "pvalues.json", make_record(options, inputs, sorted(draft.iterdir()), **summary)
        )

"""Real cohorts' profiles as arrays, with one scan from each person and each family."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from dmri_dcnn.diffusion.scalars import Array
from dmri_dcnn.measures import OF_TENSOR

_KEYS = ["subjectID", "sessionID", "tractID", "nodeID"]


@cache
def read_cohort(folder: Path) -> tuple[pd.DataFrame, list[str], dict[str, Array]]:
    """The people, the measures, and each bundle (people, nodes, measures) with NaN where missing.

    Nodes that over 5% of people lack are dropped, and long bundles keep every second node.
    """
    listing = next(path for path in sorted(folder.glob("*.?sv")) if path.stem != "nodes")
    people = pd.read_csv(listing, sep=None, engine="python")
    people = people.rename(columns={"participant_id": "subjectID"}).drop_duplicates("subjectID")
    people = people.drop_duplicates("family" if "family" in people else "subjectID")
    table = pd.read_csv(folder / "nodes.csv")
    if "sessionID" in table:
        table = table[table["sessionID"] == table["sessionID"].min()]
    measures = [name for name in OF_TENSOR if name in table]
    measures = measures or list(table.columns.difference(_KEYS))
    bundles = {}
    for name, rows in table.groupby("tractID"):
        wide = rows.pivot(index="subjectID", columns="nodeID", values=measures)
        values = wide.reindex(people["subjectID"]).to_numpy(float)
        values = np.where(values > 0, values, np.nan).reshape(len(people), len(measures), -1).mT
        known = np.isfinite(values).all(2)
        values = values[:, known[known.any(1)].mean(0) > 0.95]
        bundles[str(name)] = values[:, :: 2 if values.shape[1] > 60 else 1]
    return people.reset_index(drop=True), measures, bundles

"""A study's sequences as a long table, which ``init --profiles`` reads back."""

from pathlib import Path

import numpy as np
import pandas as pd

from dmri_dcnn.diffusion.sequences import BundleSequences
from dmri_dcnn.io.formats.tables import write_long_table
from dmri_dcnn.io.store.sidecars import Sidecar
from dmri_dcnn.kinds import KINDS
from dmri_dcnn.pipelines.execution.job import Job
from dmri_dcnn.pipelines.sequences.current import Sequences

_SCANS_PER_PIECE = 50


def _rows(bundle: BundleSequences) -> pd.DataFrame:
    places = bundle.places
    columns = {
        "subjectID": np.array(bundle.scans)[:, None],
        "tractID": np.array(bundle.name),
        "nodeID": places.pop("node"),
        **places,
        "measured": np.asarray(bundle.measured, dtype=int),
        **bundle.measures,
        **KINDS[bundle.kind].columns(bundle.points),
    }
    shape = bundle.points.shape[:2]
    return pd.DataFrame(
        {key: np.broadcast_to(cells, shape).ravel() for key, cells in columns.items()}
    )


def export(sequences: Sequences, out: Path) -> None:
    """Write the table, and its sidecar."""

    def write(draft: Path) -> Sidecar:
        pieces = (
            _rows(bundle.among(bundle.scans[first : first + _SCANS_PER_PIECE]))
            for bundle in sequences
            for first in range(0, len(bundle.scans), _SCANS_PER_PIECE)
        )
        write_long_table(draft / out.name, pieces)
        return {}

    inputs = sequences.inputs | sequences.cohort.tables
    Job("presentation", out.with_name(f"{out.name}.json"), {}, inputs, write).result(force=True)

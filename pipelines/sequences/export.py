"""A study's sequences as a long table, which ``init --profiles`` reads back."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from dmri_dcnn.diffusion.scalars import diffusivities
from dmri_dcnn.diffusion.sequences import BundleSequences
from dmri_dcnn.io.formats.tables import write_long_table
from dmri_dcnn.io.store.ownership import new_outputs
from dmri_dcnn.io.store.provenance import fingerprints
from dmri_dcnn.io.store.sequences import read_bundle, read_membership
from dmri_dcnn.pipelines.sequences.prepare import Prepared

_SCANS_PER_PIECE = 50


def _rows(bundle: BundleSequences) -> pd.DataFrame:
    scans, nodes = len(bundle.scans), len(bundle.nodes)
    place = np.full((nodes, 3), np.nan) if bundle.coordinates is None else bundle.coordinates
    columns = {
        "subjectID": np.repeat(bundle.scans, nodes),
        "tractID": np.repeat(bundle.name, scans * nodes),
        "nodeID": np.tile(bundle.nodes, scans),
        **dict(zip("xyz", np.tile(place.T, scans), strict=True)),
        "measured": np.asarray(bundle.measured, dtype=int).ravel(),
    }
    points = bundle.points.reshape(scans * nodes, *bundle.points.shape[2:])
    if bundle.fa is not None:
        columns["fa"] = bundle.fa.ravel()
    if bundle.kind == "tensor":
        columns |= diffusivities(np.linalg.eigvalsh(points))
        for row, column in zip(*np.triu_indices(3), strict=True):
            columns[f"d{'xyz'[row]}{'xyz'[column]}"] = points[:, row, column]
    elif bundle.kind == "odf":
        whole = np.tile(points, 2) / np.sqrt(2)
        columns |= {f"s{index}": values for index, values in enumerate(whole.T)}
    return pd.DataFrame(columns)


def export(prepared: Prepared, out: Path) -> None:
    def pieces() -> Iterator[pd.DataFrame]:
        for name in read_membership(prepared.sequences):
            bundle = read_bundle(prepared.sequences, name)
            # Stored sequences that could not be made again may predate an exclusion.
            wanted = {scan.id for scan in prepared.cohort.scans if name not in scan.failed_bundles}
            rows = np.flatnonzero([scan in wanted for scan in bundle.scans])
            for first in range(0, len(rows), _SCANS_PER_PIECE):
                yield _rows(bundle.select(rows[first : first + _SCANS_PER_PIECE]))

    inputs = fingerprints({"sequences": prepared.sequences})
    with new_outputs(out.parent, f"{out.name}.json", [out.name], {}, inputs) as draft:
        write_long_table(draft / out.name, pieces())

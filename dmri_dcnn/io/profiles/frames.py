"""Read profiles and participants from DataFrames and arrays, by the rules for files."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from dmri_dcnn.diffusion.scalars import to_components
from dmri_dcnn.diffusion.sequences import BundleSequences
from dmri_dcnn.errors import InputError
from dmri_dcnn.io.datasets.participants import Participants, join_participants, row_scans
from dmri_dcnn.io.datasets.scans import Scan
from dmri_dcnn.io.formats.tables import Frame, as_text
from dmri_dcnn.io.profiles.bundles import as_sequences
from dmri_dcnn.io.profiles.tables import COMPONENTS, read_group_table
from dmri_dcnn.stats.design import DesignSpec

_PROFILES = "The profiles table"


def _long(name: str, values: np.ndarray, ids: list[str]) -> pd.DataFrame:
    """Return one bundle's FA or tensors as rows of a long table."""
    columns = {"fa": values.ravel()}
    if values.shape[2:] == (3, 3):
        columns = dict(zip(COMPONENTS, to_components(values).reshape(-1, 6).T, strict=True))
    rows, nodes = np.indices(values.shape[:2]).reshape(2, -1)
    return pd.DataFrame({"scan": np.array(ids)[rows], "bundle": name, "node": nodes, **columns})


def _from_arrays(
    arrays: Mapping[str, np.ndarray], scans: list[Scan], data: str
) -> list[BundleSequences]:
    ids, named = [scan.id for scan in scans], {str(k): np.asarray(v) for k, v in arrays.items()}
    points = [(362,)] if data == "odf" else [(), (1,), (3, 3)]
    shapes = {values.shape[2:] for values in named.values()}
    for name, values in named.items():
        fits = values.ndim > 1 and len(values) == len(ids) and values.shape[2:] in points
        if not (fits and values.dtype.kind in "fiu" and len(shapes) == 1):
            raise InputError(
                f"{name} has the shape {values.shape}. Give numbers of one kind, with a row for "
                f"each of the {len(ids)} participants: (scans, nodes) for FA, (scans, nodes, 3, 3) "
                f"for tensors, or (scans, nodes, 362) with data='odf'."
            )
    if not named:
        raise InputError("There are no profiles. Give an array for each bundle.")
    if data == "odf":
        return [
            BundleSequences(name, data, ids, np.arange(values.shape[1]), _unit(values))
            for name, values in sorted(named.items())
        ]
    rows = pd.concat(
        [_long(name, values, ids) for name, values in named.items()], ignore_index=True
    )
    return as_sequences((scans, rows), _PROFILES)[1]


def _unit(roots: np.ndarray) -> np.ndarray:
    return roots / np.linalg.norm(roots, axis=-1, keepdims=True)


def read_frames(
    profiles: pd.DataFrame | Mapping[str, np.ndarray],
    participants: pd.DataFrame,
    id_column: str | None,
    spec: DesignSpec,
    data: str,
) -> tuple[list[Scan], list[BundleSequences], Participants, DesignSpec]:
    """Return the scans, their sequences, their participants, and ``spec`` with the columns' types.

    A categorical column is read as categories. If it is ordered, its first is the reference.
    """
    if isinstance(profiles, pd.DataFrame):
        if data != "tensor":
            raise InputError("Profile tables hold no ODFs. Give arrays, or drop data='odf'.")
        source = Frame(profiles, _PROFILES)
        scans, bundles = as_sequences(read_group_table(source), source)
        if participants.index.name is None and participants.index.dtype.kind == "O":
            participants = participants.rename_axis("id")
        table = Frame(participants, "The participants table")
    else:
        table, scans = row_scans(participants, id_column)
        bundles = _from_arrays(profiles, scans, data)
    typed = [str(name) for name in participants.select_dtypes("category")]
    categorical = [name for name in typed if name in spec.columns and name not in spec.continuous]
    spec = replace(spec, categorical=(*spec.categorical, *categorical))
    if spec.group in categorical and participants[spec.group].cat.ordered and not spec.levels:
        levels = participants[spec.group].dropna().sort_values()
        spec = replace(spec, levels=tuple(as_text(levels).unique()))
    return scans, bundles, join_participants(table, scans, id_column), spec

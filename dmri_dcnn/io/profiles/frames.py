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
from dmri_dcnn.io.profiles.bundles import Profiles, as_sequences
from dmri_dcnn.io.profiles.tables import COMPONENTS, read_group_table
from dmri_dcnn.measures import Offer, measure_name
from dmri_dcnn.settings import PermtestSettings
from dmri_dcnn.stats.design import DesignSpec

_PROFILES = "The profiles table"


def _long(name: str, values: np.ndarray, ids: list[str], measures: list[str]) -> pd.DataFrame:
    """Return one bundle's scalars or tensors as rows of a long table."""
    if values.shape[2:] == (3, 3):
        values, measures = to_components(values), [*COMPONENTS]
    rows, nodes = np.indices(values.shape[:2]).reshape(2, -1)
    columns = dict(zip(measures, values.reshape(len(rows), -1).T.astype(float), strict=True))
    return pd.DataFrame({"scan": np.array(ids)[rows], "bundle": name, "node": nodes, **columns})


def _from_arrays(
    arrays: Mapping[str, np.ndarray], scans: list[Scan], settings: PermtestSettings
) -> Profiles:
    ids, named = [scan.id for scan in scans], {str(k): np.asarray(v) for k, v in arrays.items()}
    measures = list(map(measure_name, settings.measures)) or ["value"]
    points = [(len(measures),), (3, 3), *[()] * (len(measures) == 1)]
    shapes = {values.shape[2:] for values in named.values()}
    for name, values in named.items():
        fits = values.shape[2:] in ([(362,)] if settings.data == "odf" else points)
        fits &= values.ndim > 1 and len(values) == len(ids) and values.dtype.kind in "fiu"
        if not fits or len(shapes) > 1:
            raise InputError(
                f"{name} has the shape {values.shape}. Give numbers of one kind, with a row for "
                f"each of the {len(ids)} participants: (scans, nodes), (scans, nodes, measures) "
                f"with their names, (scans, nodes, 3, 3), or (scans, nodes, 362) with data='odf'."
            )
    if not named:
        raise InputError("There are no profiles. Give an array for each bundle.")
    if settings.data == "odf":
        bundles = [
            BundleSequences(name, "odf", ids, np.arange(values.shape[1]), _unit(values))
            for name, values in sorted(named.items())
        ]
        return Profiles(scans, bundles, Offer())
    tables = [_long(name, values, ids, measures) for name, values in named.items()]
    return as_sequences((scans, pd.concat(tables, ignore_index=True)), _PROFILES)


def _unit(roots: np.ndarray) -> np.ndarray:
    return roots / np.linalg.norm(roots, axis=-1, keepdims=True)


def read_frames(
    profiles: pd.DataFrame | Mapping[str, np.ndarray],
    participants: pd.DataFrame,
    id_column: str | None,
    spec: DesignSpec,
    settings: PermtestSettings,
) -> tuple[Profiles, Participants, DesignSpec]:
    """Return the profiles, their participants, and ``spec`` with the columns' types.

    A categorical column is read as categories. If it is ordered, its first is the reference.
    """
    if isinstance(profiles, pd.DataFrame):
        if settings.data != "tensor":
            raise InputError("Profile tables hold no ODFs. Give arrays, or drop data='odf'.")
        source = Frame(profiles, _PROFILES)
        read = as_sequences(read_group_table(source), source)
        if participants.index.name is None and participants.index.dtype.kind == "O":
            participants = participants.rename_axis("id")
        table = Frame(participants, "The participants table")
    else:
        table, scans = row_scans(participants, id_column)
        read = _from_arrays(profiles, scans, settings)
    typed = [str(name) for name in participants.select_dtypes("category")]
    categorical = [name for name in typed if name in spec.columns and name not in spec.continuous]
    spec = replace(spec, categorical=(*spec.categorical, *categorical))
    if spec.group in categorical and participants[spec.group].cat.ordered and not spec.levels:
        levels = participants[spec.group].dropna().sort_values()
        spec = replace(spec, levels=tuple(as_text(levels).unique()))
    return read, join_participants(table, read.scans, id_column), spec

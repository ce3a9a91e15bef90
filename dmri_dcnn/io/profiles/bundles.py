"""Along-tract profiles from other programs, as sequences."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from dmri_dcnn import limits
from dmri_dcnn.diffusion.scalars import Array, anisotropy, to_matrices
from dmri_dcnn.diffusion.sequences import BundleSequences
from dmri_dcnn.diffusion.units import LARGEST_DIFFUSIVITY, unit_factor
from dmri_dcnn.errors import InputError, Outcome, attempt_each
from dmri_dcnn.io.datasets.scans import Scan
from dmri_dcnn.io.profiles.tables import COMPONENTS, CORE, Rows, numbers_in
from dmri_dcnn.measures import DIFFUSIVITIES, OF_TENSOR, Offer

_LARGEST_FA = 1.23
"""What a tensor with negative eigenvalues can reach."""
_LEAST_TYPICAL_FA = 0.02
_LEAST_EIGENVALUE = 1e-8
_NODE = ["scan", "bundle", "node"]


class Profiles(NamedTuple):
    """The scans of an input, their sequences if it is made of tables, and the measures it holds."""

    scans: list[Scan]
    bundles: list[BundleSequences]
    offer: Offer


def _one_row_per_node(table: pd.DataFrame, path: object) -> pd.DataFrame:
    core = [name for name in table if name in CORE]
    table = table.drop_duplicates([*_NODE, *core] if {*OF_TENSOR, *COMPONENTS} & {*core} else None)
    if (twice := table.duplicated(_NODE)).any():
        row = table[twice].iloc[0]
        raise InputError(
            f"{path}: {row['scan']} has two different rows for node {row['node']:g} of "
            f"{row['bundle']}. Keep one, or tell visits apart in a column sessionID."
        )
    return table.reset_index(drop=True)


def _require_one_spelling(table: pd.DataFrame, path: object) -> None:
    """Refuse two spellings of a bundle, since each would be tested on a part of the cohort."""
    seen: dict[str, str] = {}
    for name in table["bundle"].unique():
        if (other := seen.setdefault(re.sub(r"[\s_]", "", name.casefold()), name)) != name:
            raise InputError(f"{path} has the bundles '{other}' and '{name}'. Spell them alike.")


def _typical(values: pd.Series, table: pd.DataFrame) -> pd.Series:
    """Return the median of each row's profile."""
    return values.where(values > 0).groupby([table["scan"], table["bundle"]]).transform("median")


def _unit_factor(values: pd.Series, table: pd.DataFrame) -> Array:
    return unit_factor(_typical(values, table).to_numpy())


def _fa(table: pd.DataFrame, path: object) -> Array | None:
    if "fa" not in table:
        return None
    fa = table["fa"].where((table["fa"] > 0) & np.isfinite(table["fa"]))
    wrong = (fa > _LARGEST_FA) | (fa.groupby(table["scan"]).transform("median") < _LEAST_TYPICAL_FA)
    if (wrong := wrong & fa.notna()).any():
        row = table[wrong].iloc[0]
        raise InputError(
            f"{path}: {row['fa']:g}, at node {row['node']:g} of {row['bundle']} in {row['scan']}, "
            f"is no FA of white matter. Give FA from 0 to 1, and leave missing values empty."
        )
    return fa.to_numpy()


def _tensors(table: pd.DataFrame, path: object) -> Array | None:
    """Return each row's tensor, with NaN where it is unusable; or None if the table gives none."""
    given = [name for name in COMPONENTS if name in table]
    diffusivities = [name for name in DIFFUSIVITIES if name in table]
    if len(given) == len(COMPONENTS):
        factor = _unit_factor(table[["dxx", "dyy", "dzz"]].mean(axis=1), table)
        tensors = to_matrices(table[given].mul(factor, axis=0).to_numpy())
    elif given:
        lacking = ", ".join(name for name in COMPONENTS if name not in given)
        raise InputError(f"{path} has tensor components, but lacks {lacking}. Give all six.")
    elif len(diffusivities) >= 2:
        known = {
            name: table[name] * _unit_factor(table[name], table) for name in diffusivities[-2:]
        }
        ad = known["ad"] if "ad" in known else 3 * known["md"] - 2 * known["rd"]
        rd = known["rd"] if "rd" in known else (3 * known["md"] - ad) / 2
        tensors = np.column_stack([ad, rd, rd])[:, None] * np.eye(3)
    else:
        return None
    eigenvalues = np.linalg.eigvalsh(np.nan_to_num(tensors, posinf=0, neginf=0))
    plausible = ((eigenvalues > _LEAST_EIGENVALUE) & (eigenvalues < LARGEST_DIFFUSIVITY)).all(1)
    tensors[~plausible | ~np.isfinite(tensors).all((1, 2))] = np.nan
    return tensors


def _aliases(table: pd.DataFrame) -> dict[str, str]:
    """Choose the column for each of `CORE` once, so that no DKI is compared with another's DTI."""
    filled = [name for name in table if name in COMPONENTS or table[name].notna().any()]
    return {n: role for role, names in CORE.items() for n in [n for n in names if n in filled][:1]}


def _scalars(table: pd.DataFrame, repeated: pd.DataFrame, path: object) -> Outcome[Array]:
    """Return each column that could be a measure, or why it cannot be one.

    ``repeated`` holds all rows of the nodes that were given several.
    """

    def read(cells: pd.Series) -> Array:
        values = numbers_in(cells, path, thousands=True)
        if len(known := values[np.isfinite(values)]) == 0 or known.min() == known.max():
            raise InputError(f"{path}: column '{cells.name}' has no two different values.")
        profiles = pd.Series(values).groupby([table["scan"], table["bundle"]])
        if not (profiles.max() > profiles.min()).any():
            raise InputError(f"{path}: column '{cells.name}' is constant along every profile.")
        if (repeated.groupby(_NODE)[cells.name].nunique(dropna=False) > 1).any():
            raise InputError(f"{path}: column '{cells.name}' has two different rows for one node.")
        return values

    others = [name for name in table if name not in (*CORE, *_NODE)]
    outcome = attempt_each(read, {name: table[name] for name in others})
    core = {name: table[name].to_numpy() for name in OF_TENSOR if name in table}
    return Outcome(core | outcome.results, outcome.failures)


def as_sequences(profiles: Rows, path: object) -> Profiles:
    """Arrange the rows by bundle, with all of their measures, and with NaN at unusable nodes."""
    listed, table = profiles
    limits.BUNDLES.check(table["bundle"].nunique(), path)
    _require_one_spelling(table, path)
    aliases = _aliases(table)
    table = table.drop(columns=[name for name in CORE if name in table and name not in aliases])
    table = table.rename(columns=aliases)
    table, repeated = _one_row_per_node(table, path), table[table.duplicated(_NODE, keep=False)]
    fa, points, scalars = _fa(table, path), _tensors(table, path), _scalars(table, repeated, path)
    measures = scalars.results | ({} if fa is None or np.isnan(fa).all() else {"fa": fa})
    offer = Offer(points is not None, tuple(measures), scalars.failures, aliases)
    if not offer.names:
        why = "".join(f" {reason}" for reason in scalars.failures.values())
        raise InputError(
            f"{path} has no measure to test. Give a column of numbers, such as fa.{why}"
        )
    if points is not None and (fa is None or np.isnan(fa).all()):
        measures["fa"] = anisotropy(points)
    filled_in = table["measured"].to_numpy() == 0 if "measured" in table else False
    # An export's FA at the nodes that it filled in is as good as ours would be.
    measures = {
        n: x if n == "fa" and offer.tensor else np.where(filled_in, np.nan, x)
        for n, x in measures.items()
    }
    points = np.empty((len(table), 0)) if points is None else points
    points[filled_in] = np.nan
    bundles = []
    for name, rows in table.groupby("bundle"):
        scan, scans = pd.factorize(rows["scan"], sort=True)
        node, numbers = pd.factorize(rows["node"], sort=True)
        limits.NODES.check(len(numbers), f"{name} in {path}")

        def spread(values: Array, where: tuple = (scan, node), at: pd.Index = rows.index) -> Array:
            grid = np.full((where[0].max() + 1, where[1].max() + 1, *values.shape[1:]), np.nan)
            grid[where] = values[at]
            return grid

        located = {"x", "y", "z"} <= {*table}
        coordinates = rows.groupby("node")[["x", "y", "z"]].mean().to_numpy() if located else None
        bundles.append(
            BundleSequences(
                str(name),
                "tensor" if offer.tensor else "scalar",
                list(scans),
                np.arange(len(numbers)),
                spread(points),
                {key: spread(values) for key, values in measures.items()},
                coordinates if coordinates is not None and np.isfinite(coordinates).all() else None,
            )
        )
    return Profiles(list({scan.id: scan for scan in listed}.values()), bundles, offer)

"""Along-tract profiles from other programs, as sequences."""

import logging
import re

import numpy as np
import pandas as pd

from dmri_dcnn import limits
from dmri_dcnn.diffusion.scalars import Array, anisotropy, to_matrices
from dmri_dcnn.diffusion.sequences import BundleSequences
from dmri_dcnn.diffusion.units import unit_factor
from dmri_dcnn.errors import InputError
from dmri_dcnn.io.datasets.scans import Scan
from dmri_dcnn.io.profiles.tables import COMPONENTS, Rows

_LARGEST_FA = 1.23
"""What a tensor with negative eigenvalues can reach."""
_LEAST_TYPICAL_FA = 0.02
_EIGENVALUES = (1e-8, 0.02)
"""In mm²/s. Free water has 0.003; beyond these bounds lie failed fits and codes such as 999."""

log = logging.getLogger(__name__)


def _one_row_per_node(table: pd.DataFrame, path: object) -> pd.DataFrame:
    table = table.drop_duplicates()
    if (twice := table.duplicated(["scan", "bundle", "node"])).any():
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


def _points(table: pd.DataFrame, path: object) -> tuple[str, Array, Array | None]:
    """Return the kind of data, each row's point (NaN if it is unusable), and each row's FA."""
    fa = _fa(table, path)
    given = [name for name in COMPONENTS if name in table]
    diffusivities = [
        name for name in ("ad", "rd", "md") if name in table and table[name].notna().any()
    ]
    if len(given) == len(COMPONENTS):
        factor = _unit_factor(table[["dxx", "dyy", "dzz"]].mean(axis=1), table)
        tensors = to_matrices(table[given].mul(factor, axis=0).to_numpy())
    elif given:
        lacking = ", ".join(name for name in COMPONENTS if name not in given)
        raise InputError(f"{path} has tensor components, but lacks {lacking}. Give all six.")
    elif len(diffusivities) >= 2:
        known = {name: table[name] * _unit_factor(table[name], table) for name in diffusivities}
        ad = known["ad"] if "ad" in known else 3 * known["md"] - 2 * known["rd"]
        rd = known["rd"] if "rd" in known else (3 * known["md"] - ad) / 2
        tensors = np.column_stack([ad, rd, rd])[:, None] * np.eye(3)
    elif fa is not None:
        if diffusivities:
            log.warning(
                "Only FA is tested: %s alone gives no tensor. Add AD and RD to test tensors.",
                diffusivities[0].upper(),
            )
        return "scalar", fa[:, None], fa
    else:
        raise InputError(f"{path} has too few measures. Give dxx to dzz, or ad and rd, or fa.")
    eigenvalues = np.linalg.eigvalsh(np.nan_to_num(tensors, posinf=0, neginf=0))
    plausible = ((eigenvalues > _EIGENVALUES[0]) & (eigenvalues < _EIGENVALUES[1])).all(1)
    tensors[~plausible | ~np.isfinite(tensors).all((1, 2))] = np.nan
    return "tensor", tensors, anisotropy(tensors) if fa is None or np.isnan(fa).all() else fa


def as_sequences(profiles: Rows, path: object) -> tuple[list[Scan], list[BundleSequences]]:
    """Return the scans, and each bundle's sequences with NaN at unusable nodes."""
    listed, table = profiles
    limits.BUNDLES.check(table["bundle"].nunique(), path)
    _require_one_spelling(table, path)
    table = _one_row_per_node(table, path)
    kind, points, fa = _points(table, path)
    if "measured" in table:
        points = points.copy()
        points[table["measured"] == 0] = np.nan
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
                kind,
                list(scans),
                np.arange(len(numbers)),
                spread(points),
                None if fa is None else spread(fa),
                coordinates if coordinates is not None and np.isfinite(coordinates).all() else None,
            )
        )
    return list({scan.id: scan for scan in listed}.values()), bundles

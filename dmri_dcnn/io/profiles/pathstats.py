"""TRACULA's pathstats.byvoxel.txt: one scan's measures along one tract."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path

import numpy as np
import pandas as pd

from dmri_dcnn.diffusion.bundles import interpolation, runs_backwards
from dmri_dcnn.diffusion.scalars import Array
from dmri_dcnn.errors import InputError
from dmri_dcnn.io.datasets.tracula import choose_runs, tract_run, visits, warn_of_mixed_runs
from dmri_dcnn.io.formats.text import read_text
from dmri_dcnn.io.formats.tractograms import BEST_PATH, read_best_path
from dmri_dcnn.io.profiles.tables import Rows, numbers_in
from dmri_dcnn.io.profiles.tracula_stats import cells_under
from dmri_dcnn.listing import listing
from dmri_dcnn.measures import OF_TENSOR

_SMOOTHING_ROWS = 1.5

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Profile:
    """One scan's measures along one tract.

    ``voxels`` are indices; the rows of all paths that are ``on_reference`` correspond.
    """

    voxels: Array
    measures: pd.DataFrame
    on_reference: bool


def is_pathstats(path: Path) -> bool:
    return path.name.endswith("byvoxel.txt")


def _header(text: str, key: str) -> str:
    match = re.search(rf"(?m)^# {key}[ \t]+(.*)", text)
    return match[1].strip() if match else ""


def _read(path: Path) -> _Profile:
    text = read_text(path)
    if "# pathway end" not in text:
        raise InputError(f"{path} was cut short. Run dmri_pathstats again.")
    lines = [line for line in text.splitlines() if line.strip() and not line.startswith("#")]
    cells = cells_under(lines[0].split() if lines else [], lines[1:], path)
    table = pd.DataFrame({name.lower(): numbers_in(cells[name], path) for name in cells})
    if not {*"xyz", *OF_TENSOR} <= {*table} or not np.isfinite(table[[*"xyz"]]).all(axis=None):
        raise InputError(f"{path} lacks some of x y z AD RD MD FA. Run dmri_pathstats again.")
    voxels = table[[*"xyz"]].to_numpy()
    if not np.ptp(voxels, axis=0).any():
        raise InputError(f"{path} holds a single voxel. Run trac-all -path again.")
    on_reference = "path.ref.txt" in _header(text, "cmdline")
    # In a longitudinal run, x y z are voxels of the base template, whose axes differ.
    best_path = path.with_name(BEST_PATH)
    if not on_reference and best_path.is_file():
        native = read_best_path(best_path)
        voxels = native if native.shape == voxels.shape else voxels
    return _Profile(voxels, table, on_reference)


def _locate(root: Path, files: Sequence[Path], suffix: str | None) -> dict[str, dict[str, Path]]:
    """Sort files by subject and tract, using TRACULA's folders or else the files' headers."""
    in_tracts: dict[str, dict[Path, Path]] = {}
    located: dict[str, dict[str, Path]] = {}
    for path in files:
        *above, _ = path.parent.relative_to(root).parts or ("",)
        if above and tract_run(path.parent):
            below_subject = above.index("dpath") if "dpath" in above else len(above)
            parts = [root.name, *above][: below_subject + 1]
            # In sub-01/ses-1/dpath, the innermost folder alone would name no one.
            subject = "_".join(parts[-2:]) if parts[-1].startswith("ses-") else parts[-1]
            if (other := in_tracts.setdefault(subject, {}).setdefault(path.parent, path)) != path:
                raise InputError(f"{subject} has both {other} and {path.name}. Keep one.")
        elif not re.search(r"\.v\d+$", path.parent.name):
            text = read_text(path)
            subject, tract = _header(text, "subjectname"), _header(text, "pathwayname")
            if not (subject and tract):
                raise InputError(
                    f"{path} names no subject or tract. Put it in <subject>/dpath/<tract folder>."
                )
            if (other := located.setdefault(subject, {}).setdefault(tract, path)) != path:
                raise InputError(f"Both {other} and {path} hold {tract} of {subject}. Keep one.")
    for subject, paths in in_tracts.items():
        for tract, folder in choose_runs(paths, suffix, subject).items():
            located.setdefault(subject, {})[tract] = paths[folder]
    return located


def _by_length(profile: _Profile, values: Array, nodes: int) -> Array:
    """Resample values at equal steps of the path's length.

    Smoothing takes the voxel staircase out of that length.
    """
    from scipy.ndimage import gaussian_filter1d  # Slow to import, and few studies need it.

    steps = gaussian_filter1d(np.diff(profile.voxels, axis=0), _SMOOTHING_ROWS, axis=0)
    arc = np.concatenate([[0], np.cumsum(np.linalg.norm(steps, axis=1))])
    places = np.linspace(0, arc[-1], nodes)
    return np.column_stack([np.interp(places, arc, column) for column in values.T])


def _tract(
    name: str, profiles: dict[str, _Profile], columns: dict[str, str], *, orient: bool
) -> pd.DataFrame:
    """Return rows whose nodes correspond across scans."""
    lengths = [len(profile.voxels) for profile in profiles.values()]
    nodes = int(np.median(lengths))
    stacked = len({*lengths}) == 1 and all(p.on_reference for p in profiles.values())
    turned = np.zeros(len(profiles), dtype=bool)
    if orient:
        turned = runs_backwards(
            np.array([interpolation(len(p.voxels), nodes) @ p.voxels for p in profiles.values()])
        )
    if turned.any():
        scans = np.array(list(profiles))[turned].tolist()
        log.info("%s ran the other way, and was turned, in %s.", name, listing(scans))
    tables = []
    for (scan, profile), backwards in zip(profiles.items(), turned, strict=True):
        # Zeros lie outside the mask, and must not be blended into their neighbours.
        measures = profile.measures[[*columns.values()]]
        outside = (profile.measures[columns["md"]].to_numpy() <= 0)[:, None]
        positive = (measures.to_numpy() > 0) | ~np.isin([*columns], OF_TENSOR)
        values = np.where(positive & ~outside, measures, np.nan)
        values = values if stacked else _by_length(profile, values, nodes)
        table = pd.DataFrame(values[:: -1 if backwards else 1], columns=[*columns])
        tables.append(table.assign(scan=scan, bundle=name, node=np.arange(nodes)))
    return pd.concat(tables)


def read_pathstats(root: Path, files: Sequence[Path], suffix: str | None) -> Rows:
    """Read the pathstats.byvoxel.txt files among ``files``, with nodes that match across scans."""
    located = _locate(root, [path for path in files if is_pathstats(path)], suffix)
    scans, tracts = [], dict[str, dict[str, _Profile]]()
    for scan in visits(located, root):
        failed = {}
        for name, path in located[scan.id].items():
            try:
                profile = _read(path)
            except InputError as error:
                failed[name] = str(error).rstrip(".")
            else:
                tracts.setdefault(name, {})[scan.id] = profile
        scans.append(replace(scan, failed_bundles=failed))
    if not tracts:
        reasons = (why for scan in scans for why in scan.failed_bundles.values())
        reason = next(reasons, f"none belongs to the run {suffix}. Correct the suffix")
        raise InputError(f"{root} holds no usable pathstats.byvoxel.txt: {reason}.")
    # Averages over all sampled paths are less noisy, so either every scan uses them, or none.
    shared = reduce(
        pd.Index.intersection, (p.measures.columns for t in tracts.values() for p in t.values())
    )
    names = [name for name in shared if name not in [*"xyz"] and not name.endswith("_avg")]
    everywhere = all(f"{name}_avg" in shared for name in OF_TENSOR)
    if not everywhere:
        log.warning("Some files lack the _Avg columns, so all scans use their best path's values.")
    # Within one release, all paths run the same way.
    mixed = warn_of_mixed_runs(
        {scan.id: [path.parent for path in located[scan.id].values()] for scan in scans}
    )
    orient = mixed or len({p.on_reference for tract in tracts.values() for p in tract.values()}) > 1
    columns = {n: f"{n}_avg" if everywhere and f"{n}_avg" in shared else n for n in names}
    tables = [_tract(name, tract, columns, orient=orient) for name, tract in tracts.items()]
    return scans, pd.concat(tables, ignore_index=True)

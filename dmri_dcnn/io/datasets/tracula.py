"""TRACULA's subject folders, from FreeSurfer 5.3, 6 and 7.2 onward."""

import logging
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from dmri_dcnn.diffusion.gradients import voxel_to_world
from dmri_dcnn.errors import InputError
from dmri_dcnn.io.datasets.scans import Scan, scan_named
from dmri_dcnn.io.formats.dwi import DwiFiles
from dmri_dcnn.io.formats.images import Grid, write_image
from dmri_dcnn.io.formats.text import read_text
from dmri_dcnn.io.formats.tractograms import BEST_PATH
from dmri_dcnn.io.store.footprints import write_trk
from dmri_dcnn.listing import listing

if TYPE_CHECKING:  # It imports much of SciPy.
    from dmri_dcnn.simulation.cohort import Protocol, SimulatedScan

_TRACT_FOLDER = re.compile(r"(?P<name>[^_]+)(_(AS|PP))?_(?P<suffix>avg\d+_[a-z]+_[a-z]+)")
_SERIES = (
    ("dwi.nii.gz", "dwi.bvals", "dwi.bvecs"),  # 7.2+: the only one sure to hold every shell
    ("data.nii.gz", "bvals", "bvecs"),
    ("dwi.nii.gz", "bvals", "bvecs"),  # 5.3 and 6, whose links break when the tree moves
)
_MASKS = (
    "dmri/nodif_brain_mask.nii.gz",
    "dlabel/diff/aparc+aseg_mask.bbr.nii.gz",
    "dlabel/diff/aparc+aseg_mask.flt.nii.gz",
    "dlabel/diff/*_mask.bbr.nii.gz",
    "dlabel/diff/*_mask.flt.nii.gz",
    "dlabel/diff/lowb_brain_mask.nii.gz",
)

log = logging.getLogger(__name__)


def _is_own(path: Path) -> bool:
    """Return whether a path is a file, and not a link by absolute path.

    In a copied tree such a link still leads to the original, which may since have changed.
    """
    return path.is_file() and not (path.is_symlink() and path.readlink().is_absolute())


def _series(subject: Path) -> DwiFiles:
    triples = [[subject / "dmri" / name for name in names] for names in _SERIES]
    dwi, bval, bvec = max(
        triples, key=lambda files: (sum(map(Path.is_file, files)), sum(map(_is_own, files)))
    )
    masks = [mask for pattern in _MASKS for mask in sorted(subject.glob(pattern)) if mask.is_file()]
    return DwiFiles(dwi, bval, bvec, max(masks, key=_is_own, default=None))


def tract_run(folder: Path) -> tuple[str, str] | None:
    """Return the tract and the suffix of a tract's folder.

    Earlier runs (.v0, .v1, ...) have none.
    """
    if not (match := _TRACT_FOLDER.fullmatch(folder.name)):
        return None
    nested = folder.parts[-3:-1] if folder.parent.parent.name.endswith("samp") else ()
    return match["name"], "/".join([*nested, match["suffix"]])


def choose_runs(folders: Iterable[Path], suffix: str | None, subject: str) -> dict[str, Path]:
    """Return one subject's folder for each tract."""
    tracts: dict[str, dict[str, Path]] = {}
    for folder in folders:
        if not (run := tract_run(folder)) or suffix not in (None, run[1]):
            continue
        if (other := tracts.setdefault(run[0], {}).setdefault(run[1], folder)) != folder:
            raise InputError(
                f"Both {other} and {folder} hold {run[0]} of {subject}. Keep one, or give "
                f"each scan's folder a name of its own."
            )
    for name, runs in tracts.items():
        if len(runs) > 1:
            raise InputError(
                f"{subject}: {next(iter(runs.values())).parent} holds {name} from several runs "
                f"({', '.join(runs)}). Choose one with init's --suffix, or in study.toml."
            )
    return {name: runs.popitem()[1] for name, runs in tracts.items()}


def warn_of_mixed_runs(folders: Mapping[str, Iterable[Path]]) -> bool:
    """Warn if the scans' tracts come from different atlases or registrations; return if so."""
    scans: dict[str, dict[str, None]] = {}
    for scan, paths in folders.items():
        for _, suffix in filter(None, map(tract_run, paths)):
            scans.setdefault(suffix, {})[scan] = None
    if len(scans) > 1:
        log.warning(
            "The tracts come from different TRACULA releases or settings (%s). Those define a "
            "tract differently, which can look like a group difference: run them alike, or "
            "adjust for it with --covariates.",
            "; ".join(f"{suffix} in {listing(list(ids), 4)}" for suffix, ids in scans.items()),
        )
    return len(scans) > 1


def _time_points(root: Path) -> dict[str, str]:
    """Return each time point's base, from the lists that recon-all -base leaves."""
    lists = sorted(root.glob("*/base-tps"))
    return {name: path.parent.name for path in lists for name in read_text(path).split()}


def visits(names: Collection[str], root: Path) -> list[Scan]:
    """Return the scans among the subject folders of ``root``, with their people.

    A longitudinal base is no scan. Nor is a time point's cross-sectional run, beside its
    longitudinal one: that would be the same images twice.
    """
    bases = _time_points(root)
    scans = [Scan(name, bases[name], name) if name in bases else scan_named(name) for name in names]
    others = {part for name in names if ".long." in name for part in name.split(".long.")}
    others |= {*bases.values()} - {*bases}
    return [scan for scan in scans if scan.id not in others]


def _with_files(scan: Scan, subject: Path, suffix: str | None, convention: str | None) -> Scan:
    folders = (
        folder
        for pattern in ("dpath/*", "dpath/*samp/*/*")
        for folder in sorted(subject.glob(pattern))
        if folder.is_dir()
    )
    bundles, failed = {}, {}
    for name, folder in choose_runs(folders, suffix, scan.id).items():
        # Where the samples were deleted to save space, the best of them still marks the tract.
        paths = (folder / file for file in ("path.pd.trk", BEST_PATH))
        if path := next(filter(Path.is_file, paths), None):
            bundles[name] = path
        else:
            failed[name] = f"TRACULA failed: {folder.name} has no path.pd.trk"
    files = replace(_series(subject), convention=convention)
    return replace(scan, files=files, bundles=bundles, failed_bundles=failed)


def find_scans(root: Path, suffix: str | None = None, convention: str | None = None) -> list[Scan]:
    """Find one scan for each subject folder."""
    names = sorted(
        {path.parent.name for part in ("dmri", "dpath") for path in root.glob(f"*/{part}/")}
    )
    scans = [_with_files(scan, root / scan.id, suffix, convention) for scan in visits(names, root)]
    if not any(scan.bundles for scan in scans):
        raise InputError(
            f"{root} holds no <subject>/dpath/<tract>_{suffix or 'avg*'}/path.pd.trk. Give the "
            f"folder that holds the subject folders, after trac-all -path has run. If only "
            f"pathstats.byvoxel.txt files were kept, give it as --profiles."
        )
    warn_of_mixed_runs({scan.id: [path.parent for path in scan.bundles.values()] for scan in scans})
    empty = [s.id for s in scans if s.files and not (s.bundles or s.files.dwi.is_file())]
    if empty and not any(scan.person for scan in scans):
        log.warning(
            "There are neither images nor tracts in %s. If those are the bases of a longitudinal "
            "study, say whose each time point is in a column person_id of the participants table.",
            listing(empty),
        )
    return scans


def write_subject(folder: Path, scan: "SimulatedScan", protocol: "Protocol") -> None:
    """Lay out a simulated scan as FreeSurfer 7.2 would."""
    dmri, labels = folder / "dmri", folder / "dlabel" / "diff"
    dmri.mkdir(parents=True)
    labels.mkdir(parents=True)
    bvals, directions = protocol.gradients
    write_image(dmri / "dwi.nii.gz", scan.signal, protocol.affine)
    write_image(labels / "aparc+aseg_mask.bbr.nii.gz", scan.mask.astype(np.uint8), protocol.affine)
    to_world = voxel_to_world(np.eye(3), protocol.affine, fsl=True)
    np.savetxt(dmri / "dwi.bvals", bvals, fmt="%g")
    np.savetxt(dmri / "dwi.bvecs", directions @ to_world.T, fmt="%.6f")
    for link, target in zip(_SERIES[1], _SERIES[0], strict=True):
        (dmri / link).symlink_to(target)
    for name, paths in scan.paths.items():
        tract = folder / "dpath" / f"{name}_avg16_syn_bbr"
        tract.mkdir(parents=True)
        write_trk(tract / "path.pd.trk", paths, Grid(protocol.shape, protocol.affine))

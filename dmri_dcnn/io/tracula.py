"""TRACULA's subject folders, from FreeSurfer 5.3, 6 and 7.2 onward."""

import re
from pathlib import Path

import numpy as np

from dmri_dcnn.diffusion.gradients import voxel_to_world
from dmri_dcnn.errors import InputError
from dmri_dcnn.io.dwi import DwiFiles
from dmri_dcnn.io.images import Grid, write_image
from dmri_dcnn.io.scans import Scan
from dmri_dcnn.io.streamlines import write_trk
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


def _is_own(path: Path) -> bool:
    """In a copied tree, a full-path link still leads to the original, which may since differ."""
    return path.is_file() and not (path.is_symlink() and path.readlink().is_absolute())


def _series(subject: Path) -> DwiFiles:
    triples = [[subject / "dmri" / name for name in names] for names in _SERIES]
    dwi, bval, bvec = max(
        triples, key=lambda files: (sum(map(Path.is_file, files)), sum(map(_is_own, files)))
    )
    masks = [mask for pattern in _MASKS for mask in sorted(subject.glob(pattern)) if mask.is_file()]
    return DwiFiles(dwi, bval, bvec, max(masks, key=_is_own, default=None))


def _tract_folders(subject: Path) -> dict[str, dict[str, Path]]:
    """Folders by tract and then by suffix. Earlier runs (.v0, .v1, ...) do not match."""
    found: dict[str, dict[str, Path]] = {}
    for pattern in ("dpath/*", "dpath/*samp/*/*"):
        for folder in sorted(subject.glob(pattern)):
            if (match := _TRACT_FOLDER.fullmatch(folder.name)) and folder.is_dir():
                suffix = folder.parent.relative_to(subject / "dpath") / match["suffix"]
                found.setdefault(match["name"], {})[suffix.as_posix()] = folder
    return found


def _scan(subject: Path, suffix: str | None) -> Scan:
    bundles, failed = {}, {}
    for name, folders in _tract_folders(subject).items():
        if suffix is None and len(folders) > 1:
            raise InputError(
                f"{subject.name}: {subject / 'dpath'} holds {name} from several runs "
                f"({', '.join(folders)}). Choose one with init's --suffix, or in study.toml."
            )
        if folder := folders.get(suffix or next(iter(folders))):
            if (folder / "path.pd.trk").is_file():
                bundles[name] = folder / "path.pd.trk"
            else:
                failed[name] = f"TRACULA failed: {folder.name} has no path.pd.trk"
    session, _, person = subject.name.partition(".long.")
    return Scan(
        subject.name, person or None, session if person else None, _series(subject), bundles, failed
    )


def find_scans(root: Path, suffix: str | None = None) -> list[Scan]:
    """One scan for each subject folder. A longitudinal base holds no scan, and is skipped."""
    folders = [path for path in sorted(root.iterdir()) if path.is_dir()]
    subjects = [path for path in folders if (path / "dmri").is_dir() or (path / "dpath").is_dir()]
    bases = {path.name.partition(".long.")[2] for path in subjects}
    scans = [_scan(path, suffix) for path in subjects if path.name not in bases]
    if not any(scan.bundles for scan in scans):
        raise InputError(
            f"{root} holds no <subject>/dpath/<tract>_{suffix or 'avg*'}/path.pd.trk. Give the "
            f"folder that holds the subject folders, after trac-all -path has run."
        )
    return scans


def write_subject(folder: Path, scan: SimulatedScan, protocol: Protocol) -> None:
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

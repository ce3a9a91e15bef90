"""Name the bundles in a scan's folder, as pyAFQ, TractSeg, MRtrix or a person left it."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from dmri_dcnn.errors import InputError, UnusableBundleError
from dmri_dcnn.io.datasets.scans import Scan
from dmri_dcnn.io.formats.tractograms import trx_groups

_EXTENSION = re.compile(r"(?i)\.((trk|tck)(\.gz)?|trx)$")
_NOT_THE_BUNDLE = re.compile(
    r"(sub|ses|acq|run|dir|rec|space|coordsys|model|algo|trkmethod|recogmethod)-.*"
    r"|dwi|tractography|tractogram|streamlines|desc-preproc"
)
_NAMING_KEY = re.compile(r"^(desc|bundle|tract|track|label)-")
_WHOLE_BRAIN = re.compile(
    r"(?i)|bundles|whole.?brain.*|(tracks?|sift2?|ifod[12])([_-]?(\d+(k|m|mio)?|ifod[12]|sift2?))*"
)
_FINAL_FOLDERS = ("clean_bundles", "bundles", "TOM_trackings")
"""Where pyAFQ and TractSeg put single bundles, the most finished first."""


def is_tractogram(path: Path) -> bool:
    return bool(_EXTENSION.search(path.name))


def _name(path: Path, scan: Scan) -> str:
    """Return the file's name, less whatever tells scans apart."""
    stem = _EXTENSION.sub("", path.name)
    for label in filter(None, (scan.id, scan.person)):
        stem = re.sub(rf"^{re.escape(label)}[_.-]|[_.]{re.escape(label)}$", "", stem)
    words = (word for word in stem.split("_") if not _NOT_THE_BUNDLE.fullmatch(word))
    return "_".join(_NAMING_KEY.sub("", word) for word in words)


def _names(path: Path, scan: Scan, *, alone: bool) -> list[str]:
    try:
        groups = trx_groups(path) if path.suffix.lower() == ".trx" else []
    except UnusableBundleError:
        groups = []  # It is reported under the file's name when its footprint is made.
    name = _name(path, scan)
    if groups or alone:
        return groups or [name or "bundle"]
    return [] if _WHOLE_BRAIN.fullmatch(name) else [name]


def with_bundles(scan: Scan, files: Sequence[Path], *, alone: bool = False) -> Scan:
    """Return the scan with the bundles among these files, which must come from one folder.

    Whole-brain tractograms are passed over, unless the user has named the file ``alone``.
    """
    folders: dict[Path, dict[str, list[Path]]] = defaultdict(lambda: defaultdict(list))
    for path in filter(is_tractogram, files):
        for name in _names(path, scan, alone=alone):
            folders[path.parent][name].append(path)
    final = ([folder for folder in folders if folder.name == name] for name in _FINAL_FOLDERS)
    chosen = next(filter(None, final), list(folders))
    if len(chosen) > 1:
        raise InputError(
            f"{scan.id} has bundles in several folders ({', '.join(map(str, chosen))}). Keep "
            f"one, or name the right one in the column 'bundles' of a manifest."
        )
    by_name = folders[chosen[0]] if chosen else {}
    return replace(
        scan,
        bundles={name: paths[0] for name, paths in by_name.items() if len(paths) == 1},
        failed_bundles={
            name: f"it is in both {paths[0]} and {paths[1].name}; keep one"
            for name, paths in by_name.items()
            if len(paths) > 1
        },
    )

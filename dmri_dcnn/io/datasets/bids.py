"""BIDS derivatives: preprocessed series, such as QSIPrep's, and bundles and maps from others."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import accumulate
from pathlib import Path

from dmri_dcnn.errors import InputError
from dmri_dcnn.io.datasets.bundle_files import is_tractogram, with_bundles
from dmri_dcnn.io.datasets.scans import Scan, scan_named
from dmri_dcnn.io.formats.dwi import DwiFiles
from dmri_dcnn.io.formats.folders import entities, files_below
from dmri_dcnn.measures import OF_TENSOR, TENSOR, measure_name

_ACQUISITION = ("sub", "ses", "acq", "dir", "rec", "run")
_TEMPLATES = ("mni", "template", "icbm", "fsaverage")
_NOT_SCALARS = ("direction", "fod", "diffusivity", "inliermask", TENSOR)

_Search = Callable[[Path, str], list[Path]]

log = logging.getLogger(__name__)


def _images_in(root: Path, suffix: str = "dwi") -> list[Path]:
    return sorted(
        path
        for folder in ("sub-*/dwi", "sub-*/ses-*/dwi")
        for extension in ("nii", "nii.gz")
        for path in root.glob(f"{folder}/sub-*_{suffix}.{extension}")
    )


def _derivatives(folder: Path) -> list[Path]:
    """Return the data sets at and below a folder, as BIDS and QSIRecon nest them."""
    patterns = ("*", "derivatives/*", "*/derivatives/*", "derivatives/*/derivatives/*")
    below = {path for pattern in patterns for path in folder.glob(pattern)}
    named = (path for path in sorted(below) if not path.name.startswith((".", "sub-")))
    return [path for path in (folder, *named) if path.is_dir() and any(path.glob("sub-*"))]


def _only(folders: list[Path], content: str, option: str) -> Path | None:
    if len(folders) > 1:
        raise InputError(
            f"There are {content} in several folders ({', '.join(map(str, folders))}). "
            f"Name one with {option}."
        )
    return folders[0] if folders else None


def _series(folder: Path) -> tuple[Path, list[Path]]:
    """Return the data set with preprocessed series, and those series.

    If there is none, any series in ``folder`` is taken.
    """
    preproc = {
        root: [path for path in _images_in(root) if entities(path.name).get("desc") == "preproc"]
        for root in _derivatives(folder)
    }
    roots = [folder] if preproc.get(folder) else [root for root in preproc if preproc[root]]
    if root := _only(roots, "preprocessed series", "--bids"):
        return root, preproc[root]
    if not (series := _images_in(folder)):
        raise InputError(
            f"{folder} holds no sub-*/[ses-*/]dwi/*_dwi.nii.gz. Give QSIPrep's output folder."
        )
    return folder, series


def _entries_by_person(root: Path) -> dict[str, list[Path]]:
    """List the folders and files whose name is a person's, or starts with it and an underscore."""
    entries = defaultdict(list)
    for path in sorted(root.glob("sub-*")):
        for person in accumulate(path.name.split("_"), lambda start, word: f"{start}_{word}"):
            entries[person].append(path)
    return entries


def _tractograms(entries: Iterable[Path]) -> Iterator[Path]:
    for path in entries:
        yield from filter(is_tractogram, files_below(path) if path.is_dir() else [path])


def _has_tractograms(root: Path) -> bool:
    return any(_tractograms(root.glob("sub-*")))


def _near(folder: Path, *roots: Path) -> list[Path]:
    """Return the derivatives of one data set. Other data sets may reuse the IDs."""
    parents = (root.parent for root in roots if root.parent.name == "derivatives")
    return sorted({path for top in (folder, *roots, *parents) for path in _derivatives(top)})


def find_bundles(folder: Path) -> Path | None:
    """Find the derivatives with streamlines."""
    holding = [path for path in _near(folder, _series(folder)[0]) if _has_tractograms(path)]
    return _only(holding, "streamlines", "--bundles")


def _companion(series: Path, root: Path, extension: str, search: _Search) -> Path:
    """Return the table beside a series, or else the one that it inherits from a folder above."""
    beside = series.with_name(series.name.partition(".nii")[0] + extension)
    labels = entities(series.name)
    # Preprocessing rotates the vectors, so no other file's table can stand in.
    if beside.exists() or "desc" in labels:
        return beside
    for folder in series.relative_to(root).parents:
        tables = search(root / folder, f"*dwi{extension}")
        fitting = [path for path in tables if entities(path.name).items() <= labels.items()]
        if fitting:
            return max(fitting, key=lambda path: len(entities(path.name)))
    return beside


def _files(series: Path, root: Path, convention: str | None, search: _Search) -> DwiFiles:
    bval, bvec, table = (_companion(series, root, end, search) for end in (".bval", ".bvec", ".b"))
    if table.is_file() and not (convention and bvec.is_file()):
        bval = bvec = table
    labels = entities(series.name) | {"desc": "brain"}
    masks = [
        path
        for path in sorted(series.parent.glob("sub-*_mask.nii*"))
        if (tags := entities(path.name)).items() <= labels.items()
        and tags.get("space") == labels.get("space")
    ]
    mask = max(masks, key=lambda path: len(entities(path.name)), default=None)
    return DwiFiles(series, bval, bvec, mask, convention)


def _parameter(tags: dict[str, str]) -> str:
    is_odi = (tags.get("model", "").casefold(), tags["param"].casefold()) == ("noddi", "od")
    return measure_name(f"{'odi' if is_odi else tags['param']} {tags.get('desc', '')}")


def _maps_by_person(roots: Iterable[Path]) -> dict[str, list[tuple[str, Path, Path]]]:
    """List QSIRecon's maps, each with its measure and its path from its data set's root."""
    images = {
        root.resolve() / path.relative_to(root): (path, path.relative_to(root), tags)
        for root in roots
        for path in _images_in(root, "dwimap")
        if (tags := entities(path.name)).get("param", TENSOR) not in _NOT_SCALARS
    }
    # Names are settled over the whole cohort, so that one name never stands for two models.
    models = defaultdict(set)
    for *_, tags in images.values():
        models[_parameter(tags)].add(tags.get("model"))
    maps = defaultdict(list)
    for path, relative, tags in images.values():
        name = _parameter(tags)
        if name in OF_TENSOR or len(models[name]) > 1:
            name = measure_name(f"{tags.get('model', 'map')} {name}")
        maps[relative.parts[0]].append((name, path, relative))
    return maps


def _belongs(derived: Path, series: Path, *, only_session: bool) -> bool:
    """Return whether the path of a tractogram or map, from its root, names this series."""
    tags, dwi = entities(derived), entities(series)
    space = tags.get("space", "")
    if space != dwi.get("space") and space.casefold().startswith(_TEMPLATES):
        return False
    if tags.get("ses") != dwi.get("ses") and ("ses" in tags or not only_session):
        return False
    return all(tags[key] == dwi[key] for key in _ACQUISITION if key in tags and key in dwi)


def find_scans(
    folder: Path,
    bundles: Path | None = None,
    suffix: str | None = None,
    convention: str | None = None,
) -> list[Scan]:
    """Find one scan per subject and session.

    ``suffix``, such as acq-64dir, picks among several series.
    """
    root, dwis = _series(folder)
    if not any("_desc-preproc_" in path.name for path in dwis):
        log.warning(
            "No series in %s is named desc-preproc. They are used as they are, without "
            "correction of motion or eddy currents.",
            root,
        )
    visits: dict[tuple[str, str], list[Path]] = defaultdict(list)
    for path in dwis:
        if {*(suffix or "dwi").split("_")} <= {*path.name.partition(".nii")[0].split("_")}:
            relative = path.relative_to(root)
            visits[relative.parts[0], entities(relative).get("ses", "")].append(path)
    if not visits:
        raise InputError(f"No series in {root} has '{suffix}' in its name. Correct the suffix.")
    if bundles and not (bundles.is_dir() and _has_tractograms(bundles)):
        raise InputError(
            f"{bundles} holds no .trk, .tck or .trx file below a folder sub-*. Give the folder "
            f"that holds the subjects' folders of bundles."
        )
    bundles = bundles or find_bundles(folder)
    sessions = Counter(person for person, _ in visits)
    entries = _entries_by_person(bundles) if bundles else {}
    maps = _maps_by_person(_near(folder, root, *filter(None, [bundles])))
    # The root lists every subject, so it is searched once for the tables that they inherit.
    search = cache(lambda folder, pattern: list(folder.glob(pattern)))
    scans = []
    for (person, session), (series, *others) in visits.items():
        scan = replace(scan_named(person, session), files=_files(series, root, convention, search))
        if others:
            raise InputError(
                f"{scan.id} has several series in {series.parent} ({series.name}, "
                f"{others[0].name}). Choose one by a part of its name, such as run-1, with "
                f"init's --suffix or in study.toml; or list the scans in a manifest."
            )
        belongs = partial(
            _belongs, series=series.relative_to(root), only_session=sessions[person] == 1
        )
        if bundles:
            paths = _tractograms(entries.get(person, []))
            scan = with_bundles(scan, [p for p in paths if belongs(p.relative_to(bundles))])
        space, scan_maps = entities(series.name).get("space"), dict[str, tuple[Path, ...]]()
        for name, path, relative in maps.get(person, []):
            if belongs(relative) and entities(path.name).get("space") == space:
                scan_maps[name] = (*scan_maps.get(name, ()), path)
        scans.append(replace(scan, maps=scan_maps))
    return scans

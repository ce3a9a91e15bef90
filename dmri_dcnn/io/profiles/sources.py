"""Tell which kind of profile files a path holds."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from dmri_dcnn.errors import InputError
from dmri_dcnn.io.formats.folders import files_below
from dmri_dcnn.io.formats.tractograms import BEST_PATH
from dmri_dcnn.io.profiles import tables as profile_tables
from dmri_dcnn.io.profiles.pathstats import is_pathstats, read_pathstats
from dmri_dcnn.io.profiles.tables import Rows
from dmri_dcnn.io.profiles.tracula_stats import is_stats_file, read_stats_tables

_GROUP_TABLES = ("nodes.csv", "tract_profiles.csv")


@dataclass(frozen=True)
class ProfileSource:
    """A set of profile files and their reader; ``files`` are all that the profiles depend on."""

    description: str
    files: list[Path]
    read: Callable[[], Rows]


def _group_table(path: Path) -> ProfileSource:
    return ProfileSource(
        f"the table {path.name}", [path], partial(profile_tables.read_group_table, path)
    )


def find_profiles(path: Path, suffix: str | None = None) -> ProfileSource:
    """Find the profile files at a path.

    A group's table that lies in the folder itself goes before any files of single scans.
    """
    if not path.is_dir():
        if is_pathstats(path) or is_stats_file(path) or profile_tables.is_pyafq_table(path):
            raise InputError(f"{path} is a part of the profiles. Give the folder that holds all.")
        return _group_table(path)
    for name in _GROUP_TABLES:
        if (path / name).is_file():
            return _group_table(path / name)
    files = files_below(path)
    stats = list(filter(is_stats_file, files))
    if (hits := list(filter(is_pathstats, files))) and not any(f.parent == path for f in stats):
        beside = [file for file in files if file.name in (BEST_PATH, "base-tps")]
        read = partial(read_pathstats, path, hits, suffix)
        return ProfileSource(f"{len(hits)} pathstats.byvoxel.txt file(s)", hits + beside, read)
    if stats:
        read = partial(read_stats_tables, stats, suffix)
        return ProfileSource("TRACULA's group tables", stats, read)
    for program, recognise, reader in (
        ("pyAFQ", profile_tables.is_pyafq_table, profile_tables.read_pyafq_tables),
        ("TractSeg", profile_tables.is_tractseg_table, profile_tables.read_tractseg_tables),
    ):
        if hits := list(filter(recognise, files)):
            read = partial(reader, path, hits)
            return ProfileSource(f"{len(hits)} {program} table(s)", hits, read)
    raise InputError(
        f"{path} holds no {' or '.join(_GROUP_TABLES)}, no TRACULA tables, and no pyAFQ or "
        f"TractSeg profiles. Give the table itself, or the folder that holds such files."
    )

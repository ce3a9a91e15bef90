"""What every kind of input is reduced to: a list of scans."""

from dataclasses import dataclass, field
from pathlib import Path

from dmri_dcnn.io.dwi import DwiFiles


@dataclass(frozen=True)
class Scan:
    """One visit of one person.

    Attributes
    ----------
    id
        Unique in the study.
    person, session
        Where the input itself says whose scan this is, and which of theirs.
    files
        None in a study of profile tables.
    bundles
        A streamline file, by bundle name.
    failed_bundles
        The reason, by bundle name.
    """

    id: str
    person: str | None = None
    session: str | None = None
    files: DwiFiles | None = None
    bundles: dict[str, Path] = field(default_factory=dict)
    failed_bundles: dict[str, str] = field(default_factory=dict)

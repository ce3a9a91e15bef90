"""The scan record that every kind of input is reduced to."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from dmri_dcnn.errors import InputError
from dmri_dcnn.io.formats.dwi import DwiFiles
from dmri_dcnn.io.formats.fitted_tensors import TensorFile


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
        None in a study of profile tables, and where only fitted tensors are given.
    bundles
        A streamline file, by bundle name. A .trx with groups serves several bundles.
    failed_bundles
        The reason, by bundle name.
    tensors
        Used in place of a fit to ``files``.
    longitudinal
        The input says that people have several scans, whether or not it says whose this is.
    maps
        By measure, the images of it to sample along the bundles.
    mask
        The brain mask of a scan that has only maps.
    """

    id: str
    person: str | None = None
    session: str | None = None
    files: DwiFiles | None = None
    bundles: dict[str, Path] = field(default_factory=dict)
    failed_bundles: dict[str, str] = field(default_factory=dict)
    tensors: TensorFile | None = None
    longitudinal: bool = False
    maps: dict[str, tuple[Path, ...]] = field(default_factory=dict)
    mask: Path | None = None

    @property
    def reference(self) -> tuple[Path, Path | None]:
        """The image on whose grid the bundles are traced, and its brain mask."""
        if files := self.files or self.tensors:
            return files.paths["dwi" if self.files else "tensor"], files.mask
        return self.mask or next(iter(self.maps.values()))[0], self.mask

    def map(self, measure: str) -> Path:
        """Return the image of a measure, unless the input has several."""
        first, *others = self.maps[measure]
        for other in others:
            raise InputError(
                f"Both {first} and {other} hold {measure}. Keep one, or use a manifest."
            )
        return first

    def series(self, purpose: str) -> DwiFiles:
        """Return the diffusion series. ``purpose`` starts the message if there is none."""
        if self.files is None:
            raise InputError(f"{purpose} its dwi. Add that to the manifest.")
        return self.files

    @property
    def time_point(self) -> str | None:
        """Return the name that a longitudinal FreeSurfer scan had before it got its base's."""
        return self.session if self.id == f"{self.session}.long.{self.person}" else None


def scan_named(name: str, session: str = "") -> Scan:
    """Return a scan with the person and session that its name gives.

    If the name gives none, it is the scan of the person ``name`` in ``session``.
    """
    time_point, _, base = name.partition(".long.")
    if base:
        return Scan(name, base, time_point)
    if match := re.fullmatch(r"(?i)(.+?)[_/-]ses-(.+)", name):
        return Scan(name, match[1], match[2])
    if label := re.sub(r"(?i)^ses-", "", session):
        return Scan(f"{name}_ses-{label}", name, label)
    return Scan(name)

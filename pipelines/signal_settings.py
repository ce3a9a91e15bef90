"""The options of the stages for raw scans. Importing this is cheap enough for --help."""

from dataclasses import dataclass, field

from dmri_dcnn.pipelines.settings import GradientSettings

SCAN_PLACEHOLDER = "{id}"
TRANSFORM_FORMATS = ("fsl", "itk", "mrtrix")


@dataclass(frozen=True)
class ResampleSettings(GradientSettings):
    """``transform`` is a path, in which `SCAN_PLACEHOLDER` stands for a scan's ID."""

    shell: float | None = None
    order: int | None = None
    aligned: bool = False
    template: str | None = None
    voxel_mm: float = 2.0
    transform: str | None = None
    transform_format: str | None = None


@dataclass(frozen=True)
class HarmonizeSettings:
    """``reference`` is a level of ``group``, or ``COLUMN=LEVEL``. Without a site, it is off."""

    site: str = ""
    group: str = ""
    reference: str | None = None
    reference_ids: list[str] = field(default_factory=list)

"""The options of each stage, with their defaults. Importing this is cheap enough for --help."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class GradientSettings:
    b0_threshold: float = 50.0
    scale_b: bool = False


@dataclass(frozen=True)
class TensorSettings(GradientSettings):
    method: str = "wls"
    max_b: float = 1500.0


@dataclass(frozen=True)
class SequenceSettings:
    """Without ``nodes``, a bundle gets one for each voxel of its mean length."""

    nodes: int | None = None


@dataclass(frozen=True)
class PermtestSettings:
    """``nuisance`` names the measured properties of the scans to adjust for."""

    data: str = "tensor"
    bundles: tuple[str, ...] = ()
    permutations: int = 5000
    seed: int = 0
    test: str = "joint"
    model: str = "dcnn"
    method: str = "linear"
    geometry: str = "affine-invariant"
    steps: int = 500
    nuisance: tuple[str, ...] = ("noise", "size", "pose")
    device: str = "cpu"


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


BUNDLE_MODELS = ("dcnn", "spd-sru")
SCAN_MODELS = ("ckn2", "gevnet", "ckn1+deepsphere", "ckn1+gevnet", "ckn2+deepsphere", "ckn2+gevnet")
"""In the order of the paper's Table 1."""


@dataclass(frozen=True)
class Target:
    """What to predict; every name is a column of the participants table."""

    group: str
    levels: tuple[str, ...] = ()
    person: str | None = None
    site: str | None = None


@dataclass(frozen=True)
class TrainSettings:
    """None leaves a choice to the model. ``data`` to ``curved`` are for bundles only."""

    model: str = "dcnn"
    data: str = "tensor"
    bundles: tuple[str, ...] = ()
    head: str = "both"
    curved: bool = False
    balance: str = "weights"
    validation: float = 0.15
    epochs: int | None = None
    batch_size: int | None = None
    rate: float | None = None
    seed: int = 0

    @property
    def reads_bundles(self) -> bool:
        return self.model in BUNDLE_MODELS


@dataclass(frozen=True)
class SplitSettings:
    """Without ``repeats``, there are 5 hold-outs, and one round of the other schemes."""

    scheme: str = "holdout"
    repeats: int | None = None
    test_share: float = 0.2
    folds: int = 5
    shuffle_labels: bool = False

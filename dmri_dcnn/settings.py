"""The options of each stage, with their defaults. Importing this is cheap enough for --help."""

import re
from dataclasses import dataclass, field, fields
from numbers import Integral
from typing import Any, TypeVar

from dmri_dcnn.errors import InputError
from dmri_dcnn.limits import PERMUTATIONS

Settings = TypeVar("Settings")

CHOICES = {
    "data": ("tensor", "odf"),
    "test": ("joint", "dcnn", "profile"),
    "model": ("dcnn", "spd-sru"),
    "method": ("linear", "refit"),
    "geometry": ("affine-invariant", "log-euclidean"),
}
"""The values of `PermtestSettings` that are words."""
NUISANCES = ("noise", "size", "pose")
DEVICES = re.compile(r"auto|cpu|cuda(:(0|[1-9]\d?))?")


def take(kind: type[Settings], options: dict[str, Any]) -> Settings:
    """Make a dataclass of settings, and remove its fields from ``options``."""
    names = [option.name for option in fields(kind)]  # type: ignore[arg-type]
    return kind(**{name: options.pop(name) for name in names if name in options})


@dataclass(frozen=True)
class GradientSettings:
    b0_threshold: float = 50.0
    scale_b: bool = False


@dataclass(frozen=True)
class TensorSettings(GradientSettings):
    method: str = "wls"
    max_b: float = 1500.0


FIT_SETTINGS: dict[str, type[GradientSettings]] = {
    "tensor": TensorSettings,
    "odf": GradientSettings,
}


@dataclass(frozen=True)
class SequenceSettings:
    """Options of bundle-seq. By default, a bundle has a node for each voxel of its length."""

    nodes: int | None = None


@dataclass(frozen=True)
class PermtestSettings:
    """Options of a test. ``nuisance`` names the scans' measures to adjust for."""

    data: str = "tensor"
    measures: tuple[str, ...] = ()
    bundles: tuple[str, ...] = ()
    permutations: int = 5000
    seed: int = 0
    test: str = "joint"
    model: str = "dcnn"
    method: str = "linear"
    geometry: str = "affine-invariant"
    steps: int = 500
    nuisance: tuple[str, ...] = NUISANCES
    device: str = "cpu"

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if (value := getattr(self, name)) not in choices:
                raise InputError(f"{name} is '{value}', and must be one of {', '.join(choices)}.")
        for name, least in ("permutations", 1), ("seed", 0), ("steps", 1):
            if not isinstance(value := getattr(self, name), Integral) or value < least:
                raise InputError(f"{name} is {value!r}, and must be a whole number from {least}.")
        PERMUTATIONS.check(self.permutations, "The test")
        if not {*self.nuisance} <= {*NUISANCES}:
            raise InputError(f"nuisance must be none, or some of {', '.join(NUISANCES)}.")
        if not DEVICES.fullmatch(self.device):
            raise InputError(f"device is '{self.device}', and must be auto, cpu, cuda or cuda:N.")


SCAN_PLACEHOLDER = "{id}"
TRANSFORM_FORMATS = ("fsl", "itk", "mrtrix")


@dataclass(frozen=True)
class ResampleSettings(GradientSettings):
    """Options of resampling. In the path ``transform``, `SCAN_PLACEHOLDER` stands for an ID."""

    shell: float | None = None
    order: int | None = None
    aligned: bool = False
    template: str | None = None
    voxel_mm: float = 2.0
    transform: str | None = None
    transform_format: str | None = None


@dataclass(frozen=True)
class HarmonizeSettings:
    """Options of harmonize. ``reference`` is a level, or COLUMN=LEVEL. Without a site it is off."""

    site: str = ""
    group: str = ""
    reference: str | None = None
    reference_ids: list[str] = field(default_factory=list)


BUNDLE_MODELS = CHOICES["model"]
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
    """Options of a training. None is the model's choice; ``data`` to ``curved`` are for bundles."""

    model: str = "dcnn"
    data: str = "tensor"
    measures: tuple[str, ...] = ()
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
    """How to split. Without ``repeats``, there are 5 hold-outs, or one round of other schemes."""

    scheme: str = "holdout"
    repeats: int | None = None
    test_share: float = 0.2
    folds: int = 5
    shuffle_labels: bool = False

"""The options of each stage, with their defaults. Importing this is cheap enough for --help."""

from dataclasses import dataclass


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

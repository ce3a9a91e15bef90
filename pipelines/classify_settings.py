"""The classifiers' options, with their defaults. Importing this is cheap enough for --help."""

from dataclasses import dataclass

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

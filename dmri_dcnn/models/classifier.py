"""The interface between classifiers and the training loop."""

from collections.abc import Iterable
from dataclasses import dataclass

from torch import Tensor, nn


@dataclass(frozen=True)
class TrainingSchedule:
    """A network's default training settings: AdamW, with one cycle up to ``rate``."""

    epochs: int
    batch_size: int
    rate: float
    weight_decay: float = 0.0


class Classifier(nn.Module):
    """A network whose ``forward`` maps a batch of examples to logits (batch, classes).

    A large batch is passed in pieces, so an example's logits must not depend on the others.
    Everything that is learned, by gradient or not, is in the ``state_dict``.
    """

    recipe: TrainingSchedule

    def initialise(self, batches: Iterable[Tensor]) -> None:
        """Set the start from training examples, which may be iterated over more than once."""

    def parameter_groups(self, rate: float) -> list[dict]:
        """Return the optimiser's parameter groups, so that parts can have different rates."""
        return [{"params": [p for p in self.parameters() if p.requires_grad], "lr": rate}]

    def penalty(self) -> Tensor | float:
        """Return the penalty that is added to the mean loss of a batch."""
        return 0.0

"""What the training loop needs from a classifier."""

from collections.abc import Iterable
from dataclasses import dataclass

from torch import Tensor, nn


@dataclass(frozen=True)
class TrainingSchedule:
    """How a kind of network is trained by default: AdamW, with one cycle up to ``rate``."""

    epochs: int
    batch_size: int
    rate: float
    weight_decay: float = 0.0


class Classifier(nn.Module):
    """``forward`` maps a batch of examples to logits, shape (batch, classes).

    A large batch is passed in pieces, so an example's logits must not depend on the others.
    Everything that is learned, by gradient or not, is in the ``state_dict``.
    """

    recipe: TrainingSchedule

    def initialise(self, batches: Iterable[Tensor]) -> None:
        """Set the start from training examples, which may be iterated over more than once."""

    def parameter_groups(self, rate: float) -> list[dict]:
        """For the optimiser, where parts need rates of their own."""
        return [{"params": [p for p in self.parameters() if p.requires_grad], "lr": rate}]

    def penalty(self) -> Tensor | float:
        """Added to the mean loss of a batch."""
        return 0.0

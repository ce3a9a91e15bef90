"""Last layers, from points on a manifold to numbers (Zhen et al. 2019, section 3).

Both take packed points of the shape (coordinates, channels, batch, ...), as
`ManifoldDCNN.channels` gives them, and return the shape (batch, ..., outputs). The paper passes
only the last node; any further axes, such as all nodes, are kept.
"""

import torch
from torch import Tensor, nn

from dmri_dcnn.geometry.manifold import Manifold
from dmri_dcnn.models.dcnn import channel_means


class InvariantHead(nn.Module):
    """A linear layer on the distances from each channel to learned means of the channels.

    No isometry of the manifold changes the output. So it is blind to a sequence's overall level:
    tensors that are all doubled, or all rotated, give the same numbers.

    Examples
    --------
    >>> from dmri_dcnn.geometry.spd import AffineInvariant
    >>> from dmri_dcnn.models.dcnn import ManifoldDCNN
    >>> spd = AffineInvariant()
    >>> network, head = ManifoldDCNN(spd), InvariantHead(spd, channels=10, means=4, outputs=2)
    >>> channels = network.channels(spd.pack(torch.eye(3).expand(8, 40, 3, 3)))
    >>> head(channels[..., -1]).shape
    torch.Size([8, 2])
    """

    def __init__(self, manifold: Manifold, channels: int, means: int, outputs: int) -> None:
        super().__init__()
        if channels < 2:
            raise ValueError("The invariant layer needs two channels or more: one is its own mean.")
        self.manifold = manifold
        self.roots = nn.Parameter(0.1 + torch.rand(channels, means, 1))
        self.linear = nn.Linear(channels * means, outputs)

    def features(self, packed: Tensor) -> Tensor:
        """Return the distances, shape (batch, ..., channels x means)."""
        means = channel_means(self.manifold, packed, self.roots)
        squares = self.manifold.squared_distance(means.unsqueeze(1), packed.unsqueeze(2))
        # The floor is below rounding error; it keeps the root's gradient finite at equal points.
        floor = torch.finfo(squares.dtype).eps ** 2
        return squares.clamp(min=floor).sqrt().flatten(0, 1).movedim(0, -1)

    def forward(self, packed: Tensor) -> Tensor:
        return self.linear(self.features(packed))


class TangentHead(nn.Module):
    """A linear layer on the channels' tangent vectors at a fixed point. It sees overall level.

    Parameters
    ----------
    base : packed, shape (coordinates,)
        Where the tangent space touches, such as ``manifold.pack(torch.eye(3))``. With the shape
        (coordinates, nodes), each node has its own. It is stored with the weights.
    """

    base: Tensor

    def __init__(self, manifold: Manifold, channels: int, base: Tensor, outputs: int) -> None:
        super().__init__()
        self.manifold = manifold
        self.register_buffer("base", base.detach().clone())
        self.linear = nn.Linear(channels * len(manifold.log(base, base)), outputs)

    def features(self, packed: Tensor) -> Tensor:
        """Return the tangent vectors, shape (batch, ..., channels x their coordinates)."""
        base = self.base[(slice(None), *[None] * (packed.ndim - self.base.ndim))]
        return self.manifold.log(base, packed).transpose(0, 1).flatten(0, 1).movedim(0, -1)

    def forward(self, packed: Tensor) -> Tensor:
        return self.linear(self.features(packed))

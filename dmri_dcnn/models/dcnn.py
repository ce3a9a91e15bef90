"""The dilated convolutional network for manifold-valued sequences (Zhen et al. 2019).

Layers take and give packed points of the shape (coordinates, channels, batch, nodes).
`ManifoldDCNN` packs and unpacks, so it takes points in their natural shape.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from dmri_dcnn.geometry.manifold import Manifold

PAPER_BLOCKS = ((3, 3), (3, 5), (8, 10))
"""Output channels of the two convolutions of each block, in the paper's group analysis."""


def convex(roots: Tensor) -> Tensor:
    """Return weights that sum to one over the first axis, from their unnormalised square roots."""
    squares = roots.square()
    return squares / squares.sum(0)


def channel_means(manifold: Manifold, packed: Tensor, roots: Tensor) -> Tensor:
    """Return weighted Fréchet means over the channels of ``packed``.

    Parameters
    ----------
    packed : shape (coordinates, channels, batch, ...)
    roots : shape (channels, means, 1 or batch)
        The square roots of the weights.

    Returns
    -------
    packed, shape (coordinates, means, batch, ...)
    """
    weights = convex(roots)
    if manifold.flat and roots.shape[2] == 1:
        mixing = weights[..., 0].T.expand(len(packed), -1, -1)
        return torch.bmm(mixing, packed.flatten(2)).unflatten(2, packed.shape[2:])
    mean = manifold.weighted_mean(packed, weights[(..., *[None] * (packed.ndim - 3))])
    return mean.expand(-1, roots.shape[1], *packed.shape[2:])


class ManifoldConv(nn.Module):
    """Dilated causal convolution: each output is a weighted Fréchet mean (equation 3).

    Output node s depends on the input nodes s, s - dilation, and so on. Nodes before the first
    repeat it, because a manifold has no zero to pad with.

    ``roots`` has the shape (taps x input channels, output channels, 1). Its last axis
    broadcasts over the batch, so `torch.func.functional_call` can give each sequence a network
    of its own.
    """

    def __init__(
        self, manifold: Manifold, inputs: int, outputs: int, *, taps: int = 1, dilation: int = 1
    ) -> None:
        super().__init__()
        self.manifold, self.taps, self.dilation = manifold, taps, dilation
        self.roots = nn.Parameter(0.5 + torch.rand(taps * inputs, outputs, 1))

    def forward(self, packed: Tensor) -> Tensor:
        nodes = packed.shape[-1]
        shifted = [packed]
        for tap in range(1, self.taps):
            lag = min(tap * self.dilation, nodes)
            padding = packed[..., :1].expand(-1, -1, -1, lag)
            shifted.append(torch.cat((padding, packed[..., : nodes - lag]), dim=-1))
        return channel_means(self.manifold, torch.cat(shifted, 1), self.roots)


class ResidualBlock(nn.Module):
    """Two convolutions, then means over the block's input and their output (equation 4)."""

    def __init__(
        self, manifold: Manifold, inputs: int, hidden: int, outputs: int, taps: int, dilation: int
    ) -> None:
        super().__init__()
        self.first = ManifoldConv(manifold, inputs, hidden, taps=taps, dilation=dilation)
        self.second = ManifoldConv(manifold, hidden, outputs, taps=taps, dilation=dilation)
        self.merge = ManifoldConv(manifold, inputs + outputs, outputs)

    def forward(self, packed: Tensor) -> Tensor:
        return self.merge(torch.cat((packed, self.second(self.first(packed))), dim=1))


class ManifoldDCNN(nn.Module):
    """A dilated CNN: residual blocks with dilations 1, 2, 4, ..., then a mean over channels.

    The network commutes with every isometry of its manifold.

    Parameters
    ----------
    manifold
        The space that the nodes lie in.
    blocks
        The output channels of each block's two convolutions.
    taps
        The kernel size: how many nodes each convolution reads.

    Examples
    --------
    >>> from dmri_dcnn.geometry.spd import AffineInvariant
    >>> network = ManifoldDCNN(AffineInvariant())
    >>> network(torch.eye(3).expand(8, 40, 3, 3)).shape
    torch.Size([8, 40, 3, 3])
    """

    def __init__(
        self, manifold: Manifold, blocks: Sequence[tuple[int, int]] = PAPER_BLOCKS, taps: int = 3
    ) -> None:
        super().__init__()
        self.manifold = manifold
        self.receptive_field = 1 + 2 * (taps - 1) * (2 ** len(blocks) - 1)
        self.residual_blocks: list[ResidualBlock] = []
        channels = 1
        for depth, (hidden, outputs) in enumerate(blocks):
            block = ResidualBlock(manifold, channels, hidden, outputs, taps, 2**depth)
            self.residual_blocks.append(block)
            channels = outputs
        self.blocks = nn.Sequential(*self.residual_blocks)
        self.readout = ManifoldConv(manifold, channels, 1)
        self.width = channels

    def channels(self, packed: Tensor) -> Tensor:
        """Map packed (coordinates, batch, nodes) to the ``width`` channels that a head reads."""
        return self.blocks(packed.unsqueeze(1))

    def forward(self, sequences: Tensor, *, packed: bool = False) -> Tensor:
        """Return the output sequences, in the shape of the input.

        Parameters
        ----------
        sequences : points, shape (batch, nodes, ...)
        packed
            Take and return packed points, shape (coordinates, batch, nodes).
        """
        if not packed:
            return self.manifold.unpack(self(self.manifold.pack(sequences), packed=True))
        return self.readout(self.channels(sequences)).squeeze(1)

"""Normalisation by statistics that are stored, so that no example depends on its batch."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

_VARIANCE_FLOOR = 1e-10


class Norm(nn.Module):
    """Standardises the channels along ``axis``; then, if ``affine``, a learned gain and offset."""

    mean: Tensor
    spread: Tensor

    def __init__(self, channels: int, axis: int, *, affine: bool = True, offset: float = 0.0):
        super().__init__()
        self.axis = axis
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("spread", torch.ones(channels))
        self.gain = nn.Parameter(torch.ones(channels)) if affine else 1.0
        self.offset = nn.Parameter(torch.full((channels,), offset)) if affine else offset

    def _moments(self, values: Tensor) -> tuple[Tensor, Tensor]:
        return torch.var_mean(values.movedim(self.axis, 0).flatten(1), dim=1, correction=0)

    def initialise(self, values: Tensor) -> None:
        variance, mean = self._moments(values)
        self.mean.copy_(mean)
        # A channel that is constant here must not be magnified when it varies later.
        self.spread.copy_(torch.where(variance > _VARIANCE_FLOOR, variance.sqrt(), 1))

    def _scale_and_shift(self, dimensions: int) -> tuple[Tensor, Tensor]:
        shape = (-1, *[1] * (dimensions - 1 - self.axis % dimensions))
        scale = self.gain / self.spread
        return scale.view(shape), (self.offset - scale * self.mean).view(shape)

    def forward(self, values: Tensor) -> Tensor:
        scale, shift = self._scale_and_shift(values.ndim)
        return torch.addcmul(shift, values, scale)


@torch.no_grad()
def initialise_in_turn(layers: Iterable[nn.Module], values: Tensor) -> Tensor:
    """Let each layer that can set its start from what reaches it, and return the last output."""
    for layer in layers:
        if start := getattr(layer, "initialise", None):
            start(values)
        values = layer(values)
    return values

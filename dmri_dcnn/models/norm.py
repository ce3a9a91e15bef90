"""Batch normalisation along any axis, which can start from a sample and be frozen there."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

_VARIANCE_FLOOR = 1e-10
_MOMENTUM = 0.1


class Norm(nn.Module):
    """A layer that standardises channels along ``axis``; if ``affine``, with a gain and offset.

    In training it uses the batch's statistics and keeps a running mean of them, which it uses
    otherwise. If ``frozen``, it always uses those that `initialise` set.
    """

    mean: Tensor
    variance: Tensor

    def __init__(
        self,
        channels: int,
        axis: int,
        *,
        affine: bool = True,
        offset: float = 0.0,
        frozen: bool = False,
    ):
        super().__init__()
        self.axis, self.frozen = axis, frozen
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("variance", torch.ones(channels))
        self.gain = nn.Parameter(torch.ones(channels)) if affine else 1.0
        self.offset = nn.Parameter(torch.full((channels,), offset)) if affine else offset

    def _moments(self, values: Tensor) -> tuple[Tensor, Tensor]:
        rows = values.movedim(self.axis, 0).reshape(len(self.mean), -1).contiguous()
        mean = rows.mean(1)
        return mean, (rows - mean[:, None]).square().mean(1)

    def initialise(self, values: Tensor) -> None:
        mean, variance = self._moments(values)
        self.mean.copy_(mean)
        # A channel that is constant here must not be magnified when it varies later.
        self.variance.copy_(torch.where(variance > _VARIANCE_FLOOR, variance, 1))

    def _scale_and_shift(self, values: Tensor) -> tuple[Tensor, Tensor]:
        mean, variance = self.mean, self.variance
        if self.training and not self.frozen:
            mean, variance = self._moments(values)
            self.mean.lerp_(mean.detach(), _MOMENTUM)
            self.variance.lerp_(variance.detach(), _MOMENTUM)
        shape = (-1, *[1] * (values.ndim - 1 - self.axis % values.ndim))
        scale = self.gain * (variance + _VARIANCE_FLOOR).rsqrt()
        return scale.view(shape), (self.offset - scale * mean).view(shape)

    def forward(self, values: Tensor) -> Tensor:
        scale, shift = self._scale_and_shift(values)
        return torch.addcmul(shift, values, scale)


@torch.no_grad()
def initialise_in_turn(layers: Iterable[nn.Module], values: Tensor) -> None:
    """Pass values through the layers, letting each initialise itself from what reaches it."""
    for layer in layers:
        if start := getattr(layer, "initialise", None):
            start(values)
        values = layer(values)

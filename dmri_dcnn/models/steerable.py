"""Gauge-equivariant layers on the sphere, of first and second order (Cortés et al. 2024).

Fields have shape (components, channels, spheres, 192). One component is a scalar; three are a
scalar and a tangent vector, in the frames of `geometry.gauge`.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn

from dmri_dcnn.geometry.gauge import Stencil
from dmri_dcnn.geometry.healpix import PIXELS
from dmri_dcnn.models.norm import Norm
from dmri_dcnn.models.pieces import SPHERES_AT_ONCE

SCALAR, SCALAR_AND_VECTOR = 1, 3

# Products start small, so that a stack of layers does not start as a polynomial of high degree.
_SECOND_ORDER_START = 0.2


def _real_matrices(stencil: Stencil, from_vectors: bool) -> np.ndarray:
    """Stack the scalar responses, then the first and second components of the vector responses."""
    if not from_vectors:
        return np.concatenate([stencil.average, stencil.gradient.real, stencil.gradient.imag])
    scalars = np.concatenate([stencil.divergence, 1j * stencil.divergence], axis=2)
    vectors = np.block(
        [
            [[stencil.transport, 1j * stencil.transport]],
            [[stencil.reflection, -1j * stencil.reflection]],
        ]
    )
    return np.concatenate([scalars.real, scalars.imag, vectors.real, vectors.imag])


class _Branch(nn.Module):
    """The part of a convolution that reads a field's scalars, or the part that reads its vectors.

    Weights have axes (output, first factor, second factor, input channel), where the second
    factor is 1 and then each scalar response. Vector weights are complex, with real parts first.
    """

    matrices: Tensor

    def __init__(
        self,
        stencil: Stencil,
        channels: tuple[int, int],
        *,
        from_vectors: bool,
        to_vectors: bool,
        order: int,
    ):
        super().__init__()
        matrices = _real_matrices(stencil, from_vectors)
        self.responses = len(matrices) // 3
        matrices = matrices if to_vectors else matrices[: self.responses]
        self.register_buffer("matrices", torch.from_numpy(matrices), persistent=False)
        inputs, outputs = channels
        start = torch.tensor([1.0] + [_SECOND_ORDER_START] * self.responses * (order - 1))
        shape = (outputs, self.responses, len(start), inputs)
        spread = start[:, None] / math.sqrt(self.responses * inputs)
        self.to_scalars = nn.Parameter(torch.randn(shape) * spread)
        self.to_vectors = nn.Parameter(torch.randn(2, *shape) * spread) if to_vectors else None

    def forward(self, field: Tensor) -> Tensor:
        _, channels, spheres, _ = field.shape
        rows = field.permute(1, 2, 0, 3).reshape(channels * spheres, -1)
        responses = rows @ self.matrices.to(field.dtype).mT
        first = responses.view(-1, self.responses, 1, channels, spheres * PIXELS)
        if self.to_scalars.shape[2] > 1:
            scalars = first[0, :, 0]
            first = first * torch.cat([torch.ones_like(scalars[:1]), scalars])
        features = first.flatten(1, 3)
        if self.to_vectors is None:
            return (self.to_scalars.flatten(1) @ features).unflatten(2, (spheres, PIXELS))
        scalars, vectors = features.split([1, 2])
        real, imaginary = self.to_vectors.flatten(2)
        turning = torch.cat([torch.cat([real, -imaginary], 1), torch.cat([imaginary, real], 1)])
        mixed = self.to_scalars.flatten(1) @ scalars[0], turning @ vectors.flatten(0, 1)
        return torch.cat(mixed).view(SCALAR_AND_VECTOR, -1, spheres, PIXELS)


class GaugeConv(nn.Module):
    """A gauge-equivariant convolution: Eq. 1 if ``order`` is 1, and Eqs. 1 plus 6 if it is 2.

    ``inputs`` and ``outputs`` are (channels, components). A second-order kernel is a Kronecker
    product of first-order ones (Prop. 3.5), so the sum over pairs of neighbours is a product of two
    first-order responses. Only like components of one channel are multiplied.
    """

    def __init__(
        self, stencil: Stencil, inputs: tuple[int, int], outputs: tuple[int, int], *, order: int = 2
    ):
        super().__init__()
        if order not in (1, 2) or {inputs[1], outputs[1]} - {SCALAR, SCALAR_AND_VECTOR}:
            raise ValueError("The order must be 1 or 2, and a field has 1 or 3 components.")
        self.branches = nn.ModuleList(
            _Branch(
                stencil,
                (inputs[0], outputs[0]),
                from_vectors=from_vectors,
                to_vectors=outputs[1] == SCALAR_AND_VECTOR,
                order=order,
            )
            for from_vectors in ([False] if inputs[1] == SCALAR else [False, True])
        )

    def forward(self, field: Tensor) -> Tensor:
        if field.shape[2] > SPHERES_AT_ONCE:
            return torch.cat([*map(self, field.split(SPHERES_AT_ONCE, 2))], 2)
        if len(self.branches) == 1:
            return self.branches[0](field)
        scalars, vectors = field.split([1, 2])
        return self.branches[0](scalars) + self.branches[1](vectors)


class FieldNorm(Norm):
    """A norm with one scale for a channel's scalar and vector; only the scalar is shifted."""

    def __init__(self, channels: int):
        super().__init__(channels, axis=1)

    def _moments(self, field: Tensor) -> tuple[Tensor, Tensor]:
        mean, variance = super()._moments(field[:1])
        return mean, variance + field[1:].square().mean((0, 2, 3))

    def forward(self, field: Tensor) -> Tensor:
        scale, shift = self._scale_and_shift(field)
        return torch.addcmul(torch.stack([shift, 0 * shift, 0 * shift]), field, scale)


class RegularReLU(nn.Module):
    """The Fourier terms of order 0 and 1 of relu(s + Re(z exp(-iφ))) over all angles φ.

    This is the limit of the regular nonlinearity (de Haan et al. 2021) as its samples grow
    dense, and is exactly equivariant. Only its first derivatives are right.
    """

    def forward(self, field: Tensor) -> Tensor:
        scalar, vector = field.split([1, 2])
        length = (vector.square().sum(0, keepdim=True) + 1e-20).sqrt()
        ratio = scalar / length
        # The integrand is 0 where the active arc ends, so moving its ends changes nothing.
        cosine = (-ratio.detach()).clamp(-1, 1)
        arc, sine = cosine.acos(), (1 - cosine.square()).sqrt()
        gate = torch.addcmul(arc + sine * cosine, ratio, sine, value=2)
        return torch.cat([scalar * arc + length * sine, vector * gate]) / math.pi

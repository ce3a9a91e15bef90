"""Functions of symmetric matrices whose gradients stay finite at repeated eigenvalues.

Autograd through ``eigh`` divides by eigenvalue gaps. The Daleckii-Krein formula needs only
the divided differences of the scalar function, which have a limit where a gap closes.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable


class _Spectral(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        matrix: Tensor,
        function: Callable[[Tensor], Tensor],
        slope: Callable[[Tensor, Tensor], Tensor],
    ) -> Tensor:
        values, vectors = torch.linalg.eigh(matrix)
        ctx.save_for_backward(values, vectors)
        ctx.slope = slope
        return (vectors * function(values).unsqueeze(-2)) @ vectors.mT

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        values, vectors = ctx.saved_tensors
        slopes = ctx.slope(*_lower_and_gap(values))
        return vectors @ (slopes * _in_basis(vectors, upstream)) @ vectors.mT, None, None


class _Power(torch.autograd.Function):
    """The matrix power, from one eigendecomposition for all exponents of a matrix.

    Computing exp(t log X) would take two.
    """

    @staticmethod
    def forward(ctx: Any, matrix: Tensor, exponent: Tensor) -> Tensor:
        values, vectors = torch.linalg.eigh(matrix)
        ctx.save_for_backward(values, vectors, exponent)
        return (vectors * (values ** exponent[..., None]).unsqueeze(-2)) @ vectors.mT

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor]:
        values, vectors, exponent = ctx.saved_tensors
        rotated, t = _in_basis(vectors, upstream), exponent[..., None, None]
        lower, gap = _lower_and_gap(values)
        # The chain rule holds for divided differences too.
        inner = _log_slope(lower, gap)
        slopes = t * inner * _exp_slope(t * lower.log(), t * inner * gap)
        by_exponent = rotated.diagonal(0, -2, -1) * values ** exponent[..., None] * values.log()
        return vectors @ (slopes * rotated) @ vectors.mT, by_exponent.sum(-1)


def _lower_and_gap(values: Tensor) -> tuple[Tensor, Tensor]:
    rows, columns = values.unsqueeze(-1), values.unsqueeze(-2)
    return torch.minimum(rows, columns), (rows - columns).abs()


def _in_basis(vectors: Tensor, upstream: Tensor) -> Tensor:
    return vectors.mT @ (upstream + upstream.mT) @ vectors / 2


def _log_slope(lower: Tensor, gap: Tensor) -> Tensor:
    return torch.where(gap > 0, torch.log1p(gap / lower) / gap, 1 / lower)


def _exp_slope(lower: Tensor, gap: Tensor) -> Tensor:
    return lower.exp() * torch.where(gap != 0, torch.expm1(gap) / gap, 1)


def logm(matrix: Tensor) -> Tensor:
    """Return the logarithm of positive definite matrices, shape (..., n, n)."""
    return _Spectral.apply(matrix, torch.log, _log_slope)


def expm(matrix: Tensor) -> Tensor:
    """Return the exponential of symmetric matrices, shape (..., n, n)."""
    return _Spectral.apply(matrix, torch.exp, _exp_slope)


def powm(matrix: Tensor, exponent: Tensor) -> Tensor:
    """Raise positive definite matrices (..., n, n) to real powers (...); batch axes broadcast."""
    return _Power.apply(matrix, exponent)

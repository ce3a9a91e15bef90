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
        rows, columns = values.unsqueeze(-1), values.unsqueeze(-2)
        slopes = ctx.slope(torch.minimum(rows, columns), (rows - columns).abs())
        rotated = vectors.mT @ (upstream + upstream.mT) @ vectors / 2
        return vectors @ (slopes * rotated) @ vectors.mT, None, None


def _log_slope(lower: Tensor, gap: Tensor) -> Tensor:
    return torch.where(gap > 0, torch.log1p(gap / lower) / gap, 1 / lower)


def _exp_slope(lower: Tensor, gap: Tensor) -> Tensor:
    return lower.exp() * torch.where(gap > 0, torch.expm1(gap) / gap, 1)


def logm(matrix: Tensor) -> Tensor:
    """Logarithm of positive definite matrices, shape (..., n, n)."""
    return _Spectral.apply(matrix, torch.log, _log_slope)


def expm(matrix: Tensor) -> Tensor:
    """Exponential of symmetric matrices, shape (..., n, n)."""
    return _Spectral.apply(matrix, torch.exp, _exp_slope)

"""Symmetric positive definite (SPD) matrices, shape (..., n, n), under two metrics."""

import math
from typing import Any

import torch
from torch import Tensor

from dmri_dcnn.geometry.manifold import Euclidean, Manifold
from dmri_dcnn.geometry.matfun import expm, logm, powm
from dmri_dcnn.geometry.spd_series import series_geodesic

_MEAN_TOLERANCE = 1e-9
_MEAN_ITERATIONS = 30


def _square(flattened: Tensor) -> Tensor:
    size = math.isqrt(flattened.shape[-1])
    return flattened.unflatten(-1, (size, size))


def _precise(matrices: Tensor) -> Tensor:
    """Convert matrices larger than 3 x 3 to float64.

    Whitening one matrix by another multiplies their condition numbers. Diffusion tensors can afford
    that in float32. Larger matrices, which are covariances, cannot.
    """
    return matrices.double() if matrices.shape[-1] > 3 else matrices


def _whiten(base: Tensor, other: Tensor) -> tuple[Tensor, Tensor]:
    """Return the Cholesky factor L of ``base``, and L⁻¹ other L⁻ᵀ."""
    factor = torch.linalg.cholesky(_precise(base))
    inverse = torch.linalg.inv(factor)
    return factor, inverse @ _precise(other) @ inverse.mT


def _upper_triangle(flattened: Tensor) -> Tensor:
    """Return n(n + 1)/2 orthonormal coordinates of symmetric matrices (n², ...), diagonal first."""
    size = math.isqrt(len(flattened))
    rows, columns = torch.triu_indices(size, size, 1, device=flattened.device)
    return torch.cat((flattened[:: size + 1], math.sqrt(2) * flattened[size * rows + columns]))


class LogEuclidean(Euclidean):
    """SPD matrices with the metric d(A, B) = ‖log A - log B‖ (Arsigny et al. 2006)."""

    def pack(self, points: Tensor) -> Tensor:
        return super().pack(logm(points).flatten(-2))

    def unpack(self, packed: Tensor) -> Tensor:
        return expm(_square(super().unpack(packed)))

    def log(self, base: Tensor, packed: Tensor) -> Tensor:
        return _upper_triangle(packed - base)


class AffineInvariant(Manifold):
    """SPD matrices with the metric d(A, B) = ‖log(A^-½ B A^-½)‖ (Pennec et al. 2006)."""

    def pack(self, points: Tensor) -> Tensor:
        return points.flatten(-2).movedim(-1, 0).contiguous()

    def unpack(self, packed: Tensor) -> Tensor:
        return _square(packed.movedim(0, -1))

    def geodesic(self, start: Tensor, end: Tensor, fraction: Tensor) -> Tensor:
        """Return a (A⁻¹B)^t: by series for nearby 3 x 3 matrices, else by eigenvectors."""
        if len(start) != 9:
            return self._spectral_geodesic(start, end, fraction)
        result, far = series_geodesic(start, end, fraction)
        if far is not None:
            start, end, fraction = (part.expand_as(result) for part in (start, end, fraction))
            index: Any = (slice(None), *far.nonzero(as_tuple=True))
            result = result.clone()
            result[index] = self._spectral_geodesic(start[index], end[index], fraction[index][0])
        return result

    def _spectral_geodesic(self, start: Tensor, end: Tensor, fraction: Tensor) -> Tensor:
        factor, whitened = _whiten(self.unpack(start), self.unpack(end))
        return self.pack(factor @ powm(whitened, fraction.to(factor)) @ factor.mT).to(start)

    def squared_distance(self, first: Tensor, second: Tensor) -> Tensor:
        _, whitened = _whiten(self.unpack(first), self.unpack(second))
        return logm(whitened).square().sum((-2, -1)).to(first)

    def log(self, base: Tensor, packed: Tensor) -> Tensor:
        """Return log(B^-½ X B^-½): the tangent at B, carried to the identity."""
        inverse_root = expm(-logm(_precise(self.unpack(base))) / 2)
        whitened = inverse_root @ _precise(self.unpack(packed)) @ inverse_root
        return _upper_triangle(self.pack(logm(whitened))).to(packed)

    def deviations(self, sequences: Tensor) -> tuple[Tensor, Tensor]:
        """Return the template T and the tangents log(T^-½ X T^-½), which lie at the identity."""
        template = expm(logm(sequences).mean(0))
        for _ in range(_MEAN_ITERATIONS):
            half_log = logm(template) / 2
            root, inverse_root = expm(half_log), expm(-half_log)
            tangents = logm(inverse_root @ sequences @ inverse_root)
            step = tangents.mean(0)
            if step.abs().max() < _MEAN_TOLERANCE:
                break
            template = root @ expm(step) @ root
        return template, tangents.flatten(-2)

    def from_origin(self, tangents: Tensor) -> Tensor:
        return self.pack(expm(_square(tangents)))

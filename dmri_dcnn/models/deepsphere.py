"""DeepSphere (Defferrard et al. 2020): isotropic filters, as polynomials of a graph Laplacian."""

import math
from itertools import pairwise

import numpy as np
import torch
from scipy.sparse.csgraph import laplacian
from scipy.spatial.distance import cdist
from torch import Tensor, nn

from dmri_dcnn.geometry.healpix import PIXELS, Array, pixel_directions
from dmri_dcnn.models.norm import Norm
from dmri_dcnn.models.sphere_network import SphereNetwork

_NEIGHBOURS, _TERMS = 8, 4


def scaled_laplacian() -> Array:
    """Return the Laplacian of the pixels' nearest-neighbour graph with Gaussian weights.

    It is scaled so that its eigenvalues span -1 to 1.
    """
    distance = cdist(pixel_directions(), pixel_directions())
    # Ties are all kept, so that rounding cannot break the grid's symmetries.
    near = distance <= np.sort(distance)[:, _NEIGHBOURS, None] + 1e-9
    near = (near | near.T) & ~np.eye(PIXELS, dtype=bool)
    matrix = laplacian(near * np.exp(-((distance / distance[near].mean()) ** 2)))
    return 2 * matrix / np.linalg.eigvalsh(matrix)[-1] - np.eye(PIXELS)


class ChebyshevConv(nn.Module):
    """The graph convolution Σ W_k T_k(L) x + b, for scalar fields (1, channels, spheres, 192)."""

    polynomials: Tensor

    def __init__(self, graph: Array, inputs: int, outputs: int):
        super().__init__()
        values, vectors = np.linalg.eigh(graph)
        spectra = np.polynomial.chebyshev.chebvander(values, _TERMS - 1).T[1:, None]
        polynomials = torch.from_numpy(vectors * spectra @ vectors.T)
        self.register_buffer("polynomials", polynomials, persistent=False)
        self.weight = nn.Parameter(
            torch.randn(outputs, _TERMS, inputs) / math.sqrt(_TERMS * inputs)
        )
        self.bias = nn.Parameter(torch.zeros(outputs, 1))

    def forward(self, field: Tensor) -> Tensor:
        rows = field.reshape(-1, PIXELS)
        terms = torch.cat([rows[None], rows @ self.polynomials.to(field.dtype)])
        weight = self.weight.flatten(1)
        mixed = torch.addmm(self.bias, weight, terms.view(weight.shape[1], -1))
        return mixed.view(1, len(weight), -1, PIXELS)


class DeepSphere(SphereNetwork):
    """Three Chebyshev convolutions on the sphere, each with a norm and a ReLU."""

    def __init__(self, channels: int = 8):
        graph, widths = scaled_laplacian(), (channels, 32, 32, 64)
        layers: list[nn.Module] = []
        for inputs, outputs in pairwise(widths):
            layers += ChebyshevConv(graph, inputs, outputs), Norm(outputs, axis=1), nn.ReLU()
        super().__init__(widths[-1], *layers)

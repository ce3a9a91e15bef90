"""The base class of the networks on the sphere."""

import torch
from torch import Tensor, nn

from dmri_dcnn.geometry.healpix import quadrature_weights
from dmri_dcnn.models.norm import Norm, initialise_in_turn
from dmri_dcnn.models.pieces import SPHERES_AT_ONCE, in_pieces


class SphereNetwork(nn.Module):
    """A network from scalars (channels, spheres, 192) to mean features (spheres, features).

    Its layers take and give fields of shape (components, channels, spheres, 192).
    """

    weights: Tensor

    def __init__(self, features: int, *layers: nn.Module):
        super().__init__()
        self.features = features
        self.layers = nn.Sequential(*layers)
        self.register_buffer("weights", torch.from_numpy(quadrature_weights()), persistent=False)

    def initialise(self, signal: Tensor) -> None:
        initialise_in_turn(self.layers, signal[None])

    def forward(self, signal: Tensor) -> Tensor:
        field = signal[None]
        for layer in self.layers:
            pieces = [field] if isinstance(layer, Norm) else field.split(SPHERES_AT_ONCE, 2)
            field = in_pieces(layer, [(piece,) for piece in pieces], 2)
        return (field[0] @ self.weights.to(field.dtype)).T

"""What the networks on the sphere share."""

import torch
from torch import Tensor, nn

from dmri_dcnn.geometry.healpix import quadrature_weights
from dmri_dcnn.models.norm import initialise_in_turn


class SphereNetwork(nn.Module):
    """Maps scalars (channels, spheres, 192) to their features' means, shape (spheres, features).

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
        return (self.layers(signal[None])[0] @ self.weights.to(signal.dtype)).T

"""The statistical recurrent unit on SPD matrices (Chakraborty et al. 2018, arXiv:1805.11204).

The state is one running mean M of the past for each of several time scales a. With FM a weighted
Fréchet mean, and R, P and Q learned rotations, node t does::

    Y = FM(M over the scales)
    F = P FM(X[t], R Y Rᵀ) Pᵀ
    M = the point a of the way from M to F, for each scale
    output[t] = Q FM(M over the scales) Qᵀ

The means are those of the manifold that is passed in, as in `ManifoldDCNN`, so the two networks
can be compared in one geometry. The state starts at the first node.

As in the DCNN, the last axis of every parameter has length 1 and broadcasts over the batch.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from dmri_dcnn.geometry.spd import AffineInvariant, LogEuclidean
from dmri_dcnn.models.dcnn import channel_means, convex

SCALES = (0.01, 0.25, 0.5, 0.9, 0.99)
"""The share of the newest node in each running mean."""


class Rotation(nn.Module):
    """The map from X to G X Gᵀ, an isometry under both metrics.

    G is learned, and starts as the identity.
    """

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size
        self.angles = nn.Parameter(torch.zeros(size * (size - 1) // 2, 1, 1))

    def matrices(self) -> Tensor:
        """Return G, shape (1 or batch, n, n), by the Cayley transform."""
        half_angles = self.angles[:, 0].T / 2
        rows, columns = torch.triu_indices(self.size, self.size, 1, device=half_angles.device)
        upper = half_angles.new_zeros(len(half_angles), self.size, self.size)
        upper[:, rows, columns] = half_angles
        skew = upper - upper.mT
        identity = torch.eye(self.size, dtype=skew.dtype, device=skew.device)
        return torch.linalg.solve(identity - skew, identity + skew)

    def operator(self) -> Tensor:
        """Return the same map on packed coordinates, shape (1 or batch, n², n²)."""
        g = self.matrices()
        return (g[:, :, None, :, None] * g[:, None, :, None, :]).flatten(3).flatten(1, 2)

    def forward(self, packed: Tensor) -> Tensor:
        return _apply(self.operator(), packed)


def _apply(operator: Tensor, packed: Tensor) -> Tensor:
    """Apply operators (1 or batch, n², n²) to packed points (n², 1, batch, ...)."""
    if len(operator) == 1:
        return (operator[0] @ packed.flatten(1)).view(packed.shape)
    return torch.einsum("bij,jcb...->icb...", operator, packed)


class SruLayer(nn.Module):
    """One recurrent layer, on packed points of the shape (n², channels, batch, nodes)."""

    scales: Tensor

    def __init__(
        self, manifold: AffineInvariant | LogEuclidean, size: int, scales: Sequence[float]
    ) -> None:
        super().__init__()
        self.manifold = manifold
        self.register_buffer("scales", torch.tensor(scales)[:, None], persistent=False)
        self.recall_roots = nn.Parameter(0.5 + torch.rand(len(scales), 1, 1))
        self.blend_roots = nn.Parameter(torch.tensor([1.0, 0.5]).view(2, 1, 1))
        self.output_roots = nn.Parameter(0.5 + torch.rand(len(scales), 1, 1))
        self.turn_recalled, self.turn_blend, self.turn_output = (Rotation(size) for _ in range(3))

    def states(self, packed: Tensor) -> Tensor:
        """Return the running means of one channel after each node, as one channel per scale."""
        manifold, memory_share = self.manifold, convex(self.blend_roots)[1]
        # Means commute with P, so the inputs are turned all at once and the loop turns only Y.
        turn = self.turn_blend.operator()
        inputs, feedback = _apply(turn, packed), turn @ self.turn_recalled.operator()
        recall = convex(self.recall_roots)
        state = packed[..., 0].expand(-1, len(self.scales), -1)
        states = []
        if manifold.flat:
            feedback = memory_share.view(-1, 1, 1) * feedback
            for fresh in ((1 - memory_share[..., None]) * inputs).unbind(-1):
                recalled = _apply(feedback, (recall[:, 0] * state).sum(1, keepdim=True))
                states.append(state := state.lerp(fresh + recalled, self.scales))
        else:
            for fresh in inputs.unbind(-1):
                recalled = _apply(feedback, manifold.weighted_mean(state, recall))
                blend = manifold.geodesic(fresh, recalled, memory_share)
                states.append(state := manifold.geodesic(state, blend, self.scales))
        return torch.stack(states, dim=-1)

    def forward(self, packed: Tensor) -> Tensor:
        mean = channel_means(self.manifold, self.states(packed), self.output_roots)
        return self.turn_output(mean)


class SpdSru(nn.Module):
    """Stacked recurrent layers over sequences of ``size`` x ``size`` SPD matrices.

    An output depends on its own node and on all before it. In the affine-invariant geometry each
    node costs six geodesics in a row; the log-Euclidean geometry is many times faster.

    Examples
    --------
    >>> network = SpdSru(LogEuclidean())
    >>> network(torch.eye(3).expand(8, 40, 3, 3)).shape
    torch.Size([8, 40, 3, 3])
    """

    def __init__(
        self,
        manifold: AffineInvariant | LogEuclidean,
        size: int = 3,
        *,
        layers: int = 1,
        scales: Sequence[float] = SCALES,
    ) -> None:
        super().__init__()
        if not isinstance(manifold, AffineInvariant | LogEuclidean):
            raise TypeError(f"SPD-SRU takes SPD matrices, not {type(manifold).__name__} points.")
        self.manifold, self.width = manifold, len(scales)
        self.earlier = nn.Sequential(*(SruLayer(manifold, size, scales) for _ in range(layers - 1)))
        self.last = SruLayer(manifold, size, scales)

    def channels(self, packed: Tensor) -> Tensor:
        """Map packed (n², batch, nodes) to the last layer's ``width`` channels of running means."""
        return self.last.states(self.earlier(packed.unsqueeze(1)))

    def forward(self, sequences: Tensor, *, packed: bool = False) -> Tensor:
        """Map sequences (batch, nodes, n, n), or packed (n², batch, nodes), to the same shape."""
        if not packed:
            return self.manifold.unpack(self(self.manifold.pack(sequences), packed=True))
        return self.last(self.earlier(sequences.unsqueeze(1))).squeeze(1)

"""A convolutional kernel network (Mairal 2016) in 3-D, with a linear or a quadratic kernel.

Volumes go through the layers in packs, shape (packs, X, Y, Z, 4 volumes, channels), as the channels
of one block-diagonal convolution. Four to eight channels alone would leave vector units idle.
"""

from itertools import pairwise, product
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn.functional import conv2d, conv3d, normalize, pad

from dmri_dcnn.geometry.matfun import expm, logm
from dmri_dcnn.models.norm import Norm, initialise_in_turn
from dmri_dcnn.models.pieces import in_pieces

WIDTHS = (1, 4, 4, 8, 8)
ENERGY_FLOOR = 1e-6
RIDGE = 1e-3

PACK = 4
_VOXELS_AT_ONCE = 2**20
_PATCHES = 20_000
# A square loses the sign of a centred channel. Around this offset it rises with the channel.
_START_OFFSET = 2.0


def pool(volumes: Tensor) -> Tensor:
    """Halve each side of (volumes, X, Y, Z, channels) by Gaussian pooling, rounding up."""
    count, x, y, z, channels = volumes.shape
    taps = torch.arange(-2, 3, dtype=volumes.dtype, device=volumes.device)
    taps = torch.softmax(-taps.square() / 4, 0)

    def along(planes: Tensor, kernel: Tensor) -> Tensor:
        padding = kernel.shape[0] // 2, kernel.shape[1] // 2
        stride = 2, 1 + padding[1] // 2
        kernel = kernel.repeat(channels, 1, 1, 1)
        pooled = conv2d(planes.movedim(3, 1), kernel, None, stride, padding, 1, channels)
        return pooled.movedim(1, 3)

    halved = along(volumes.reshape(count, x, y * z, channels), taps[:, None])
    halved = along(halved.reshape(-1, y, z, channels), taps.outer(taps))
    return halved.unflatten(0, (count, -1))


def _patch_energy(packs: Tensor) -> Tensor:
    """Return each 3 x 3 x 3 patch's sum of squares, one axis at a time."""
    energy = packs.square() if packs.shape[-1] == 1 else packs.square().sum(-1, keepdim=True)
    energy = pad(energy, (0, 0, 0, 0, 1, 1, 1, 1, 1, 1))
    for axis in (1, 2, 3):
        before, here, after = (energy.narrow(axis, at, packs.shape[axis]) for at in range(3))
        energy = (before + here).add_(after)
    return energy


class KernelLayer(nn.Module):
    """One layer of the convolutional kernel network.

    It gives ‖x‖ (Zᵀx / ‖x‖)^degree for each patch x, pooled, times ((ZᵀZ)^degree)^-½.

    Z holds the filters, scaled to unit length. Powers of ZᵀZ are entrywise; its root is not.
    """

    def __init__(self, inputs: int, outputs: int, degree: int):
        super().__init__()
        self.degree = degree
        self.filters = nn.Parameter(
            normalize(torch.randn(outputs, inputs * 27)).view(outputs, inputs, 3, 3, 3)
        )

    def initialise(self, packs: Tensor) -> None:
        """Start from the principal axes of a random sample of patches."""
        windows = pad(packs, (0, 0, 0, 0, 1, 1, 1, 1, 1, 1))
        for axis in (1, 2, 3):
            windows = windows.unfold(axis, 3, 1)
        places = [torch.randint(size, (_PATCHES,), device="cpu") for size in packs.shape[:5]]
        patches = windows[tuple(places)].flatten(1).double()
        axes = torch.linalg.eigh(patches.T @ patches).eigenvectors.T.flip(0)[: len(self.filters)]
        self.filters.copy_(axes.view_as(self.filters))

    def forward(self, packs: Tensor) -> Tensor:
        filters = normalize(self.filters.flatten(1), dim=1)
        gram = (filters @ filters.T).double() ** self.degree
        ridge = RIDGE * torch.eye(len(gram), device=gram.device, dtype=gram.dtype)
        whitening = expm(-logm(gram + ridge) / 2).to(packs.dtype)
        kernel = torch.block_diag(*[filters] * PACK).unflatten(1, (-1, 3, 3, 3))
        kernel = kernel.contiguous(memory_format=torch.channels_last_3d)
        mixing = torch.block_diag(*[whitening] * PACK)
        products = conv3d(packs.flatten(4).movedim(4, 1), kernel, padding=1)
        responses = products.movedim(1, 4).unflatten(4, (PACK, -1))
        if self.degree == 2:
            responses = _SquareOverRoot.apply(responses, _patch_energy(packs).clamp(ENERGY_FLOOR))
        return (pool(responses.flatten(4)) @ mixing).unflatten(4, (PACK, -1))


class _SquareOverRoot(torch.autograd.Function):
    """The function u² / √e, which saves one array of u's size for backward; autograd saves two."""

    @staticmethod
    def forward(ctx: Any, products: Tensor, energy: Tensor) -> Tensor:
        scale = energy.rsqrt()
        cosines = products * scale
        ctx.save_for_backward(cosines, scale if ctx.needs_input_grad[1] else None)
        return products * cosines

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor | None]:
        cosines, scale = ctx.saved_tensors
        half = upstream * cosines
        by_energy = None if scale is None else (half * cosines).sum(-1, keepdim=True) * scale / -2
        return half.mul_(2), by_energy


def _packed(volumes: Tensor) -> Tensor:
    """Pack volumes (volumes, 1, X, Y, Z), repeating the last one to fill its pack."""
    if missing := -len(volumes) % PACK:
        volumes = torch.cat([volumes, volumes[-1:].expand(missing, *volumes.shape[1:])])
    return volumes.unflatten(0, (-1, PACK)).permute(0, 3, 4, 5, 1, 2).contiguous()


def _packs_at_once(sides: torch.Size) -> int:
    return max(1, _VOXELS_AT_ONCE // (PACK * sides.numel()))


class CKN(nn.Module):
    """A convolutional kernel network from (count, 1, X, Y, Z) to (count, 8, X/16, Y/16, Z/16).

    Sides are rounded up.
    """

    def __init__(self, degree: int):
        super().__init__()
        if degree not in (1, 2):
            raise ValueError("The kernel's degree must be 1 or 2.")
        layers: list[nn.Module] = []
        offset = _START_OFFSET if degree == 2 else 0.0
        for inputs, outputs in pairwise(WIDTHS):
            # With the first norm frozen, the largest maps never exist for a whole batch at once.
            norm = Norm(outputs, axis=-1, offset=offset, frozen=not layers)
            layers += KernelLayer(inputs, outputs, degree), norm
        self.front, self.back = nn.Sequential(*layers[:3]), nn.Sequential(*layers[3:-1])

    def initialise(self, volumes: Tensor) -> None:
        initialise_in_turn([*self.front, *self.back], _packed(volumes))

    def forward(self, volumes: Tensor) -> Tensor:
        pieces = _packed(volumes).split(_packs_at_once(volumes.shape[2:]))
        return self._finish(in_pieces(self.front, [(part,) for part in pieces]))[: len(volumes)]

    def of_mixtures(self, scans: Tensor, weights: Tensor) -> Tensor:
        """Apply the network to weighted sums of each scan's volumes, formed a few at a time.

        ``scans`` is (batch, basis, X, Y, Z) and ``weights`` is (sums, basis), where 4 divides
        the number of sums. The result is (batch, sums, 8, X/16, Y/16, Z/16).
        """

        def front(some: Tensor, rows: Tensor) -> Tensor:
            return self.front(_packed((rows @ some.flatten(2)).view(-1, 1, *some.shape[2:])))

        at_once = PACK * _packs_at_once(scans.shape[2:])
        pieces = product(scans.split(max(1, at_once // len(weights))), weights.split(at_once))
        return self._finish(in_pieces(front, list(pieces))).unflatten(0, (len(scans), len(weights)))

    def _finish(self, packs: Tensor) -> Tensor:
        for layer in self.back:
            size = len(packs) if isinstance(layer, Norm) else _packs_at_once(packs.shape[1:4])
            packs = in_pieces(layer, [(part,) for part in packs.split(size)])
        return packs.permute(0, 4, 5, 1, 2, 3).flatten(0, 1)

"""From profiles along many bundles to logits, for cohorts of far fewer subjects than nodes."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

_CLIP = 2.0
"""Standardised features saturate here, so that one failed tract cannot decide a fit."""
_TEMPERATURE = 0.3
_CONTRAST_SHARE = 0.3
_CONSTANT = 1e-6


def _windows(nodes: int, longest: int, levels: int) -> tuple[Tensor, Tensor]:
    """Return window weights (windows, longest) and their prior shares, the whole bundle first.

    Each level has triangles half as wide as the last. From the third on, each also comes less its
    surroundings, which removes the slow variation that hides a focal change.
    """
    along = (torch.arange(nodes, device="cpu") + 0.5) / nodes
    rows, shares = [torch.full_like(along, 1 / nodes)[None]], [1.0]
    for level in range(1, levels):
        count = 2 ** (level + 1) - 1
        centres = torch.arange(1, count + 1, device="cpu") / (count + 1)
        distance = (along - centres[:, None]).abs() * min(2**level, nodes)
        narrow, wide = ((1 - distance / width).clamp(min=0) for width in (1, 2.5))
        rows.append(narrow := narrow / narrow.sum(1, keepdim=True))
        shares += [count**-0.75] * count
        if level > 1:
            rows.append(narrow - wide / wide.sum(1, keepdim=True))
            shares += [_CONTRAST_SHARE * count**-0.75] * count
    return nn.functional.pad(torch.cat(rows), (0, longest - nodes)), along.new_tensor(shares)


class SparseReadout(nn.Module):
    """A linear layer on standardised window means, alone and relative to the other bundles.

    A weight is its feature's prior share times sinh θ. The penalty makes θ proportional to the
    evidence for the feature, so weights grow exponentially with it: a few features take nearly
    all, and those that are as good as each other share evenly.

    Parameters
    ----------
    nodes
        The count in each bundle; profiles are padded to ``longest``.
    shares
        The prior share of each measure. The larger their sum, the less sparse the weights.
    """

    windows: Tensor
    prior: Tensor
    centre: Tensor
    scale: Tensor
    rest_scale: Tensor
    slope: Tensor
    relative_scale: Tensor

    def __init__(
        self, nodes: Sequence[int], longest: int, levels: int, shares: Tensor, classes: int
    ) -> None:
        super().__init__()
        windows, priors = zip(*(_windows(count, longest, levels) for count in nodes), strict=True)
        prior = torch.outer(priors[0] / priors[0].sum(), shares) / (2 * len(nodes))
        self.register_buffer("windows", torch.stack(windows), persistent=False)
        self.register_buffer("prior", prior.flatten()[:, None], persistent=False)
        for name in ("centre", "scale", "relative_scale"):
            self.register_buffer(name, torch.zeros(len(nodes), 1, *prior.shape))
        self.register_buffer("rest_scale", torch.zeros(len(nodes), 1, 1, len(shares)))
        self.register_buffer("slope", torch.zeros(prior.shape))
        self.evidence = nn.Parameter(torch.zeros(2, len(nodes), prior.numel(), classes))

    def pool(self, profiles: Tensor) -> Tensor:
        """Average profiles (bundles, batch, nodes, measures) over windows, which replace nodes."""
        return torch.einsum("bwn,bsnm->bswm", self.windows, profiles).contiguous()

    def _views(
        self, pooled: Tensor, present: Tensor, *, calibrate: bool = False
    ) -> tuple[Tensor, Tensor]:
        present = present[..., None, None].to(pooled.dtype)
        count = present.sum(1, keepdim=True).clamp(min=1)

        def inverse_spread(values: Tensor) -> Tensor:
            spread = ((values * present).square().sum(1, keepdim=True) / count).sqrt()
            return torch.where(spread > _CONSTANT, 1 / spread, 0)

        if calibrate:
            self.centre = (pooled * present).sum(1, keepdim=True) / count
            self.scale = inverse_spread(pooled - self.centre)
        z = (pooled - self.centre) * self.scale
        whole = z[:, :, :1] * present
        rest = (whole.sum(0) - whole) / (present.sum(0) - 1).clamp(min=1)
        if calibrate:
            self.rest_scale = inverse_spread(rest)
            self.slope = (z * rest * self.rest_scale * present).sum((0, 1)) / present.sum()
        relative = z.addcmul(rest * self.rest_scale, self.slope, value=-1)
        if calibrate:
            self.relative_scale = inverse_spread(relative)
        return z, relative * self.relative_scale

    def calibrate(self, pooled: Tensor, present: Tensor) -> None:
        """Take every mean and spread from the training set; ``present`` is (bundles, batch)."""
        self._views(pooled, present, calibrate=True)

    def forward(self, pooled: Tensor, present: Tensor) -> Tensor:
        """Return each bundle's part of the logits, (bundles, batch, classes); 0 if it is absent."""
        weights = _CLIP * self.prior * self.evidence.sinh()
        absolute, relative = (
            (view / _CLIP).tanh_().flatten(2) @ part
            for view, part in zip(self._views(pooled, present), weights, strict=True)
        )
        return (absolute + relative) * present[..., None]

    def penalty(self) -> Tensor:
        """Return the penalty that is added to the loss summed over subjects."""
        theta = self.evidence
        return _TEMPERATURE * (self.prior * (theta * theta.sinh() - theta.cosh() + 1)).sum()

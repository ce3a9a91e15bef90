"""A classifier of scans from their bundles: one network along each, then a sparse readout."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector

from dmri_dcnn.geometry.manifold import Manifold
from dmri_dcnn.models.classifier import Classifier, TrainingSchedule
from dmri_dcnn.models.dcnn import ManifoldDCNN
from dmri_dcnn.models.heads import InvariantHead, TangentHead
from dmri_dcnn.models.sparse_readout import SparseReadout
from dmri_dcnn.models.spd_sru import SpdSru

_SHARES = {"input": 0.018, "tangent": 0.007, "invariant": 0.002}
_LEVELS = {"input": 5, "tangent": 3, "invariant": 2}
_STRIDE = 4
"""The network's outputs are smooth, so the heads need neither narrow windows nor every node."""
_NETWORK_RATE = 0.01
"""The network's learning rate, relative to the readout's rate."""
_NETWORK_SPREAD = 0.3
"""The width of a Gaussian prior about the network's start, which stops it overfitting."""


class BundleClassifier(Classifier):
    """A classifier of scans from their bundles' tangents at a template.

    Examples have the shape (bundles, nodes, coordinates), with NaN for a missing bundle.

    All bundles share the network. The tangent head reads its input as well as its channels, as a
    residual block does, since the channels blur whatever is focal.

    Parameters
    ----------
    nodes
        Each bundle's count. Examples are padded to ``longest`` at their ends, which no output sees.
    axes, shares
        Unit tangents (measures, coordinates) along which to look for a difference, and the prior
        share of each.
    heads
        Any of ``tangent`` and ``invariant``.
    """

    recipe = TrainingSchedule(epochs=80, batch_size=10**6, rate=0.5)
    axes: Tensor
    subjects: Tensor
    start: Tensor

    def __init__(
        self,
        network: ManifoldDCNN | SpdSru,
        nodes: Sequence[int],
        longest: int,
        axes: Tensor,
        shares: Tensor,
        *,
        heads: Sequence[str],
        classes: int,
    ) -> None:
        super().__init__()
        self.network, self.heads = network, nn.ModuleDict()
        self.register_buffer("axes", axes, persistent=False)
        self.register_buffer("subjects", torch.ones(()))
        measures: dict[str, Tensor] = {}
        if "tangent" in heads:
            self.heads["tangent"] = _tangent_head(network.manifold, network.width, axes, longest)
            measures |= {"input": shares, "tangent": shares}
        if "invariant" in heads:
            head = self.heads["invariant"] = InvariantHead(network.manifold, network.width, 2, 1)
            nn.init.constant_(head.linear.weight, 1.0)
            measures["invariant"] = torch.ones(1)
        self.readouts = nn.ModuleDict()
        for name, w in measures.items():
            step = 1 if name == "input" else _STRIDE
            read = [count // step for count in nodes], longest // step
            self.readouts[name] = SparseReadout(*read, _LEVELS[name], _SHARES[name] * w, classes)
        self.bias = nn.Parameter(torch.zeros(classes))
        self.register_buffer("start", parameters_to_vector(self._shared()).detach())

    def _shared(self) -> list[nn.Parameter]:
        return [*self.network.parameters(), *self.heads.parameters()]

    def _channels(self, packed: Tensor) -> Tensor:
        read = slice(_STRIDE - 1, None, _STRIDE)
        if not (self.network.manifold.flat and isinstance(self.network, ManifoldDCNN)):
            return self.network.channels(packed)[..., read]
        # Here the network is linear, so its response to one impulse per node serves every scan.
        impulses = torch.eye(packed.shape[-1], device=packed.device)
        response = self.network.channels(impulses[:, None])[:, :, 0, read]
        return torch.einsum("kbi,ico->kcbo", packed, response).contiguous()

    def _pooled(self, examples: Tensor) -> tuple[list[Tensor], Tensor]:
        tangents = examples.transpose(0, 1)
        present, tangents = tangents[:, :, 0, 0].isfinite(), tangents.nan_to_num()
        channels = self._channels(self.network.manifold.from_origin(tangents.flatten(0, 1)))
        profiles = {
            name: head(channels).unflatten(0, present.shape) for name, head in self.heads.items()
        }
        profiles["input"] = tangents @ self.axes.T
        return [layer.pool(profiles[name]) for name, layer in self._readouts().items()], present

    def _readouts(self) -> dict[str, SparseReadout]:
        return {name: m for name, m in self.readouts.items() if isinstance(m, SparseReadout)}

    def initialise(self, batches: Iterable[Tensor]) -> None:
        pooled, masks = zip(*map(self._pooled, batches), strict=True)
        present = torch.cat(masks, 1)
        self.subjects.fill_(present.shape[1])
        for readout, parts in zip(
            self._readouts().values(), zip(*pooled, strict=True), strict=True
        ):
            readout.calibrate(torch.cat(parts, 1), present)

    def contributions(self, examples: Tensor) -> Tensor:
        """Return each bundle's part of the logits, shape (batch, bundles, classes)."""
        pooled, present = self._pooled(examples)
        parts = [f(x, present) for f, x in zip(self.readouts.values(), pooled, strict=True)]
        return torch.stack(parts).sum(0).transpose(0, 1)

    def forward(self, examples: Tensor) -> Tensor:
        return self.contributions(examples).sum(1) + self.bias

    def parameter_groups(self, rate: float) -> list[dict]:
        # A feature's gradient starts as small as its prior share, far below Adam's usual floor.
        return [
            {"params": list(self.readouts.parameters()), "lr": rate, "eps": 1e-16},
            {"params": [*self._shared(), self.bias], "lr": _NETWORK_RATE * rate},
        ]

    def penalty(self) -> Tensor:
        moved = (parameters_to_vector(self._shared()) - self.start) / _NETWORK_SPREAD
        readouts = sum(readout.penalty() for readout in self._readouts().values())
        return (moved.square().sum() / 2 + readouts) / self.subjects


def _tangent_head(manifold: Manifold, channels: int, axes: Tensor, longest: int) -> TangentHead:
    """Build a head that starts as the sum of the channels' tangents along each of the axes."""
    probes = torch.cat((torch.zeros_like(axes[:1]), axes))[:, None].expand(-1, longest, -1)
    points = manifold.from_origin(probes)[..., 0]
    head = TangentHead(manifold, channels, points[:, 0], len(axes))
    head.linear.weight.data = (
        manifold.log(points[:, :1], points[:, 1:]).T.repeat(1, channels).contiguous()
    )
    return head

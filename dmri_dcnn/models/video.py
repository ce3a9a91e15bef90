"""Video classifiers: convolutions, covariances, then a sequence model (Zhen et al. 2019, figure 4).

Clips have the shape (batch, frames, colours, height, width), as bytes or as floats from 0 to 1.
"""

from collections.abc import Iterable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from dmri_dcnn.models.classifier import Classifier, TrainingSchedule
from dmri_dcnn.models.collapse import last_output
from dmri_dcnn.models.dcnn import ManifoldDCNN
from dmri_dcnn.models.heads import InvariantHead, TangentHead
from dmri_dcnn.models.spd_sru import SpdSru

_RIDGE = 1e-5
"""Relative to the trace, which bounds the condition number at what float32 can resolve."""


class FrameFeatures(nn.Module):
    """Strided convolutions with ReLU, from clips to (batch, nodes, channels, positions).

    A node is a ``window`` of consecutive frames, stacked as input channels; there are
    ``frames - window + 1`` of them.
    """

    def __init__(
        self, colours: int, channels: Sequence[int], *, kernel: int, stride: int, window: int = 1
    ) -> None:
        super().__init__()
        self.window, self.width = window, channels[-1]
        self.convolutions = nn.ModuleList()
        for inputs, outputs in pairwise((colours, *channels)):
            shape = (1 if self.convolutions else window, kernel, kernel)
            padding = (0, kernel // 2, kernel // 2)
            convolution = nn.Conv3d(inputs, outputs, shape, (1, stride, stride), padding)
            # Every channel starts alive: the logarithm of a nearly dead one is mostly noise.
            nn.init.constant_(convolution.get_parameter("bias"), 0.1)
            self.convolutions.append(convolution)

    def forward(self, clips: Tensor) -> Tensor:
        if clips.ndim != 5 or clips.shape[1] < self.window:
            raise ValueError(
                f"Clips need the shape (batch, frames, colours, height, width), with at least "
                f"{self.window} frame(s), not {tuple(clips.shape)}."
            )
        maps = clips.transpose(1, 2)
        if not maps.is_floating_point():
            maps = maps.to(next(self.parameters()).dtype).div_(255)
        for convolution in self.convolutions:
            maps = convolution(maps).relu_()
        return maps.flatten(3).transpose(1, 2)


def covariance(features: Tensor) -> Tensor:
    """Return features (..., channels, positions) as SPD matrices with one more row than channels.

    With mean m and covariance C over the positions, the matrix is [[C + mmᵀ, m], [mᵀ, 1]]. A
    small ridge keeps it positive definite where channels are dead or alike.
    """
    extended = torch.cat((features, torch.ones_like(features[..., :1, :])), dim=-2)
    moments = extended @ extended.mT / features.shape[-1]
    diagonal = moments.diagonal(dim1=-2, dim2=-1)
    return moments + torch.diag_embed(_RIDGE * diagonal.sum(-1, keepdim=True).expand_as(diagonal))


class VideoClassifier(Classifier):
    """The base class of the video classifiers.

    Convolutions and SPD-SRU's angles learn more slowly, as the loss is most sensitive to them.
    """

    def __init__(self, features: FrameFeatures) -> None:
        super().__init__()
        self.features = features

    def parameter_groups(self, rate: float) -> list[dict]:
        slow: list[Tensor] = []
        rest: list[Tensor] = []
        for name, part in self.named_parameters():
            (slow if name.startswith("features.") or name.endswith("angles") else rest).append(part)
        return [{"params": slow, "lr": rate / 10}, {"params": rest, "lr": rate}]


class CovarianceClassifier(VideoClassifier):
    """The paper's model: a sequence model on the covariances, read at its last node.

    Parameters
    ----------
    network
        Its manifold sets the geometry. The matrices have ``features.width + 1`` rows.
    means
        With a number, the invariant last layer, with that many means of the network's channels.
        Otherwise the tangent-space last layer, on the network's output.

    Examples
    --------
    >>> from dmri_dcnn.geometry.spd import LogEuclidean
    >>> features = FrameFeatures(3, [4, 6], kernel=7, stride=2)
    >>> model = CovarianceClassifier(features, ManifoldDCNN(LogEuclidean()), classes=11)
    >>> model(torch.rand(2, 10, 3, 30, 40)).shape
    torch.Size([2, 11])
    """

    recipe = TrainingSchedule(epochs=30, batch_size=16, rate=0.04)

    def __init__(
        self,
        features: FrameFeatures,
        network: ManifoldDCNN | SpdSru,
        classes: int,
        *,
        means: int | None = None,
    ) -> None:
        super().__init__(features)
        self.network, manifold = network, network.manifold
        self.head: InvariantHead | TangentHead
        if means is None:
            identity = manifold.pack(torch.eye(features.width + 1))
            self.head = TangentHead(manifold, 1, identity, classes)
        else:
            self.head = InvariantHead(manifold, network.width, means, classes)
        for part in self.head.linear.parameters():
            nn.init.zeros_(part)

    @torch.no_grad()
    def initialise(self, batches: Iterable[Tensor]) -> None:
        """Move the tangent space to where the data are."""
        if isinstance(self.head, TangentHead):
            first = next(iter(batches))
            self.head.base.copy_(self.last_node(self.covariances(first)).mean((1, 2)))

    def covariances(self, clips: Tensor) -> Tensor:
        """Return the clips' packed covariances, shape (coordinates, batch, nodes)."""
        return self.network.manifold.pack(covariance(self.features(clips)))

    def last_node(self, packed: Tensor) -> Tensor:
        """Return what the last layer reads, shape (coordinates, channels, batch)."""
        if isinstance(self.head, InvariantHead):
            return self.network.channels(packed)[..., -1]
        if isinstance(self.network, ManifoldDCNN) and self.network.manifold.flat:
            return last_output(self.network, packed)[:, None]
        return self.network(packed, packed=True)[:, None, :, -1]

    def forward(self, clips: Tensor) -> Tensor:
        return self.head(self.last_node(self.covariances(clips)))


class LstmClassifier(VideoClassifier):
    """The Euclidean baseline: an LSTM on each node's feature maps, of ``positions`` pixels."""

    recipe = TrainingSchedule(epochs=30, batch_size=16, rate=0.01)

    def __init__(self, features: FrameFeatures, positions: int, hidden: int, classes: int) -> None:
        super().__init__(features)
        self.normalise = nn.LayerNorm(features.width * positions, elementwise_affine=False)
        self.lstm = nn.LSTM(features.width * positions, hidden, batch_first=True)
        self.head = nn.Linear(hidden, classes)

    def forward(self, clips: Tensor) -> Tensor:
        return self.head(self.lstm(self.normalise(self.features(clips).flatten(2)))[0][:, -1])

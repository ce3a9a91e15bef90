"""The six architectures of Cortés et al. (2024), Table 1: across voxels, then across directions."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from scipy.linalg import qr
from torch import Tensor, nn

from dmri_dcnn.geometry.healpix import PIXELS, harmonics, pixel_directions
from dmri_dcnn.models.ckn import CKN, PACK, WIDTHS, pool
from dmri_dcnn.models.classifier import Classifier, TrainingSchedule
from dmri_dcnn.models.deepsphere import DeepSphere
from dmri_dcnn.models.gevnet import GEVNet
from dmri_dcnn.models.norm import Norm

# The degree of the CKN's kernel, and the network on the sphere.
ARCHITECTURES: dict[str, tuple[int | None, type[GEVNet | DeepSphere] | None]] = {
    "ckn2": (2, None),
    "gevnet": (None, GEVNet),
    "ckn1+deepsphere": (1, DeepSphere),
    "ckn1+gevnet": (1, GEVNet),
    "ckn2+deepsphere": (2, DeepSphere),
    "ckn2+gevnet": (2, GEVNet),
}

# What sets the start. Three directions of 32 scans take the memory of one whole scan.
_START_SCANS, _START_DIRECTIONS, _START_SPHERES = 32, 3, 256
_FEWEST_FOR_STATISTICS = 4
_VARIATION_GAIN = 4


def _shortcut(order: int, linear: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return matrices from harmonics to the fewest directions needed, and from those to pixels.

    Opposite directions have one signal, so half of them do. An affine map of each volume keeps the
    signal within its harmonics, so there one direction per harmonic does.
    """
    directions = pixel_directions()
    basis = harmonics(directions, order)
    if linear:
        count = -(-basis.shape[1] // PACK) * PACK
        chosen = basis[qr(basis.T, pivoting=True)[2][:count]]
        return chosen, basis @ np.linalg.pinv(chosen)
    half = PIXELS // 2
    return basis[:half], np.eye(half)[np.abs(directions @ directions[:half].T).argmax(1)]


def _pooled(scans: Tensor) -> Tensor:
    """Apply a CKN's pooling alone, which leaves a full scan 150 spheres of 563,255."""
    volumes = scans.movedim(1, 4)
    for _ in WIDTHS[1:]:
        volumes = pool(volumes)
    return volumes.movedim(4, 1)


class _SphereNorm(nn.Module):
    """A layer that standardises spheres' means and their variation over directions separately.

    The variation is then magnified. Otherwise training often settles on the means alone.
    """

    def __init__(self, channels: int):
        super().__init__()
        self.parts = nn.ModuleList(Norm(channels, axis=0, affine=False) for _ in range(2))

    def _paired(self, signal: Tensor) -> Iterator[tuple[Any, Tensor]]:
        means = signal.mean(-1, keepdim=True)
        return zip(self.parts, (means, signal - means), strict=True)

    def initialise(self, signal: Tensor) -> None:
        for norm, part in self._paired(signal):
            norm.initialise(part)

    def forward(self, signal: Tensor) -> Tensor:
        means, variation = (norm(part) for norm, part in self._paired(signal))
        return means + _VARIATION_GAIN * variation


class ScanClassifier(Classifier):
    """A classifier of raw scans.

    It takes the even harmonics up to ``order`` of signal / b0, shape (batch, harmonics, X, Y, Z).

    In training mode, four or more scans that come together are normalised by their own statistics;
    it learns poorly without that. Otherwise no scan's logits depend on the others.
    """

    recipe = TrainingSchedule(epochs=25, batch_size=8, rate=0.01)
    sampling: Tensor
    spreading: Tensor

    def __init__(self, architecture: str, classes: int, order: int):
        super().__init__()
        if architecture not in ARCHITECTURES:
            raise ValueError(f"{architecture!r} is not one of {', '.join(ARCHITECTURES)}.")
        degree, network = ARCHITECTURES[architecture]
        sampling, spreading = _shortcut(order, linear=degree != 2)
        self.register_buffer("sampling", torch.from_numpy(sampling), persistent=False)
        self.register_buffer("spreading", torch.from_numpy(spreading), persistent=False)
        channels = WIDTHS[-1] if degree else 1
        self.spatial = CKN(degree) if degree else None
        self.signal_norm = _SphereNorm(channels)
        self.spherical = network(channels) if network else None
        features = self.spherical.features if self.spherical else channels
        self.feature_norm = Norm(features, axis=1, affine=False)
        self.head = nn.Linear(features, classes)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def signal(self, scans: Tensor) -> Tensor:
        """Return what reaches the sphere, shape (channels, batch, positions, 192)."""
        sampling = self.sampling.to(scans.dtype)
        if self.spatial:
            maps = self.spatial.of_mixtures(scans, sampling).flatten(3)
        else:
            maps = (sampling @ torch.cat([*map(_pooled, scans.split(1))]).flatten(2))[:, :, None]
        return maps.permute(2, 0, 3, 1) @ self.spreading.to(scans.dtype).T

    def _features(self, signal: Tensor) -> Tensor:
        spheres = self.signal_norm(signal).flatten(1, 2)
        pooled = self.spherical(spheres) if self.spherical else spheres.mean(2).T
        return pooled.unflatten(0, signal.shape[1:3]).mean(1)

    def forward(self, scans: Tensor) -> Tensor:
        with self._stored_statistics(len(scans) < _FEWEST_FOR_STATISTICS):
            return self.head(self.feature_norm(self._features(self.signal(scans))))

    @contextmanager
    def _stored_statistics(self, wanted: bool = True) -> Iterator[None]:
        training = self.training
        self.train(training and not wanted)
        try:
            yield
        finally:
            self.train(training)

    @torch.no_grad()
    def initialise(self, batches: Iterable[Tensor]) -> None:
        """Set the CKN's filters and every norm's statistics from a random sample of the scans."""
        chosen = set(_some(sum(map(len, batches)), _START_SCANS).tolist())

        def scans() -> Iterator[Tensor]:
            every = (scan for batch in batches for scan in batch.split(1))
            return (scan for row, scan in enumerate(every) if row in chosen)

        with self._stored_statistics():
            if self.spatial:
                self.spatial.initialise(torch.cat([*map(self._some_volumes, scans())]))
            signals = [self.signal(scan) for scan in scans()]
            spheres = torch.cat(signals, 1).flatten(1, 2)
            self.signal_norm.initialise(spheres)
            if self.spherical:
                spheres = spheres[:, _some(spheres.shape[1], _START_SPHERES)]
                self.spherical.initialise(self.signal_norm(spheres))
            self.feature_norm.initialise(torch.cat([*map(self._features, signals)]))

    def _some_volumes(self, scan: Tensor) -> Tensor:
        rows = self.sampling[_some(len(self.sampling), _START_DIRECTIONS)].to(scan.dtype)
        return torch.tensordot(rows, scan[0], 1)[:, None]


def _some(count: int, most: int) -> Tensor:
    return torch.randperm(count, device="cpu")[:most]

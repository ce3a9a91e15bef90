"""The CKN and the gauge-equivariant convolution, written out as their equations are."""

import healpy
import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch.nn.functional import conv3d

from dmri_dcnn.models.ckn import ENERGY_FLOOR, RIDGE, KernelLayer


def _plane_rotation(angle):
    return np.moveaxis([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]], -1, 0)


class Neighbourhoods:
    """Each pixel, then its neighbours, with vectors carried along great circles in space."""

    def __init__(self, gauge):
        polar, azimuth = healpy.pix2ang(4, np.arange(192))
        points = healpy.ang2vec(polar, azimuth)
        east = np.column_stack([-np.sin(azimuth), np.cos(azimuth), 0 * azimuth])
        frames = np.stack([np.cross(east, points), east], -1) @ _plane_rotation(gauge)
        around = np.column_stack([np.arange(192), healpy.get_all_neighbours(4, np.arange(192)).T])
        exists = around >= 0
        self.pixels = np.where(exists, around, np.arange(192)[:, None])
        others = points[self.pixels]
        axes = np.cross(others, points[:, None])
        sines = np.linalg.norm(axes, axis=-1)
        self.distance = np.arctan2(sines, (others * points[:, None]).sum(-1))
        turns = axes * (self.distance / np.maximum(sines, 1e-300))[..., None]
        carried = Rotation.from_rotvec(turns.reshape(-1, 3)).as_matrix().reshape(192, 9, 3, 3)
        self.transport = frames.mT[:, None] @ carried @ frames[self.pixels]
        self.bearing = np.arctan2(*(others @ frames).T[::-1]).T
        rising = self.distance / self.distance.max()
        self.weights = np.stack([1 - rising, rising]) * exists / exists.sum(1, keepdims=True)

    def kernels(self, inputs, outputs):
        """The basis (kernels, pixel, neighbour, outputs, inputs), for 1 or 2 components each."""
        ones, off_centre = np.ones_like(self.bearing), self.distance > 0
        c, n = np.cos(self.bearing) * off_centre, np.sin(self.bearing) * off_centre
        shapes = {
            (1, 1): [[[ones]]],
            (1, 2): [[[c], [n]]],
            (2, 1): [[[c, n]], [[-n, c]]],
            (2, 2): [
                [[ones, 0 * ones], [0 * ones, ones]],
                [[c * c - n * n, 2 * c * n], [2 * c * n, n * n - c * c]],
            ],
        }[inputs, outputs]
        basis = np.einsum("aoipq,jpq->ajpqoi", shapes, self.weights)
        return torch.tensor(basis).flatten(0, 1)


def _first_order_kernels(grid, branch, size, dtype):
    """With the weights in: (output channel, second factor, channel, pixel, neighbour, out, in)."""
    basis = grid.kernels(size, 1).to(dtype)
    parts = [torch.einsum("oabc,apqui->obcpqui", branch.to_scalars, basis)]
    if branch.to_vectors is not None:
        basis = grid.kernels(size, 2).to(dtype)
        turned = torch.tensor([[0, -1], [1, 0]], dtype=dtype) @ basis
        both = torch.stack([basis, turned])
        parts.append(torch.einsum("zoabc,zapqui->obcpqui", branch.to_vectors, both))
    return torch.cat(parts, -2)


def gauge_convolution(grid, layer, field):
    """The sum over neighbours, plus the sum over pairs of them with Kronecker kernels."""
    total, around = 0, field[..., grid.pixels].permute(3, 2, 1, 4, 0)
    for branch, values in zip(layer.branches, around.tensor_split([1], -1), strict=False):
        size = values.shape[-1]
        if size == 2:
            transport = torch.tensor(grid.transport, dtype=field.dtype)
            values = torch.einsum("pqij,pscqj->pscqi", transport, values)
        kernels = _first_order_kernels(grid, branch, size, field.dtype)
        total = total + torch.einsum("ocpqui,pscqi->uosp", kernels[:, 0], values)
        if kernels.shape[1] > 1:
            to_scalars = grid.kernels(size, 1)[..., 0, :].to(field.dtype)
            kronecker = torch.einsum("obcpqui,bprj->pcqirjuo", kernels[:, 1:], to_scalars)
            pairs = values[..., None, None] * values[:, :, :, None, None]
            total = total + torch.einsum("pcqirjuo,pscqirj->uosp", kronecker, pairs)
    return total


def _kernel_layer(layer, volumes):
    filters = layer.filters / layer.filters.flatten(1).norm(dim=1).view(-1, 1, 1, 1, 1)
    energy = conv3d(volumes.square(), torch.ones_like(filters[:1]), padding=1)
    lengths = energy.clamp(ENERGY_FLOOR).sqrt()
    responses = lengths * (conv3d(volumes, filters, padding=1) / lengths) ** layer.degree
    taps = torch.exp(-torch.arange(-2, 3, dtype=volumes.dtype).square() / 4)
    window = torch.einsum("i,j,k->ijk", *[taps / taps.sum()] * 3).repeat(len(filters), 1, 1, 1, 1)
    pooled = conv3d(responses, window, stride=2, padding=2, groups=len(filters))
    gram = (filters.flatten(1) @ filters.flatten(1).T).double() ** layer.degree
    values, vectors = torch.linalg.eigh(gram + RIDGE * torch.eye(len(gram), dtype=gram.dtype))
    whitening = ((vectors * values.rsqrt()) @ vectors.T).to(volumes.dtype)
    return torch.einsum("ij,njxyz->nixyz", whitening, pooled)


def kernel_network(network, volumes):
    """Volumes (count, 1, X, Y, Z), with the norms' stored statistics."""
    for layer in (*network.front, *network.back):
        if isinstance(layer, KernelLayer):
            volumes = _kernel_layer(layer, volumes)
        else:
            volumes = layer(volumes.movedim(1, -1)).movedim(-1, 1)
    return volumes


def scan_logits(model, pixels):
    """One scan's, from all of its volumes (192, X, Y, Z). The network on the sphere is reused."""
    maps = kernel_network(model.spatial, pixels[:, None]).flatten(2).permute(1, 2, 0)
    features = model.spherical(model.signal_norm(maps)).mean(0, keepdim=True)
    return model.head(model.feature_norm(features))

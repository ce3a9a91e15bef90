"""The DCNN in a Euclidean space (log-Euclidean tensors too), where it is one convex filter.

Weighted means of weighted means are weighted means, and repeating the first node commutes
with all of them. So output node s is the sum over lags k of h[k] x[s - k], and h costs the same
to compute for any number of subjects.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from dmri_dcnn.models.dcnn import ManifoldConv, ManifoldDCNN, convex


def flatten_roots(network: nn.Module) -> Tensor:
    """Return all square-root weights as one column, shape (weights, 1)."""
    return torch.cat([roots.detach().flatten(0, 1) for roots in network.parameters()])


def split_roots(network: nn.Module, roots: Tensor) -> dict[str, Tensor]:
    """Split columns of square-root weights (weights, models) into the network's parameters."""
    shapes = {name: parameter.shape[:2] for name, parameter in network.named_parameters()}
    parts = roots.split([shape.numel() for shape in shapes.values()])
    return {
        name: part.unflatten(0, shape)
        for (name, shape), part in zip(shapes.items(), parts, strict=True)
    }


def _to_inputs(layer: ManifoldConv, weights: Tensor, response: Tensor) -> Tensor:
    """Carry a response (channels, lags, models) from a layer's outputs back to its inputs."""
    by_tap = (weights.unsqueeze(2) * response).sum(1).unflatten(0, (layer.taps, -1))
    if layer.taps == 1:
        return by_tap[0]
    # Rows of length lags + taps, reread with length one less, slide each tap by one more lag.
    lags = response.shape[1] + layer.taps - 1
    rows = pad(by_tap.transpose(0, 1), (0, 0, 0, layer.taps)).flatten(1, 2)
    return rows[:, : layer.taps * lags].unflatten(1, (layer.taps, lags)).sum(1)


def collapse(network: ManifoldDCNN, roots: Tensor) -> Tensor:
    """Return the filter h, shape (receptive field, models), for each column of ``roots``."""
    layers = [layer for layer in network.modules() if isinstance(layer, ManifoldConv)]
    weights = dict(zip(layers, map(convex, split_roots(network, roots).values()), strict=True))
    response = weights[network.readout]
    # Lags count in units of the current dilation, which halves from one block to the one before.
    for block in reversed(network.residual_blocks):
        merged = _to_inputs(block.merge, weights[block.merge], response)
        if len(response[0]) > 1:
            merged = pad(merged.unsqueeze(2), (0, 0, 0, 1)).flatten(1, 2)[:, :-1]
        skipped, response = merged.tensor_split([len(merged) - len(response)])
        for layer in (block.second, block.first):
            response = _to_inputs(layer, weights[layer], response)
        response = response + pad(skipped, (0, 0, 0, response.shape[1] - skipped.shape[1]))
    return response[0]


def last_output(network: ManifoldDCNN, packed: Tensor) -> Tensor:
    """Return the last node's output: (coordinates, batch, nodes) to (coordinates, batch)."""
    taps = collapse(network, torch.cat([roots.flatten(0, 1) for roots in network.parameters()]))
    lags = torch.arange(len(taps), device=packed.device)
    sources = (packed.shape[-1] - 1 - lags).clamp(min=0)
    return packed @ taps.new_zeros(packed.shape[-1]).index_add(0, sources, taps[:, 0])


def error_products(packed: Tensor, targets: Tensor, lags: int, horizon: int) -> Tensor:
    """Return matrices C such that hᵀCh is each sequence's summed squared prediction error.

    Parameters
    ----------
    packed : shape (coordinates, batch, nodes), in a Euclidean space
    targets : shape (batch, nodes - horizon)
        1 where node s + horizon is to be predicted from the nodes up to s, else 0.
    """
    centred = (packed - packed.mean(-1, keepdim=True)).transpose(0, 1)
    gram = centred.mT @ centred
    products = gram.new_zeros(len(gram), lags, lags)
    for node in range(packed.shape[-1] - horizon):
        target = node + horizon
        sources = (node - torch.arange(lags, device=packed.device)).clamp(min=0)
        cross = gram[:, target, sources] - gram[:, target, target, None] / 2
        errors = gram[:, sources[:, None], sources] - cross[:, :, None] - cross[:, None, :]
        products.addcmul_(targets[:, node, None, None], errors)
    return products

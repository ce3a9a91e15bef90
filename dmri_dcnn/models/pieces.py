"""Bounded memory for a batch of full-size scans."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

SPHERES_AT_ONCE = 50
"""With more, a second-order layer's products outgrow the memory that the allocator keeps."""


def in_pieces(
    function: Callable[..., Tensor], pieces: Sequence[tuple[Tensor, ...]], axis: int = 0
) -> Tensor:
    """Apply a function to each tuple of arguments, and join the results along ``axis``.

    Of several pieces nothing is kept for the backward pass, which computes each again in turn.
    So ``function`` must not change any state.
    """
    if len(pieces) == 1:
        return function(*pieces[0])
    results = [
        checkpoint(function, *piece, use_reentrant=False, preserve_rng_state=False)
        for piece in pieces
    ]
    return torch.cat(results, axis)

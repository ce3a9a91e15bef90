"""Fit the DCNN to a cohort, then to groups within it.

The network predicts every node from the nodes before it. A subject's loss is the squared
geodesic error, divided by its value for the pre-trained network: how variable a subject is
does not count, only how its nodes follow from one another.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.func import functional_call

from dmri_dcnn.geometry.manifold import Manifold
from dmri_dcnn.models.collapse import (
    collapse,
    convex_weights,
    error_products,
    flatten_roots,
    split_roots,
)
from dmri_dcnn.models.dcnn import ManifoldDCNN

HORIZON = 1
PRETRAINING_STEPS = 20
PRETRAINING_STRIDE = 0.2
"""Pre-training stops early: at convergence most weights are zero, where gradients vanish."""
FINE_TUNING_RATE = 0.005
"""Small, because longer fine-tuning inflates the poorly determined weights and costs power."""
_NODES_PER_PASS = 2000
_VALUES_PER_PASS = 40_000
_MODELS_PER_PASS = 512


def _gradient(loss: Callable[[Tensor], Tensor], roots: Tensor) -> Tensor:
    roots = roots.detach().requires_grad_()
    return torch.autograd.grad(loss(roots).sum(), roots)[0]


class CohortFit:
    """A network pre-trained on everyone, blind to labels, from which groups are fine-tuned.

    Parameters
    ----------
    tangents : shape (subjects, nodes, coordinates)
        Each subject's deviation from the template, as `Manifold.deviations` gives it.
    measured : shape (subjects, nodes)
        False at nodes that were filled in, which are never predicted.
    steps
        Steps of plain gradient descent in fine-tuning.
    start
        Selects the initial weights. It is not the seed of the relabellings.
    """

    def __init__(
        self, manifold: Manifold, tangents: Tensor, measured: Tensor, *, steps: int, start: int = 0
    ) -> None:
        self.manifold, self.steps = manifold, steps
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(start)
            self.network = ManifoldDCNN(manifold).to(tangents.device)
        self.targets = measured[:, HORIZON:].to(tangents.dtype)
        products = error_products(
            tangents.movedim(-1, 0), self.targets, self.network.receptive_field, HORIZON
        )
        self.roots = self._pretrain(products.float())
        losses = self._flat_losses(products, self.roots)
        self.products = products / losses[:, None, None]
        self.targets = (self.targets / losses[:, None]).float()
        self.sequences = None if manifold.flat else manifold.from_origin(tangents).float()

    def _flat_losses(self, products: Tensor, roots: Tensor) -> Tensor:
        taps = collapse(self.network, roots)[:, 0].to(products.dtype)
        losses = products @ taps @ taps
        # A subject who never leaves the template has no error to divide by.
        return losses + 1e-6 * losses.mean().detach() + 1e-20

    def _pretrain(self, products: Tensor) -> Tensor:
        """Descend on the mean log loss of the collapsed network."""
        roots = flatten_roots(self.network)
        for _ in range(PRETRAINING_STEPS):
            slope = _gradient(lambda roots: self._flat_losses(products, roots).log().mean(), roots)
            roots = roots - PRETRAINING_STRIDE * slope / (slope.norm() + 1e-12)
        return roots

    def _subject_gradients(self, roots: Tensor) -> Tensor:
        """The gradient of each subject's loss on the manifold, shape (weights, subjects)."""
        assert self.sequences is not None
        coordinates, subjects, nodes = self.sequences.shape
        size = max(1, min(_NODES_PER_PASS, _VALUES_PER_PASS // coordinates) // nodes)
        passes = -(-subjects // size)

        def gradients(sequences: Tensor, targets: Tensor) -> Tensor:
            def loss(roots: Tensor) -> Tensor:
                inputs = sequences[..., :-HORIZON].contiguous()
                parameters = split_roots(self.network, roots)
                predicted = functional_call(self.network, parameters, inputs, {"packed": True})
                return targets * self.manifold.squared_distance(sequences[..., HORIZON:], predicted)

            return _gradient(loss, roots.expand(-1, len(targets)))

        parts = self.sequences.tensor_split(passes, 1), self.targets.tensor_split(passes)
        return torch.cat(list(map(gradients, *parts)), dim=1)

    def influences(self) -> Tensor:
        """How each subject moves the fine-tuned convex weights, shape (subjects, weights).

        To first order, two groups' weights differ by the difference of their mean influences.
        """
        if self.manifold.flat:
            gradients = self._flat_gradient(self.products)(self.roots.expand(-1, len(self.targets)))
        else:
            gradients = self._subject_gradients(self.roots)
        moves = -FINE_TUNING_RATE * self.steps * gradients.double()
        roots = self.roots.double().expand_as(moves)
        return torch.autograd.functional.jvp(
            lambda roots: convex_weights(self.network, roots), roots, moves
        )[1].T

    def fine_tune(self, memberships: Tensor, steps: int | None = None) -> Tensor:
        """Convex weights (models, weights) after descent on weighted sums of subjects' losses.

        Each row of ``memberships``, shape (models, subjects), sums to one.
        """
        tuned = []
        for rows in memberships.split(_MODELS_PER_PASS if self.manifold.flat else 1):
            slope = self._group_gradient(rows)
            roots = self.roots.repeat(1, len(rows))
            for _ in range(self.steps if steps is None else steps):
                roots.sub_(slope(roots), alpha=FINE_TUNING_RATE)
            tuned.append(convex_weights(self.network, roots).T)
        return torch.cat(tuned)

    def _group_gradient(self, memberships: Tensor) -> Callable[[Tensor], Tensor]:
        if not self.manifold.flat:
            return lambda roots: self._subject_gradients(roots) @ memberships.T.float()
        return self._flat_gradient(torch.tensordot(memberships.to(self.products), self.products, 1))

    def _flat_gradient(self, products: Tensor) -> Callable[[Tensor], Tensor]:
        """The gradient of hᵀCh, for one matrix C and one column of roots per model."""
        products = (2 * products).float().movedim(0, -1).contiguous()

        def slope(roots: Tensor) -> Tensor:
            roots = roots.detach().requires_grad_()
            taps = collapse(self.network, roots)
            return torch.autograd.grad(taps, roots, (products * taps.detach()).sum(1))[0]

        return slope

"""Fit a network to a cohort, then to groups within it.

The network predicts every node from the nodes before it. A subject's loss is the squared
geodesic error, divided by its value for the pre-trained network: how variable a subject is
does not count, only how its nodes follow from one another.

A network's parameters are handled as ``roots``: columns of the shape (weights, models).
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.func import functional_call

from dmri_dcnn.errors import InputError
from dmri_dcnn.geometry.manifold import Manifold
from dmri_dcnn.geometry.spd import AffineInvariant, LogEuclidean
from dmri_dcnn.models.collapse import collapse, error_products, flatten_roots, split_roots
from dmri_dcnn.models.dcnn import ManifoldDCNN, convex
from dmri_dcnn.models.spd_sru import SpdSru

HORIZON = 1
PRETRAINING_STEPS = 20
"""Pre-training stops early: at convergence most weights are zero, where gradients vanish."""
_ANGLE_DAMPING = 0.02
"""The loss is so steep in SPD-SRU's angles that at the full rate they are the whole statistic."""
_VALUES_PER_NODE = 20
"""Points with more coordinates than this pass through the network in smaller batches."""

OfRoots = Callable[[Tensor], Tensor]


def _gradient(loss: OfRoots, roots: Tensor) -> Tensor:
    roots = roots.detach().requires_grad_()
    return torch.autograd.grad(loss(roots).sum(), roots)[0]


def _floored(losses: Tensor) -> Tensor:
    """Add a floor to the losses: a subject who never leaves the template has none to divide by."""
    return losses + 1e-6 * losses.mean().detach() + 1e-20


def _errors(network: ManifoldDCNN | SpdSru, roots: Tensor, sequences: Tensor) -> Tensor:
    """Return squared errors of prediction, shape (batch, nodes - horizon), for packed sequences."""
    inputs = sequences[..., :-HORIZON].contiguous()
    predicted = functional_call(network, split_roots(network, roots), inputs, {"packed": True})
    return network.manifold.squared_distance(sequences[..., HORIZON:], predicted)


class CohortFit(ABC):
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
        Selects the initial weights. It is not the seed of the permutations.
    """

    pretraining_stride: float
    rate: float
    """Small, because longer fine-tuning inflates the poorly determined weights and costs power."""
    nodes_per_pass: int

    def __init__(
        self, manifold: Manifold, tangents: Tensor, measured: Tensor, *, steps: int, start: int = 0
    ) -> None:
        self.manifold, self.steps = manifold, steps
        with torch.random.fork_rng(devices=[]), torch.device("cpu"):
            torch.default_generator.manual_seed(start)
            self.network = self._untrained().to(tangents.device)
        self.of_means = torch.cat(
            [
                torch.full_like(part.flatten(0, 1), name.endswith("roots"), dtype=torch.bool)
                for name, part in self.network.named_parameters()
            ]
        )
        self.targets = measured[:, HORIZON:].to(tangents.dtype)
        self.roots, losses = self._pretrain(tangents)
        self.targets = (self.targets / losses[:, None]).float()
        self.sequences = None if self.collapsed else manifold.from_origin(tangents).float()

    @abstractmethod
    def _untrained(self) -> ManifoldDCNN | SpdSru: ...

    @abstractmethod
    def _pretrain(self, tangents: Tensor) -> tuple[Tensor, Tensor]:
        """Return the roots after `_descend` in the tangent space, and each subject's loss there."""

    @property
    def collapsed(self) -> bool:
        """Return whether fine-tuning costs the same for any number of subjects."""
        return False

    @property
    def models_per_pass(self) -> int:
        """Return how many models are best fine-tuned together."""
        return 1

    def _damped(self, gradients: Tensor) -> Tensor:
        return gradients.where(self.of_means, _ANGLE_DAMPING * gradients)

    def _descend(self, losses: OfRoots) -> Tensor:
        """Descend the mean log loss in steps of one length."""
        roots = flatten_roots(self.network)
        for _ in range(PRETRAINING_STEPS):
            slope = _gradient(lambda roots: _floored(losses(roots)).log().mean(), roots)
            roots = roots - self.pretraining_stride * slope / (slope.norm() + 1e-12)
        return roots

    def weights(self, roots: Tensor) -> Tensor:
        """Return what groups are compared by: the means' normalised weights, and any angles."""
        parts = split_roots(self.network, roots).items()
        return torch.cat(
            [
                (convex(part) if name.endswith("roots") else part).flatten(0, 1)
                for name, part in parts
            ]
        )

    def _subject_gradients(self, roots: Tensor) -> Tensor:
        """Return each subject's loss gradient on the manifold: (weights, models, subjects)."""
        assert self.sequences is not None
        coordinates, subjects, nodes = self.sequences.shape
        models = roots.shape[1]
        room = self.nodes_per_pass * _VALUES_PER_NODE // max(coordinates, _VALUES_PER_NODE)
        passes = -(-models * subjects // max(1, room // nodes))

        def gradients(roots: Tensor, sequences: Tensor, targets: Tensor) -> Tensor:
            return _gradient(lambda roots: targets * _errors(self.network, roots, sequences), roots)

        parts = (
            roots.repeat_interleave(subjects, 1).tensor_split(passes, 1),
            self.sequences.repeat(1, models, 1).tensor_split(passes, 1),
            self.targets.repeat(models, 1).tensor_split(passes),
        )
        return torch.cat(list(map(gradients, *parts)), dim=1).unflatten(1, (models, subjects))

    def _starting_gradients(self) -> Tensor:
        return self._subject_gradients(self.roots)[:, 0]

    def _group_gradient(self, memberships: Tensor) -> OfRoots:
        return lambda roots: (self._subject_gradients(roots) * memberships.float()).sum(2)

    def influences(self) -> Tensor:
        """Return how each subject moves the fine-tuned `weights`, shape (subjects, weights).

        To first order, two groups' weights differ by the difference of their mean influences.
        """
        moves = -self.rate * self.steps * self._damped(self._starting_gradients()).double()
        roots = self.roots.double().expand_as(moves)
        return torch.autograd.functional.jvp(self.weights, roots, moves)[1].T

    def fine_tune(self, memberships: Tensor, steps: int | None = None) -> Tensor:
        """Return `weights` (models, weights) after descent on weighted sums of subjects' losses.

        Each row of ``memberships``, shape (models, subjects), sums to one.
        """
        tuned = []
        for rows in memberships.split(self.models_per_pass):
            slope = self._group_gradient(rows)
            roots = self.roots.repeat(1, len(rows))
            for _ in range(self.steps if steps is None else steps):
                roots.sub_(self._damped(slope(roots)), alpha=self.rate)
            tuned.append(self.weights(roots).T)
        return torch.cat(tuned)


class DcnnFit(CohortFit):
    """The cohort fit of a DCNN.

    In a Euclidean space the DCNN is one filter h, and a subject's loss is hᵀCh.
    """

    network: ManifoldDCNN
    pretraining_stride, rate, nodes_per_pass = 0.2, 0.005, 2000

    def _untrained(self) -> ManifoldDCNN:
        return ManifoldDCNN(self.manifold)

    @property
    def collapsed(self) -> bool:
        return self.manifold.flat

    @property
    def models_per_pass(self) -> int:
        return 512 if self.collapsed else 1

    def _pretrain(self, tangents: Tensor) -> tuple[Tensor, Tensor]:
        def losses_of(products: Tensor, roots: Tensor) -> Tensor:
            taps = collapse(self.network, roots)[:, 0].to(products.dtype)
            return products @ taps @ taps

        products = error_products(
            tangents.movedim(-1, 0), self.targets, self.network.receptive_field, HORIZON
        )
        roots = self._descend(partial(losses_of, products.float()))
        losses = _floored(losses_of(products, roots))
        self.products = products / losses[:, None, None]
        return roots, losses

    def _starting_gradients(self) -> Tensor:
        if not self.collapsed:
            return super()._starting_gradients()
        return self._flat_gradient(self.products)(self.roots.expand(-1, len(self.targets)))

    def _group_gradient(self, memberships: Tensor) -> OfRoots:
        if not self.collapsed:
            return super()._group_gradient(memberships)
        return self._flat_gradient(torch.tensordot(memberships.to(self.products), self.products, 1))

    def _flat_gradient(self, products: Tensor) -> OfRoots:
        """Return the gradient of hᵀCh, for one matrix C and one column of roots per model."""
        products = (2 * products).float().movedim(0, -1).contiguous()

        def slope(roots: Tensor) -> Tensor:
            roots = roots.detach().requires_grad_()
            taps = collapse(self.network, roots)
            return torch.autograd.grad(taps, roots, (products * taps.detach()).sum(1))[0]

        return slope


class SruFit(CohortFit):
    """The cohort fit of SPD-SRU.

    SPD-SRU goes node by node, so it takes many sequences, and models, in one pass.
    """

    pretraining_stride, rate, nodes_per_pass = 0.05, 0.0002, 40_000

    def _untrained(self) -> SpdSru:
        if not isinstance(self.manifold, AffineInvariant | LogEuclidean):
            raise InputError(
                "--model spd-sru takes only diffusion tensors, not ODFs or tables of FA alone. "
                "Pass --model dcnn."
            )
        return SpdSru(self.manifold)

    @property
    def models_per_pass(self) -> int:
        subjects, targets = self.targets.shape
        return max(1, self.nodes_per_pass // (subjects * (targets + HORIZON)))

    def _pretrain(self, tangents: Tensor) -> tuple[Tensor, Tensor]:
        """Pre-train with the rotations at the identity, as steps of one length would overshoot."""
        with torch.random.fork_rng(devices=[]), torch.device("cpu"):
            flat = SpdSru(LogEuclidean()).to(tangents.device)
        sequences, targets = flat.manifold.from_origin(tangents).float(), self.targets.float()

        def losses(roots: Tensor) -> Tensor:
            return (targets * _errors(flat, roots * self.of_means, sequences)).sum(1)

        roots = self._descend(losses)
        return roots, _floored(losses(roots))


FITS: dict[str, type[CohortFit]] = {"dcnn": DcnnFit, "spd-sru": SruFit}

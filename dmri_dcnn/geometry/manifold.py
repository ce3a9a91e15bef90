"""The operations that a network needs from the manifold its data lie on."""

from abc import ABC, abstractmethod

from torch import Tensor


class Manifold(ABC):
    """A Riemannian manifold.

    *Points* have their natural shape, such as (..., 3, 3). *Packed* points have the shape
    (coordinates, ...): with coordinates first, each arithmetic step is one long vector operation.
    """

    flat = False
    """Whether geodesics are straight lines in packed coordinates."""

    @abstractmethod
    def pack(self, points: Tensor) -> Tensor:
        """Convert points to packed points, shape (coordinates, ...)."""

    @abstractmethod
    def unpack(self, packed: Tensor) -> Tensor:
        """Convert packed points to points in their natural shape."""

    @abstractmethod
    def geodesic(self, start: Tensor, end: Tensor, fraction: Tensor) -> Tensor:
        """Return the point ``fraction`` of the way along the geodesic from ``start`` to ``end``.

        Parameters
        ----------
        start, end : packed, shape (coordinates, ...)
        fraction : shape (...)
            From 0 to 1. All batch axes broadcast.

        Returns
        -------
        packed, shape (coordinates, ...)
        """

    @abstractmethod
    def squared_distance(self, first: Tensor, second: Tensor) -> Tensor:
        """Return squared geodesic distances (...) between packed points (coordinates, ...)."""

    @abstractmethod
    def log(self, base: Tensor, packed: Tensor) -> Tensor:
        """Return tangent vectors at ``base`` that lead to ``packed``, with their coordinates first.

        The Euclidean length of a vector is the geodesic distance that it spans.
        """

    @abstractmethod
    def deviations(self, sequences: Tensor) -> tuple[Tensor, Tensor]:
        """Return the cohort's template, and every subject as a tangent vector at it.

        Parameters
        ----------
        sequences : points, shape (subjects, nodes, ...)

        Returns
        -------
        template : points, shape (nodes, ...)
            The Fréchet mean at each node.
        tangents : shape (subjects, nodes, coordinates)
            Orthonormal coordinates, carried to one origin so that nodes can be compared.
        """

    @abstractmethod
    def from_origin(self, tangents: Tensor) -> Tensor:
        """Return packed sequences that leave the origin of `deviations` along ``tangents``."""

    def weighted_mean(self, packed: Tensor, weights: Tensor) -> Tensor:
        """Return the recursive weighted Fréchet mean (Zhen et al. 2019, equation 5).

        Parameters
        ----------
        packed : shape (coordinates, points, ...)
        weights : shape (points, ...)
            Not negative. ``weights[i]`` belongs to point i and broadcasts over its batch axes.

        Returns
        -------
        packed, shape (coordinates, 1, ...)
        """
        totals = weights.cumsum(0)
        fractions = weights / totals.where(totals > 0, 1)
        mean, *others = packed.split(1, dim=1)
        for point, fraction in zip(others, fractions[1:].unbind(), strict=True):
            mean = self.geodesic(mean, point, fraction)
        return mean


class Euclidean(Manifold):
    """The Euclidean space of vectors, shape (..., coordinates)."""

    flat = True

    def pack(self, points: Tensor) -> Tensor:
        return points.movedim(-1, 0).contiguous()

    def unpack(self, packed: Tensor) -> Tensor:
        return packed.movedim(0, -1)

    def geodesic(self, start: Tensor, end: Tensor, fraction: Tensor) -> Tensor:
        return start + fraction * (end - start)

    def squared_distance(self, first: Tensor, second: Tensor) -> Tensor:
        return (first - second).square().sum(0)

    def log(self, base: Tensor, packed: Tensor) -> Tensor:
        return packed - base

    def deviations(self, sequences: Tensor) -> tuple[Tensor, Tensor]:
        packed = self.pack(sequences)
        mean = packed.mean(1, keepdim=True)
        return self.unpack(mean[:, 0]), (packed - mean).movedim(0, -1)

    def from_origin(self, tangents: Tensor) -> Tensor:
        return tangents.movedim(-1, 0).contiguous()

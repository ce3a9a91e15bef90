"""The unit sphere, on which square-root ODFs lie; points have the shape (..., coordinates)."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from dmri_dcnn.geometry.manifold import Manifold

_MEAN_TOLERANCE = 1e-6
_MEAN_ITERATIONS = 30


def _angle(first: Tensor, second: Tensor) -> Tensor:
    """Return the angle from the chord, which is more precise than the dot product."""
    squared_chord = _dot(chord := first - second, chord)
    # The floor is far below rounding error; it keeps the root's gradient finite at equal points.
    floor = torch.finfo(first.dtype).eps ** 2 / 100
    return 2 * torch.asin(squared_chord.clamp(floor, 4).sqrt() / 2)


def _dot(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum(0)


class _Geodesic(torch.autograd.Function):
    """The geodesic a start + b end, where a = sin((1 - t)θ) / sin θ and b = sin(tθ) / sin θ.

    Written out, the backward pass reads the long vectors half as often as autograd's does.
    """

    @staticmethod
    def forward(ctx: Any, start: Tensor, end: Tensor, t: Tensor) -> Tensor:
        angle = _angle(start, end)
        sine = angle.sin()
        a, b = ((1 - t) * angle).sin_() / sine, (t * angle).sin_() / sine
        ctx.save_for_backward(start, end, t, angle, sine, a, b)
        return (a * start).addcmul_(b, end)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        start, end, t, angle, sine, a, b = ctx.saved_tensors
        on_start, on_end = _dot(upstream, start), _dot(upstream, end)
        from_a, from_b = ((1 - t) * angle).cos_() * on_start, (t * angle).cos_() * on_end
        grad_t = (from_b - from_a) * angle / sine
        grad_angle = (from_a.lerp(from_b, t) - angle.cos() * (a * on_start + b * on_end)) / sine
        # The closed form cancels for nearby points, where its limit is exact to rounding error.
        limit = t * (1 - t) * ((2 - t) * on_start + (1 + t) * on_end) / 3
        nearby = angle < torch.finfo(angle.dtype).eps ** 0.25
        pull = (end - start) * torch.where(nearby, limit, grad_angle / sine)
        return (a * upstream).sub_(pull), pull.addcmul_(b, upstream), grad_t


def _unit(vectors: Tensor) -> Tensor:
    return vectors / vectors.norm(dim=-1, keepdim=True)


def span_coordinates(sequences: Tensor) -> Tensor:
    """Return each sequence (..., nodes, coordinates) in an orthonormal basis of its own span.

    Geodesics never leave that span, so a network gives the same distances on the result,
    which has at most as many coordinates as nodes.
    """
    if sequences.shape[-1] <= sequences.shape[-2]:
        return sequences
    return torch.linalg.qr(sequences.mT, mode="r").R.mT


class Sphere(Manifold):
    """The unit sphere, where d(x, y) is the angle between x and y, which must not be opposite."""

    def pack(self, points: Tensor) -> Tensor:
        return points.movedim(-1, 0).contiguous()

    def unpack(self, packed: Tensor) -> Tensor:
        return packed.movedim(0, -1)

    def geodesic(self, start: Tensor, end: Tensor, fraction: Tensor) -> Tensor:
        return _Geodesic.apply(start, end, fraction)

    def squared_distance(self, first: Tensor, second: Tensor) -> Tensor:
        return _angle(first, second).square()

    def log(self, base: Tensor, packed: Tensor) -> Tensor:
        """Return tangent vectors at ``base``, in the coordinates of the surrounding space."""
        angle = _angle(base, packed)
        return (packed - angle.cos() * base) / torch.sinc(angle / torch.pi)

    def deviations(self, sequences: Tensor) -> tuple[Tensor, Tensor]:
        """Return the template, and tangents carried along great circles to the template's mean."""
        by_node = sequences.transpose(0, 1)
        template = _unit(by_node.mean(1, keepdim=True))
        for _ in range(_MEAN_ITERATIONS):
            cosine = (by_node @ template.mT).clamp(-1, 1)
            stretch = 1 / torch.sinc(cosine.acos() / torch.pi)
            step = (stretch.mT @ by_node - (stretch.mT @ cosine) * template) / len(sequences)
            if step.norm(dim=-1).max() < _MEAN_TOLERANCE:
                break
            template = _unit(template + step)
        tangents = torch.addcmul(by_node, cosine, template, value=-1).mul_(stretch)
        origin = _unit(template.mean(0))[0]
        along = (tangents @ origin)[..., None] / (1 + template @ origin)[..., None]
        return template[:, 0], tangents.addcmul_(along, template + origin, value=-1).transpose(0, 1)

    def from_origin(self, tangents: Tensor) -> Tensor:
        """Return packed sequences that leave the origin along ``tangents``.

        The origin gets an axis of its own, and each sequence is reduced to its span.
        """
        length = tangents.norm(dim=-1, keepdim=True)
        points = torch.cat((length.cos(), torch.sinc(length / torch.pi) * tangents), dim=-1)
        return self.pack(span_coordinates(points))

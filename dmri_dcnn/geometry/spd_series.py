"""The affine-invariant geodesic between nearby 3 x 3 matrices, without eigenvalues.

Write A⁻¹B = s(I + N) with N traceless. Cayley-Hamilton gives N³ = pN + qI, with
p = tr N²/2 and q = tr N³/3, so the binomial series of (I + N)^t reduces to
c₀I + c₁N + c₂N². The geodesic is s^t A (c₀I + c₁N + c₂N²). Everything is a polynomial in N,
so equal eigenvalues and equal points are no special case, for values or for gradients.

Matrices have the shape (3, 3, ...). The backward pass is written out because autograd would
keep some hundred temporaries for each step.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

_MAX_RADIUS = 0.7
"""Largest eigenvalue of N for which the series is used; it diverges at 1."""

Quadratic = tuple[Tensor, Tensor, Tensor]


def _product(left: Tensor, right: Tensor, add_to: Tensor | None = None) -> Tensor:
    columns, rows = left.unsqueeze(2).unbind(1), right.unbind()
    result = columns[0] * rows[0] if add_to is None else add_to.addcmul_(columns[0], rows[0])
    return result.addcmul_(columns[1], rows[1]).addcmul_(columns[2], rows[2])


def _inner(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum((0, 1))


def _diagonal(matrix: Tensor) -> Tensor:
    return matrix.flatten(0, 1)[::4]


def _inverse(matrix: Tensor) -> Tensor:
    a, b, c, _, d, e, _, _, f = matrix.flatten(0, 1).unbind()
    minors = ((d, f, e, e), (c, e, b, f), (b, e, c, d), (a, f, c, c), (b, c, a, e), (a, d, b, b))
    xx, xy, xz, yy, yz, zz = ((u * v).addcmul_(w, x, value=-1) for u, v, w, x in minors)
    scale = (a * xx).addcmul_(b, xy).addcmul_(c, xz).reciprocal_()
    return torch.stack((xx, xy, xz, xy, yy, yz, xz, yz, zz)).mul_(scale).unflatten(0, (3, 3))


def _quadratic(coefficients: Quadratic, n: Tensor, n_squared: Tensor) -> Tensor:
    result = (coefficients[1] * n).addcmul_(coefficients[2], n_squared)
    _diagonal(result).add_(coefficients[0])
    return result


def _divide(series: Sequence[Tensor], p: Tensor, q: Tensor) -> tuple[list[Tensor], Quadratic]:
    """Return quotient and remainder of a polynomial (lowest power first) over x³ - px - q."""
    quotient = []
    low, middle, high = series[-3:]
    for coefficient in series[-4::-1]:
        quotient.append(high)
        low, middle, high = torch.addcmul(coefficient, q, high), torch.addcmul(low, p, high), middle
    return quotient[::-1], (low, middle, high)


def _binomials(t: Tensor, terms: int) -> tuple[Tensor, Tensor]:
    """Return C(t, k) for k below ``terms``, and their derivatives in t, by a complex step."""
    step = 1e-20
    k = torch.arange(terms, dtype=t.dtype, device=t.device).view(-1, *[1] * t.ndim)
    ratios = torch.complex((t + 1 - k) / k, step / k)
    ratios[0] = 1
    products = ratios.cumprod(0)
    return products.real.contiguous(), products.imag / step


class _SeriesGeodesic(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, t: Tensor) -> tuple[Tensor, Tensor | None]:
        a, b = a.unflatten(0, (3, 3)), b.unflatten(0, (3, 3))
        inverse = _inverse(a)
        n = _product(inverse, b)
        inverse_scale = 3 / _diagonal(n).sum(0)
        _diagonal(n.mul_(inverse_scale)).sub_(1)
        n_squared = _product(n, n)
        p = _diagonal(n_squared).sum(0).mul_(0.5)
        q = _inner(n_squared, n.transpose(0, 1)).mul_(1 / 3)

        radius = math.sqrt(max(4 / 3 * p.max().item(), 1e-12))
        far = None
        if radius > _MAX_RADIUS:
            far, radius = p > 0.75 * _MAX_RADIUS**2, _MAX_RADIUS
            p, q = p.masked_fill_(far, 0), q.masked_fill_(far, 0)
        terms = max(7, 1 + math.ceil(math.log(64 * torch.finfo(a.dtype).eps, radius)))
        binomials, ctx.slopes = _binomials(t, terms)
        ctx.quotient, remainder = _divide(binomials.unbind(), p, q)

        log_scale = inverse_scale.log().neg_()
        gain = (t * log_scale).exp_()
        ctx.c = c = (remainder[0] * gain, remainder[1] * gain, remainder[2] * gain)
        ctx.save_for_backward(a, b, inverse, n, n_squared, p, q, inverse_scale, log_scale, gain)
        result = _product(a, _quadratic(c, n, n_squared)).flatten(0, 1)
        return result, None if far is None else far.expand(result.shape[1:])

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor, _: None) -> tuple[Tensor, Tensor, Tensor]:
        a, b, inverse, n, n_squared, p, q, inverse_scale, log_scale, gain = ctx.saved_tensors
        c, quotient, slopes = ctx.c, ctx.quotient, ctx.slopes
        g = upstream.unflatten(0, (3, 3))
        g = g + g.transpose(0, 1)  # twice the symmetric part; halved through c and gain
        c, gain = [0.5 * part for part in c], 0.5 * gain
        ng = _product(n, g)

        # m[k] = <g, A N^k>, which obeys the same recurrence as the powers of N.
        m = [_inner(g, a), _inner(ng, a)]
        m.append(_inner(ng, b).mul_(inverse_scale).sub_(m[1]))
        m += [(p * m[1]).addcmul_(q, m[0]), (p * m[2]).addcmul_(q, m[1])]

        def paired(coefficients: Sequence[Tensor], shift: int = 0) -> Tensor:
            total = coefficients[0] * m[shift]
            return total.addcmul_(coefficients[1], m[shift + 1]).addcmul_(
                coefficients[2], m[shift + 2]
            )

        grad_t = paired(_divide(slopes.unbind(), p, q)[1]).mul_(gain)
        grad_t.addcmul_(paired(c), log_scale)

        # The remainder moves with N's characteristic polynomial, in proportion to the quotient.
        response = _divide(quotient, p, q)[1]
        by_q, by_p, by_trace = (paired(response, shift).mul_(gain) for shift in range(3))
        through_c = _quadratic((by_trace.addcmul_(p, by_q, value=-1), by_p, by_q), n, n_squared)
        c2_ng = c[2] * ng
        grad_b = _product(through_c, inverse, (c[1] * g).add_(c2_ng).add_(c2_ng.transpose(0, 1)))

        # Invariance under congruence ties the two ends: A grad_a + B grad_b = result g.
        grad_a = _product(n, c2_ng.sub_(grad_b), g.mul_(c[0]).addcmul_(c[1], ng).sub_(grad_b))
        return grad_a.flatten(0, 1), grad_b.mul_(inverse_scale).flatten(0, 1), grad_t


def series_geodesic(start: Tensor, end: Tensor, fraction: Tensor) -> tuple[Tensor, Tensor | None]:
    """Return the geodesic between packed matrices, shape (9, ...).

    Also returns a mask of the pairs that are too far apart for the series, whose results
    the caller must replace, or None if there are none.
    """
    fraction = fraction[(None,) * (start.ndim - 1 - fraction.ndim)]
    return _SeriesGeodesic.apply(start, end, fraction)

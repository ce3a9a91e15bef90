import numpy as np
import pytest
import torch

from dmri_dcnn.geometry.sphere import Sphere
from tests.literal import sphere_geodesic


def unit(vectors):
    return vectors / vectors.norm(dim=0)


def pair(gap):
    start, step = torch.tensor(np.random.default_rng(0).normal(size=(2, 6, 4)))
    return unit(start), unit(unit(start) + gap * step)


@pytest.mark.parametrize("gap", [0, 1e-10, 1e-5, 1e-3, 0.5])
def test_geodesics_are_right_and_differentiable_for_nearly_equal_points(gap):
    start, end = pair(gap)
    t = torch.tensor([0, 0.3, 0.6, 1], dtype=torch.float64)
    expected = [
        sphere_geodesic(*case)
        for case in zip(start.T.numpy(), end.T.numpy(), t.numpy(), strict=True)
    ]
    np.testing.assert_allclose(Sphere().geodesic(start, end, t).T, expected, atol=1e-14)

    def both(a, b, t):
        return Sphere().geodesic(unit(a), unit(b), t), Sphere().squared_distance(unit(a), unit(b))

    assert torch.autograd.gradcheck(both, [part.requires_grad_() for part in (start, end, t)])


def test_small_distances_keep_their_precision_in_float32():
    start, end = pair(1e-4)
    exact = Sphere().squared_distance(start, end)
    torch.testing.assert_close(
        Sphere().squared_distance(start.float(), end.float()).double(), exact, rtol=5e-3, atol=0
    )
    assert Sphere().squared_distance(start.float(), start.float()).max() < 1e-14


def test_deviations_balance_at_the_template_and_keep_their_lengths():
    sphere = Sphere()
    points = sphere.unpack(unit(torch.tensor(np.random.default_rng(1).uniform(0.2, 1, (30, 9, 5)))))
    template, tangents = sphere.deviations(points)
    assert tangents.mean(0).abs().max() < 1e-6
    distances = sphere.squared_distance(sphere.pack(points), sphere.pack(template[None]))
    torch.testing.assert_close(tangents.square().sum(-1), distances)
    assert (tangents @ template.mean(0)).abs().max() < 1e-12

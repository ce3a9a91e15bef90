import numpy as np
import pytest
import torch
from torch.func import functional_call

from dmri_dcnn.geometry.manifold import Euclidean
from dmri_dcnn.geometry.spd import AffineInvariant, LogEuclidean
from dmri_dcnn.geometry.sphere import Sphere, span_coordinates
from dmri_dcnn.models.collapse import (
    collapse,
    error_products,
    flatten_roots,
    last_output,
    split_roots,
)
from tests import literal
from tests.models.sequences import congruence, network_on, orthogonal, sequences_on


def test_the_network_has_the_papers_size():
    network = network_on(Euclidean())
    assert (len(flatten_roots(network)), network.receptive_field) == (680, 29)


@pytest.mark.parametrize(
    ("manifold", "geodesic"),
    [
        (AffineInvariant(), literal.affine_geodesic),
        (LogEuclidean(), literal.log_euclidean_geodesic),
        (Sphere(), literal.sphere_geodesic),
    ],
)
def test_the_network_matches_the_literal_one(manifold, geodesic):
    network, sequences = network_on(manifold), sequences_on(manifold, subjects=1)
    expected = literal.network_output(geodesic, network, sequences[0].numpy())
    np.testing.assert_allclose(network(sequences)[0].detach(), expected, atol=1e-11)


@pytest.mark.parametrize(
    ("manifold", "isometry"),
    [
        (AffineInvariant(), congruence(torch.tensor([[2, 1, 0], [0, 0.5, 1], [1, 0, 3]]).double())),
        (AffineInvariant(), torch.linalg.inv),
        (LogEuclidean(), congruence(1.7 * orthogonal(3))),
        (Sphere(), lambda points: points @ orthogonal(724)),
    ],
)
def test_the_network_commutes_with_isometries(manifold, isometry):
    network, sequences = network_on(manifold), sequences_on(manifold)
    torch.testing.assert_close(
        network(isometry(sequences)), isometry(network(sequences)), atol=1e-10, rtol=0
    )


def test_an_output_depends_on_its_own_node_and_the_28_before():
    sequence = torch.zeros(1, 60, 1, dtype=torch.float64, requires_grad=True)
    network_on(Euclidean())(sequence)[0, 40].sum().backward()
    assert sequence.grad.flatten().nonzero().flatten().tolist() == list(range(12, 41))


@pytest.mark.parametrize("manifold", [AffineInvariant(), LogEuclidean(), Sphere()])
@pytest.mark.parametrize("constant", [False, True])
def test_gradients_in_the_weights_are_right(manifold, constant):
    network, sequences = network_on(manifold), sequences_on(manifold, subjects=1, nodes=5)
    sequences = sequences[:, [0] * 5] if constant else sequences

    def output(roots):
        return functional_call(network, split_roots(network, roots), sequences)

    assert torch.autograd.gradcheck(output, flatten_roots(network).requires_grad_(), fast_mode=True)


def test_the_reduced_sphere_gives_the_full_ones_output_and_gradients():
    sphere, results = Sphere(), []
    network, full = network_on(sphere), sequences_on(sphere, nodes=14)
    assert span_coordinates(full).shape == (2, 14, 14)
    for points in (full, span_coordinates(full)):
        output = network(points)
        loss = sphere.squared_distance(
            sphere.pack(output[:, :-1]), sphere.pack(points[:, 1:])
        ).sum()
        results.append([output @ points.mT, *torch.autograd.grad(loss, list(network.parameters()))])
    torch.testing.assert_close(*results, atol=1e-12, rtol=1e-9)


@pytest.mark.parametrize("nodes", [4, 45])
@pytest.mark.parametrize("options", [{}, {"blocks": [(2, 3), (4, 2)], "taps": 5}])
def test_collapsed_equals_layered(nodes, options):
    manifold = LogEuclidean()
    network, packed = (
        network_on(manifold, **options),
        manifold.pack(sequences_on(manifold, nodes=nodes)),
    )
    taps = collapse(network, flatten_roots(network))[:, 0]
    sources = (torch.arange(nodes)[:, None] - torch.arange(network.receptive_field)).clamp(min=0)
    layered = network(packed, packed=True)
    torch.testing.assert_close(packed[..., sources] @ taps, layered)
    torch.testing.assert_close(last_output(network, packed), layered[..., -1])
    targets = (torch.arange(2 * (nodes - 1)).reshape(2, -1) % 3 > 0).double()
    errors = targets * manifold.squared_distance(layered[..., :-1], packed[..., 1:])
    products = error_products(packed, targets, network.receptive_field, 1)
    torch.testing.assert_close(products @ taps @ taps, errors.sum(1))

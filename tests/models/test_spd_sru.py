import numpy as np
import pytest
import torch
from torch.func import functional_call

from dmri_dcnn.geometry.spd import AffineInvariant, LogEuclidean
from dmri_dcnn.geometry.sphere import Sphere
from dmri_dcnn.models.collapse import flatten_roots, split_roots
from dmri_dcnn.models.spd_sru import SpdSru
from tests import literal
from tests.models.sequences import points_on
from tests.support import stray_tensors_fail

METRICS = [AffineInvariant(), LogEuclidean()]


def sru_on(manifold, size=3, **options):
    torch.manual_seed(0)
    network = SpdSru(manifold, size, **options).double()
    with torch.no_grad():
        for parameter in network.parameters():
            parameter.add_(0.3 * torch.rand_like(parameter))
    return network


def literal_layer(geodesic, layer, sequence):
    def mean(points, roots):
        return literal._mean(geodesic, points, roots.detach().numpy().ravel())

    def turn(rotation, point):
        matrix = rotation.matrices()[0].detach().numpy()
        np.testing.assert_allclose(matrix @ matrix.T, np.eye(len(matrix)), atol=1e-14)
        return matrix @ point @ matrix.T

    scales = layer.scales.numpy().ravel()
    state, outputs = [sequence[0]] * len(scales), []
    for point in sequence:
        recalled = turn(layer.turn_recalled, mean(state, layer.recall_roots))
        blend = turn(layer.turn_blend, mean([point, recalled], layer.blend_roots))
        state = [geodesic(old, blend, scale) for old, scale in zip(state, scales, strict=True)]
        outputs.append(turn(layer.turn_output, mean(state, layer.output_roots)))
    return outputs


@pytest.mark.parametrize("size", [3, 5])
@pytest.mark.parametrize(
    ("manifold", "geodesic"),
    [*zip(METRICS, [literal.affine_geodesic, literal.log_euclidean_geodesic], strict=True)],
)
def test_the_unit_matches_the_literal_one(manifold, geodesic, size):
    network, sequences = sru_on(manifold, size, layers=2), points_on(manifold, size)
    expected = sequences[1].numpy()
    for layer in (*network.earlier, network.last):
        expected = literal_layer(geodesic, layer, expected)
    with stray_tensors_fail():
        output = network(sequences)
    np.testing.assert_allclose(output[1].detach(), expected, atol=1e-11)


@pytest.mark.parametrize("manifold", METRICS)
@pytest.mark.parametrize("constant", [False, True])
def test_gradients_in_the_weights_are_right(manifold, constant):
    network, sequences = sru_on(manifold), points_on(manifold, 3, nodes=4)
    sequences = torch.eye(3).double().expand_as(sequences) if constant else sequences

    def output(roots):
        return functional_call(network, split_roots(network, roots), sequences)

    assert torch.autograd.gradcheck(output, flatten_roots(network).requires_grad_(), fast_mode=True)


@pytest.mark.parametrize("manifold", METRICS)
def test_each_sequence_may_have_weights_of_its_own(manifold):
    network, sequences = sru_on(manifold), points_on(manifold, 3)
    roots = flatten_roots(network) + 0.2 * torch.rand(21, 2)
    together = functional_call(network, split_roots(network, roots), sequences)
    for index in range(2):
        alone = functional_call(network, split_roots(network, roots[:, [index]]), sequences)
        torch.testing.assert_close(together[index], alone[index])


def test_other_manifolds_are_refused():
    with pytest.raises(TypeError, match="not Sphere"):
        SpdSru(Sphere())

import numpy as np
import pytest
import torch
from scipy.linalg import eigh

from dmri_dcnn.geometry.manifold import Euclidean
from dmri_dcnn.geometry.spd import AffineInvariant, LogEuclidean
from dmri_dcnn.geometry.sphere import Sphere
from dmri_dcnn.models.heads import InvariantHead, TangentHead
from tests import literal
from tests.models.sequences import congruence, network_on, orthogonal, points_on
from tests.support import stray_tensors_fail

SPACES = [(AffineInvariant(), 3), (AffineInvariant(), 6), (LogEuclidean(), 6), (Sphere(), 30)]


def general(size):
    return orthogonal(size) * torch.linspace(0.5, 3, size)


def logits(head, points):
    network = network_on(head.manifold, blocks=[(2, 3), (3, 4)])
    return head(network.channels(head.manifold.pack(points)))


@pytest.mark.parametrize(
    ("manifold", "size", "isometry"),
    [
        (AffineInvariant(), 3, congruence(general(3))),
        (AffineInvariant(), 11, congruence(general(11))),
        (AffineInvariant(), 7, torch.linalg.inv),
        (LogEuclidean(), 11, congruence(1.7 * orthogonal(11))),
        (LogEuclidean(), 3, torch.linalg.inv),
        (Sphere(), 724, lambda points: points @ orthogonal(724)),
    ],
)
def test_only_the_invariant_layer_is_invariant(manifold, size, isometry):
    torch.manual_seed(0)
    points = points_on(manifold, size)
    invariant = InvariantHead(manifold, 4, 3, 2).double()
    tangent = TangentHead(manifold, 4, manifold.pack(points[0, 0]), 2).double()
    before = logits(invariant, points)
    torch.testing.assert_close(logits(invariant, isometry(points)), before, atol=1e-10, rtol=0)
    assert (before[0] - before[1]).abs().max() > 1e-4
    assert (logits(tangent, isometry(points)) - logits(tangent, points)).abs().max() > 1e-3


def test_the_features_are_distances_to_the_literal_means():
    manifold = AffineInvariant()
    head, points = InvariantHead(manifold, 4, 3, 2).double(), points_on(manifold, 5, 4, 1)
    channels = list(points[:, 0].numpy())
    means = [
        literal._mean(literal.affine_geodesic, channels, roots)
        for roots in head.roots.detach().numpy()[..., 0].T
    ]
    expected = [np.linalg.norm(np.log(eigh(x, mean)[0])) for x in channels for mean in means]
    np.testing.assert_allclose(head.features(manifold.pack(points))[0].detach(), expected)


@pytest.mark.parametrize(("manifold", "size"), [*SPACES, (Euclidean(), 2)])
def test_tangents_are_as_long_as_geodesics_and_grow_evenly_along_them(manifold, size):
    base, end = manifold.pack(points_on(manifold, size)).unbind(1)
    tangents = manifold.log(base, end)
    torch.testing.assert_close(tangents.square().sum(0), manifold.squared_distance(base, end))
    on_the_way = manifold.geodesic(base, end, torch.tensor(0.3, dtype=base.dtype))
    torch.testing.assert_close(manifold.log(base, on_the_way), 0.3 * tangents)


@pytest.mark.parametrize(("manifold", "size"), SPACES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_gradients_are_finite_where_all_points_coincide(manifold, size, dtype):
    point = torch.eye(size, dtype=dtype)[0 if isinstance(manifold, Sphere) else ...]
    points = point.expand(4, 2, *point.shape).clone().requires_grad_()
    heads = InvariantHead(manifold, 4, 3, 2), TangentHead(manifold, 4, manifold.pack(point), 2)
    for head in heads:
        head.to(dtype)
        with stray_tensors_fail():
            loss = head(manifold.pack(points)).sum()
            gradients = torch.autograd.grad(loss, [points, *head.parameters()])
        assert all(gradient.isfinite().all() for gradient in gradients)


@pytest.mark.parametrize(("manifold", "size"), SPACES)
def test_gradients_in_the_points_are_right(manifold, size):
    points = points_on(manifold, size, 4, 2)
    base = manifold.pack(points[0, 0])

    def valid(points):
        if isinstance(manifold, Sphere):
            return points / points.norm(dim=-1, keepdim=True)
        return (points + points.mT) / 2

    for head in InvariantHead(manifold, 4, 3, 2), TangentHead(manifold, 4, base, 2):
        assert torch.autograd.gradcheck(
            lambda points, head=head: head.double()(manifold.pack(valid(points))),
            points.clone().requires_grad_(),
            fast_mode=True,
        )


def test_each_node_may_have_its_own_base():
    manifold = AffineInvariant()
    packed = manifold.pack(points_on(manifold, 3))
    features = TangentHead(manifold, 1, packed[:, 0], 2).features(packed[:, None])
    assert features.shape == (2, 6, 6)
    assert features[0].abs().max() < 1e-12 < features[1].abs().min()


def test_one_channel_is_refused():
    with pytest.raises(ValueError, match="two channels"):
        InvariantHead(Sphere(), 1, 3, 2)

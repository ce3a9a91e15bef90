import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pyriemann.geometry import distance, geodesic, mean

from dmri_dcnn.geometry.matfun import expm, logm, powm
from dmri_dcnn.geometry.spd import AffineInvariant, LogEuclidean

METRICS = pytest.mark.parametrize(
    ("manifold", "metric"), [(AffineInvariant(), "riemann"), (LogEuclidean(), "logeuclid")]
)


def from_logs(logs):
    return expm((logs + logs.mT) / 2)


def random_spd(seed, spread, count=12, size=3):
    return 1e-3 * from_logs(
        torch.tensor(np.random.default_rng(seed).normal(0, spread, (count, size, size)))
    )


def along(manifold, a, b, t):
    t = torch.as_tensor(t, dtype=a.dtype)
    return manifold.unpack(manifold.geodesic(manifold.pack(a), manifold.pack(b), t))


@METRICS
@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(
    seed=st.integers(0, 1000),
    spread=st.sampled_from([0, 1e-9, 1e-3, 0.1, 0.3, 1]),
    t=st.floats(0, 1),
    size=st.sampled_from([2, 3, 3, 5]),
)
def test_geodesics_and_distances_match_pyriemann(manifold, metric, seed, spread, t, size):
    a, b = random_spd(seed, spread, size=size), random_spd(seed + 1, spread, size=size)
    expected = geodesic.geodesic(a.numpy(), b.numpy(), t, metric=metric)
    np.testing.assert_allclose(along(manifold, a, b, t), expected, rtol=1e-9, atol=1e-14)
    lengths = [
        distance.distance(x, y, metric=metric) for x, y in zip(a.numpy(), b.numpy(), strict=True)
    ]
    ours = manifold.squared_distance(manifold.pack(a), manifold.pack(b)).sqrt()
    np.testing.assert_allclose(ours, lengths, atol=1e-9)


@METRICS
def test_the_template_is_the_frechet_mean(manifold, metric):
    points = random_spd(0, 0.4)
    template, tangents = manifold.deviations(points[:, None])
    np.testing.assert_allclose(template[0], mean.gmean(points.numpy(), metric=metric), atol=1e-10)
    lengths = [distance.distance(x, template[0].numpy(), metric=metric) for x in points.numpy()]
    np.testing.assert_allclose(tangents.norm(dim=-1)[:, 0], lengths, atol=1e-7)


@pytest.mark.parametrize("spread", [0.02, 0.2, 0.5])
def test_single_precision_follows_double(spread):
    results = []
    for dtype in (torch.float32, torch.float64):
        a, b = (1000 * random_spd(seed, spread, 500).to(dtype) for seed in (0, 1))
        t = torch.linspace(0, 1, 500, dtype=dtype)
        inputs = [part.requires_grad_() for part in (a, b, t)]
        point = along(AffineInvariant(), *inputs)
        results.append([point, *torch.autograd.grad(point.square().sum(), inputs)])
    for single, double in zip(*results, strict=True):
        assert (single - double).abs().max() < 5e-5 * double.abs().max()


ISOTROPIC, CYLINDER = torch.zeros(3, 3), torch.diag(torch.tensor([0.4, 0, 0]))
GENERAL = torch.tensor([[0.1, 0.2, 0], [0, -0.1, 0.1], [0.1, 0, 0.3]])


@pytest.mark.parametrize("manifold", [AffineInvariant(), LogEuclidean()])
@pytest.mark.parametrize(
    "pair",
    [
        (ISOTROPIC, ISOTROPIC),
        (GENERAL, GENERAL),
        (ISOTROPIC, CYLINDER),
        (CYLINDER, GENERAL),
        (ISOTROPIC, 8 * CYLINDER),
        (torch.stack([CYLINDER, 9 * GENERAL]), torch.stack([GENERAL, CYLINDER])),
    ],
)
def test_gradients_are_right_at_equal_points_and_eigenvalues(manifold, pair):
    def point_and_distance(log_a, log_b, t):
        a, b = from_logs(log_a), from_logs(log_b)
        return along(manifold, a, b, t), manifold.squared_distance(
            manifold.pack(a), manifold.pack(b)
        )

    inputs = [part.double().reshape(-1, 3, 3).clone() for part in pair] + [
        torch.tensor([0.3]).double()
    ]
    assert torch.autograd.gradcheck(point_and_distance, [part.requires_grad_() for part in inputs])


def test_the_logarithm_inverts_the_exponential():
    points = random_spd(0, 1, size=6)
    torch.testing.assert_close(expm(logm(points)), points)


@pytest.mark.parametrize("values", [(1, 1, 1, 1, 1), (0.1, 0.1, 2, 2 + 1e-12, 30)])
def test_powers_have_the_right_gradients_at_repeated_eigenvalues(values):
    axes = torch.linalg.eigh(random_spd(0, 1, count=1, size=5)).eigenvectors
    matrix = (axes * torch.tensor(values, dtype=axes.dtype)) @ axes.mT
    exponents = torch.tensor([-0.5, 0, 0.3, 1]).double()
    torch.testing.assert_close(
        powm(matrix, exponents), expm(exponents[:, None, None] * logm(matrix))
    )
    assert torch.autograd.gradcheck(
        lambda matrix, exponents: powm((matrix + matrix.mT) / 2, exponents),
        [matrix.requires_grad_(), exponents.requires_grad_()],
    )


@pytest.mark.parametrize("manifold", [AffineInvariant(), LogEuclidean()])
@pytest.mark.parametrize("size", [7, 11, 32])
def test_single_precision_copes_with_large_covariances_of_low_rank(manifold, size):
    factors = torch.tensor(np.random.default_rng(0).normal(size=(2, 20, size, 2)))
    singular = factors @ factors.mT / factors.square().sum((2, 3), keepdim=True)
    points, results = (singular + 1e-5 * torch.eye(size)).float(), []
    for dtype in (torch.float32, torch.float64):
        inputs = points.to(dtype, copy=True).requires_grad_()
        a, b = manifold.pack(inputs).unbind(1)
        between = manifold.geodesic(a, b, torch.tensor(0.3, dtype=dtype))
        length = manifold.squared_distance(a, between)
        results.append([length, *torch.autograd.grad(length.sum(), inputs)])
    for single, double in zip(*results, strict=True):
        assert (single - double).norm() < 0.02 * double.norm()

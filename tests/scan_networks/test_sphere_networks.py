import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from dmri_dcnn.geometry.gauge import RING_RADII, frames, plain_stencil, spectral_stencil
from dmri_dcnn.geometry.healpix import PIXELS, harmonic_degrees, harmonics, pixel_directions
from dmri_dcnn.models.deepsphere import ChebyshevConv, DeepSphere, scaled_laplacian
from dmri_dcnn.models.gevnet import GEVNet
from dmri_dcnn.models.steerable import GaugeConv, RegularReLU
from tests.literal_scans import Neighbourhoods, gauge_convolution

GAUGE = np.random.default_rng(0).uniform(0, 2 * np.pi, PIXELS)
TYPES = [(1, 1), (1, 3), (3, 1), (3, 3)]


def seeded(kind, *arguments, seed=0, **options):
    torch.manual_seed(seed)
    return kind(*arguments, **options).double()


def noise(*shape):
    return torch.tensor(np.random.default_rng(1).normal(size=shape))


def in_new_gauge(field):
    if len(field) == 1:
        return field
    vectors = torch.complex(field[1], field[2]) * torch.tensor(np.exp(-1j * GAUGE))
    return torch.stack([field[0], vectors.real, vectors.imag])


def assert_equal(actual, expected):
    assert (actual - expected).abs().max() < 1e-10 * expected.abs().max()


def test_the_literal_grid_has_the_known_angles():
    grid = Neighbourhoods(0 * GAUGE)
    for pixel, expected in (
        (1, (0.288164, 2.345669, 1.549744)),
        (4, (0.234869, -0.717096, -0.376643)),
    ):
        place = 0, list(grid.pixels[0]).index(pixel)
        turn = np.arctan2(*grid.transport[place][::-1, 0])
        actual = grid.distance[place], grid.bearing[place], turn
        assert actual == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize(("inputs", "outputs"), TYPES)
def test_the_factorised_layer_equals_the_double_sum(inputs, outputs, order):
    layer = seeded(GaugeConv, plain_stencil(GAUGE), (2, inputs), (3, outputs), order=order)
    field = noise(inputs, 2, 2, PIXELS).requires_grad_()
    results = []
    for output in layer(field), gauge_convolution(Neighbourhoods(GAUGE), layer, field):
        results.append(
            [output, *torch.autograd.grad(output.sin().sum(), [field, *layer.parameters()])]
        )
    for actual, expected in zip(*results, strict=True):
        assert_equal(actual, expected)


@pytest.mark.parametrize("stencil", [plain_stencil, spectral_stencil])
@pytest.mark.parametrize(("inputs", "outputs"), TYPES)
def test_a_layer_is_gauge_equivariant(stencil, inputs, outputs):
    old, new = (
        seeded(GaugeConv, stencil(gauge), (2, inputs), (3, outputs)) for gauge in (0, GAUGE)
    )
    field = noise(inputs, 2, 2, PIXELS)
    assert_equal(new(in_new_gauge(field)), in_new_gauge(old(field)))


def test_the_whole_network_is_gauge_invariant():
    old, new = (seeded(GEVNet, stencil=spectral_stencil(gauge)) for gauge in (0, GAUGE))
    assert_equal(new(noise(8, 4, PIXELS)), old(noise(8, 4, PIXELS)))


def test_the_spectral_stencil_integrates_over_rings():
    """For s = xz + y³ and its gradient, carried to the centre of the ring."""

    def scalars_and_vectors(points):
        x, y, z = points.T
        slope = np.column_stack([z, 3 * y**2, x])
        return x * z + y**3, slope - points * (slope * points).sum(1, keepdims=True)

    pixel, turns = 30, np.exp(2j * np.pi * np.arange(64) / 64)
    centre, frame = pixel_directions()[pixel], frames()[pixel]
    outwards = (turns.conj()[:, None] * frame).real
    axes = np.cross(centre, outwards)
    s, v = scalars_and_vectors(pixel_directions())
    z, stencil = (frames() * v).sum(1), spectral_stencil()
    for ring, radius in enumerate(RING_RADII):
        away = Rotation.from_rotvec(radius * axes)
        on_ring, vectors = scalars_and_vectors(away.apply(centre))
        carried = away.inv().apply(vectors) @ frame
        for matrix, given, terms in (
            (stencil.average, s, on_ring),
            (stencil.gradient, s, turns * on_ring),
            (stencil.divergence, z, turns.conj() * carried),
            (stencil.transport, z, carried),
            (stencil.reflection, z.conj(), turns**2 * carried.conj()),
        ):
            assert matrix[ring, pixel] @ given == pytest.approx(terms.mean(), abs=1e-12)


def test_the_nonlinearity_is_the_limit_of_dense_sampling():
    field, angles = noise(3, 1, 1, 50), torch.arange(20_000).double() * np.pi / 10_000
    waves = torch.stack([torch.ones_like(angles), angles.cos(), angles.sin()])
    expected = (field.movedim(0, -1) @ waves).relu() @ waves.T * torch.tensor([1, 2, 2]) / 20_000
    torch.testing.assert_close(RegularReLU()(field), expected.movedim(-1, 0), atol=1e-7, rtol=0)
    assert torch.autograd.gradcheck(RegularReLU(), field[..., :12].clone().requires_grad_())


def test_the_nonlinearity_has_a_finite_gradient_without_a_vector():
    field = torch.tensor([[1.0, -1, 0], [0, 0, 0], [0, 0, 0]], requires_grad=True)
    RegularReLU()(field).sum().backward()
    assert field.grad.abs().max() <= 1.001


def rotation_error(network, seed, *, white=False):
    """The pooled output's spread over rotations, divided by its spread over inputs.

    Inputs have the same energy in each even degree up to 8, or if ``white`` in each harmonic.
    """
    rng = np.random.default_rng(seed)
    coefficients = rng.normal(size=(8, 16, 45)) / (
        1 if white else np.sqrt(2 * harmonic_degrees(8) + 1)
    )
    turned = [
        pixel_directions() @ rotation for rotation in Rotation.random(12, rng=rng).as_matrix()
    ]
    signals = [torch.tensor(coefficients @ harmonics(pixels, 8).T) for pixels in turned]
    signals = [signal / signals[0].std() for signal in signals]
    network.eval().initialise(signals[0])
    with torch.no_grad():
        pooled = torch.stack([*map(network, signals)])
    return float((pooled.var(0).mean() / pooled.mean(0).var(0).mean()).sqrt())


@pytest.mark.parametrize("seed", range(3))
def test_random_rotations_move_the_pooled_output_by_under_one_percent(seed):
    error = rotation_error(seeded(GEVNet, seed=seed), seed)
    plain = rotation_error(seeded(GEVNet, seed=seed, stencil=plain_stencil()), seed)
    white = rotation_error(seeded(GEVNet, seed=seed), seed, white=True)
    print(f"spectral {error:.2%}, on white noise {white:.2%}, plain {plain:.2%}")
    assert error < 0.01 and white < plain


@pytest.mark.parametrize("kind", [GEVNet, DeepSphere])
@pytest.mark.parametrize("turn", [(0, 0, np.pi / 2), (np.pi, 0, 0)])
def test_the_grids_own_rotations_change_nothing(kind, turn):
    directions, network = pixel_directions(), seeded(kind)
    moved = (Rotation.from_rotvec(turn).apply(directions) @ directions.T).argmax(1)
    signal = noise(8, 3, PIXELS)
    assert_equal(network(signal[..., moved]), network(signal))


def test_chebyshev_filters_follow_their_recurrence():
    graph = torch.tensor(scaled_laplacian())
    layer, field = seeded(ChebyshevConv, graph.numpy(), 2, 3), noise(1, 2, 4, PIXELS)
    terms = [field[0], field[0] @ graph]
    for _ in range(2):
        terms.append(2 * terms[-1] @ graph - terms[-2])
    assert_equal(layer(field)[0], torch.einsum("okc,kcsp->osp", layer.weight, torch.stack(terms)))


def test_many_spheres_are_treated_as_one_batch(monkeypatch):
    signal, results = noise(8, 7, PIXELS), []
    for at_once in (50, 3):
        monkeypatch.setattr("dmri_dcnn.models.sphere_network.SPHERES_AT_ONCE", at_once)
        network = seeded(GEVNet)
        network(signal).square().sum().backward()
        results.append(torch.cat([weight.grad.flatten() for weight in network.parameters()]))
    assert_equal(*results)


@pytest.mark.parametrize(("kind", "count"), [(GEVNet, 12_424), (DeepSphere, 13_696)])
def test_parameter_counts_are_the_papers(kind, count):
    assert sum(weight.numel() for weight in kind().parameters()) == count

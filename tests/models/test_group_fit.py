import numpy as np
import pytest
import torch

from dmri_dcnn.geometry.spd import AffineInvariant, LogEuclidean
from dmri_dcnn.geometry.sphere import Sphere
from dmri_dcnn.inference.weight_distance import principal_coordinates
from dmri_dcnn.training.group_fit import DcnnFit, SruFit
from tests.models.sequences import sequences_on
from tests.support import needs_gpu, stray_tensors_fail

EVERY_FIT = [
    (DcnnFit, AffineInvariant()),
    (DcnnFit, LogEuclidean()),
    (DcnnFit, Sphere()),
    (SruFit, AffineInvariant()),
    (SruFit, LogEuclidean()),
]
HALVES = torch.tensor([[1.0] * 4 + [0] * 4, [0] * 4 + [1.0] * 4]).double() / 4


def inputs_on(manifold, subjects=8):
    tangents = manifold.deviations(sequences_on(manifold, subjects, 12))[1]
    return tangents, torch.ones(subjects, 12, dtype=torch.bool)


@pytest.mark.parametrize(("kind", "manifold"), EVERY_FIT)
def test_influences_predict_real_fine_tuning(kind, manifold):
    inputs = inputs_on(manifold)
    with stray_tensors_fail():
        fit = kind(manifold, *inputs, steps=100 if manifold.flat else 4)
        tuned, predicted = fit.fine_tune(HALVES).double(), HALVES @ fit.influences()
    real, linear = tuned[0] - tuned[1], predicted[0] - predicted[1]
    assert real.norm() > 1e-3 * fit.rate
    assert (real - linear).norm() < 0.1 * real.norm()


@needs_gpu
@pytest.mark.parametrize(("kind", "manifold"), EVERY_FIT)
def test_a_gpu_agrees_with_the_cpu(kind, manifold):
    by_device = []
    for device in ("cpu", "cuda"):
        fit = kind(manifold, *(part.to(device) for part in inputs_on(manifold)), steps=50)
        tuned = fit.fine_tune(HALVES.to(device))
        by_device.append([fit.influences().cpu(), (tuned[0] - tuned[1]).cpu()])
    for on_cpu, on_gpu in zip(*by_device, strict=True):
        assert (on_gpu - on_cpu).norm() < 0.02 * on_cpu.norm()


@pytest.mark.parametrize("kind", [DcnnFit, SruFit])
def test_curved_influences_approach_the_flat_ones_for_small_deviations(kind):
    tangents, measured = inputs_on(AffineInvariant(), 6)
    curved, flat = (
        kind(manifold, 0.2 * tangents, measured, steps=1).influences()
        for manifold in (AffineInvariant(), LogEuclidean())
    )
    assert (curved - flat).norm() < 0.01 * flat.norm()


@pytest.mark.parametrize("kind", [DcnnFit, SruFit])
def test_the_start_neither_follows_nor_moves_the_global_generator(kind):
    def roots():
        return kind(LogEuclidean(), *inputs_on(LogEuclidean()), steps=1).roots

    torch.manual_seed(1)
    first, after = roots(), torch.rand(1)
    torch.manual_seed(1)
    assert torch.rand(1) == after
    assert torch.equal(roots(), first)


@pytest.mark.parametrize("kind", [DcnnFit, SruFit])
def test_a_node_that_was_filled_in_is_not_predicted(kind):
    tangents, measured = inputs_on(LogEuclidean())
    measured[0, -1] = False
    before = kind(LogEuclidean(), tangents, measured, steps=1).influences()
    tangents[0, -1] *= 5
    after = kind(LogEuclidean(), tangents, measured, steps=1).influences()
    assert (after - before).norm() < 1e-3 * before.norm()


@pytest.mark.parametrize("subjects", [6, 300])
def test_the_reduction_keeps_inner_products_in_as_few_columns_as_the_rank(subjects):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(subjects, 4)) @ rng.normal(size=(4, 20))
    reduced = principal_coordinates(rows)
    assert reduced.shape == (subjects, 4)
    np.testing.assert_allclose(reduced @ reduced.T, rows @ rows.T, atol=1e-10)

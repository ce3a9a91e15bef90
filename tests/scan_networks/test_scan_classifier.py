import numpy as np
import pytest
import torch

from dmri_dcnn.geometry.healpix import harmonics, pixel_directions
from dmri_dcnn.models import ckn
from dmri_dcnn.models.ckn import CKN
from dmri_dcnn.models.scan_classifier import ARCHITECTURES, ScanClassifier
from dmri_dcnn.settings import SCAN_MODELS
from tests.literal_scans import kernel_network, scan_logits
from tests.support import needs_gpu, stray_tensors_fail


def scans(count, shape=(5, 6, 7)):
    values = torch.tensor(np.random.default_rng(0).normal(size=(count, 15, *shape))) / 10
    values[:, 0] += 1
    values[:, :, :2, :3] = 0  # Outside the brain.
    return values


def started(architecture, examples):
    torch.manual_seed(0)
    model = ScanClassifier(architecture, 3, order=4).to(examples.dtype)
    model.initialise([examples])
    torch.nn.init.normal_(model.head.weight)
    return model.eval()


def with_gradients(output, model):
    gradients = torch.autograd.grad(output.sin().sum(), list(model.parameters()))
    return torch.cat([part.flatten() for part in (output, *gradients)])


@pytest.mark.parametrize("degree", [1, 2])
def test_the_ckn_equals_its_transcription(degree):
    torch.manual_seed(0)
    network, volumes = CKN(degree).double().eval(), scans(6, (9, 18, 7))[:, :1]
    actual, expected = network(volumes), kernel_network(network, volumes)
    assert actual.shape == (6, 8, 1, 2, 1)
    torch.testing.assert_close(
        with_gradients(actual, network), with_gradients(expected, network), atol=1e-9, rtol=1e-9
    )


def test_the_ckn_has_the_papers_size():
    network = CKN(2).eval()
    assert sum(weight.numel() for weight in network.parameters()) == 3164
    with torch.no_grad():
        assert network(torch.rand(1, 1, 77, 95, 77).expand(192, -1, -1, -1, -1)).shape == (
            (192, 8, 5, 6, 5)
        )


@pytest.mark.parametrize("degree", [1, 2])
def test_orthogonal_filters_have_finite_gradients(degree):
    layer = ckn.KernelLayer(1, 4, degree)
    layer.filters.data = torch.eye(27)[:4].view_as(layer.filters)
    layer(torch.rand(1, 4, 4, 4, ckn.PACK, 1)).sum().backward()
    assert layer.filters.grad.isfinite().all() and layer.filters.grad.any()


@pytest.mark.parametrize("architecture", [name for name in ARCHITECTURES if "+" in name])
def test_fewer_directions_give_the_result_of_all_192(architecture):
    examples = scans(4)
    model = started(architecture, examples)
    pixels = torch.tensordot(torch.tensor(harmonics(pixel_directions(), 4)), examples[0], 1)
    expected = scan_logits(model, pixels)
    torch.testing.assert_close(model(examples[:1]), expected, atol=1e-7, rtol=1e-7)


def test_pieces_do_not_change_a_training_step(monkeypatch):
    examples, results = scans(4), []
    model = started("ckn2+gevnet", examples).train()
    for voxels in (2**20, 5000):
        monkeypatch.setattr(ckn, "_VOXELS_AT_ONCE", voxels)
        results.append(with_gradients(model(examples), model))
    torch.testing.assert_close(*results, atol=1e-7, rtol=1e-7)


@pytest.mark.parametrize("architecture", SCAN_MODELS)
def test_a_prediction_does_not_depend_on_the_other_scans(architecture):
    examples = scans(5)
    model = started(architecture, examples)
    torch.testing.assert_close(model(examples)[2:3], model(examples[2:3]))


@pytest.mark.parametrize("architecture", SCAN_MODELS)
def test_no_tensor_strays_from_the_inputs_device(architecture):
    examples = scans(4).float()
    model = started(architecture, examples).train()
    with stray_tensors_fail():
        model.initialise([examples])
        assert with_gradients(model(examples), model).isfinite().all()


@needs_gpu
@pytest.mark.parametrize("architecture", SCAN_MODELS)
def test_a_gpu_agrees_with_the_cpu(architecture):
    examples = scans(4)
    model = started(architecture, examples)
    expected = with_gradients(model(examples), model)
    actual = with_gradients(model.cuda()(examples.cuda()), model)
    torch.testing.assert_close(actual.cpu(), expected, atol=1e-6, rtol=1e-6)

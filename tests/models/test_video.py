import numpy as np
import pytest
import torch

from dmri_dcnn.geometry.spd import AffineInvariant, LogEuclidean
from dmri_dcnn.models.classifier import TrainingSchedule
from dmri_dcnn.models.dcnn import ManifoldDCNN
from dmri_dcnn.models.spd_sru import SpdSru
from dmri_dcnn.models.video import CovarianceClassifier, FrameFeatures, LstmClassifier, covariance
from dmri_dcnn.simulation.moving_digits import moving_digits
from dmri_dcnn.training.classify import fit, probabilities
from dmri_dcnn.training.examples import Examples
from tests.support import needs_gpu, stray_tensors_fail

MODELS = [
    (kind, manifold, means)
    for kind in ("dcnn", "spd-sru")
    for manifold in (AffineInvariant(), LogEuclidean())
    for means in (None, 2)
] + [("lstm", None, None)]


def model_of(kind, manifold, means):
    torch.manual_seed(0)
    features = FrameFeatures(1, [4], kernel=5, stride=4, window=2)
    if kind == "lstm":
        return LstmClassifier(features, 16, 3, 2)
    network = ManifoldDCNN(manifold, [(2, 2)]) if kind == "dcnn" else SpdSru(manifold, 5)
    return CovarianceClassifier(features, network, 2, means=means)


def logits_and_gradients(model, clips):
    with torch.no_grad():
        model.initialise([clips])
    logits = model(clips)
    gradients = torch.autograd.grad(logits[:, 0].sum(), [*model.features.parameters()])
    return [logits, *gradients]


def with_random_head(model):
    for part in model.head.parameters():
        torch.nn.init.uniform_(part, 0.1, 1)
    return model


def clips_with_a_blank_one():
    clips = torch.tensor(np.random.default_rng(0).integers(256, size=(3, 5, 1, 16, 16)))
    clips[0] = 0
    return clips.byte()


def test_the_matrix_holds_the_mean_and_the_covariance():
    features = np.random.default_rng(0).normal(1, 1, size=(4, 50))
    matrix, mean = covariance(torch.tensor(features)).numpy(), features.mean(1)
    np.testing.assert_allclose(matrix[-1], [*mean, 1], atol=2e-4)
    expected = np.cov(features, bias=True) + np.outer(mean, mean)
    np.testing.assert_allclose(matrix[:-1, :-1], expected, atol=2e-4)


def test_a_node_sees_its_own_window_of_frames():
    torch.manual_seed(0)
    clips = torch.rand(2, 9, 3, 12, 16, requires_grad=True)
    features = FrameFeatures(3, [4, 6], kernel=3, stride=2, window=3)(clips)
    assert features.shape == (2, 7, 6, 3 * 4)
    features[1, 2].sum().backward()
    assert clips.grad.abs().sum((2, 3, 4)).nonzero().tolist() == [[1, 2], [1, 3], [1, 4]]


def test_bytes_are_read_as_fractions_and_short_clips_are_refused():
    features, clips = FrameFeatures(1, [4], kernel=3, stride=2, window=3), clips_with_a_blank_one()
    torch.testing.assert_close(features(clips), features(clips / 255))
    with pytest.raises(ValueError, match="at least 3 frame"):
        features(clips[:, :2])


@pytest.mark.parametrize("spec", MODELS)
def test_blank_clips_do_no_harm_and_clips_do_not_affect_each_other(spec):
    model, clips = with_random_head(model_of(*spec)), clips_with_a_blank_one()
    with stray_tensors_fail():
        logits, *gradients = logits_and_gradients(model, clips)
    assert all(part.isfinite().all() and part.any() for part in gradients)
    torch.testing.assert_close(model(clips[1:2]), logits[1:2], atol=1e-4, rtol=1e-4)


@needs_gpu
@pytest.mark.parametrize("spec", MODELS)
def test_a_gpu_agrees_with_the_cpu(spec):
    model, clips = with_random_head(model_of(*spec)).double(), clips_with_a_blank_one()[1:]
    on_cpu = logits_and_gradients(model, clips)
    on_gpu = logits_and_gradients(model.cuda(), clips.cuda())
    torch.testing.assert_close(on_gpu, on_cpu, check_device=False, atol=1e-6, rtol=1e-5)


@pytest.mark.parametrize("kind", ["dcnn", "spd-sru"])
def test_the_direction_of_motion_is_learned(kind):
    rng = np.random.default_rng(0)
    blob = np.zeros((1, 28, 28), np.uint8)
    blob[:, 8:20, 8:20] = 255
    training, test = (
        Examples.in_memory(torch.from_numpy(clips[:, :6]), labels)
        for clips, labels in (moving_digits(blob, (0, 90), count, rng) for count in (32, 20))
    )
    model = model_of(kind, LogEuclidean(), None)
    fit(model, training, recipe=TrainingSchedule(8, 16, 0.1))
    assert np.mean(probabilities(model, test).argmax(1) == test.labels) >= 0.95

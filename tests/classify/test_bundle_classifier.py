import copy
from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks.cohorts import as_bundle, odf_sequences, tensor_sequences
from dmri_dcnn.diffusion.odfs import directions
from dmri_dcnn.errors import InputError
from dmri_dcnn.inference.embedding import Embedding
from dmri_dcnn.settings import TrainSettings
from dmri_dcnn.training.classify import fit, probabilities, seeded
from dmri_dcnn.training.examples import Examples
from tests.support import needs_gpu, stray_tensors_fail

LABELS = np.arange(24) % 2


def bundles(kind):
    """Patients have a higher RD in the longer of two bundles."""
    rng = np.random.default_rng(0)
    tensors = {"short": tensor_sequences(rng, 24, 5), "long": tensor_sequences(rng, 24, 12)}
    values, vectors = np.linalg.eigh(tensors["long"][1::2])
    tensors["long"][1::2] = vectors * (values * [1.5, 1.5, 1])[..., None, :] @ vectors.mT
    as_tensors = [as_bundle(name, points) for name, points in tensors.items()]
    if kind == "odf":
        return [as_bundle(b.name, odf_sequences(b.points, directions())) for b in as_tensors]
    if kind == "scalar":
        return [replace(b, kind=kind, points=b.measures["fa"][..., None]) for b in as_tensors]
    return as_tensors


def prepared(kind, **options):
    cohort = bundles(kind)
    embedding = Embedding.learn(cohort, cohort[0].scans[:14])
    with seeded(0):
        model = embedding.classifier(TrainSettings(**options), 2)
    return model, Examples.in_memory(embedding.examples(cohort, cohort[0].scans), LABELS)


def quickly(model, examples, epochs=30):
    fit(model, examples[:14], recipe=replace(model.recipe, epochs=epochs))
    return probabilities(model, examples[14:])


@pytest.mark.parametrize("kind", ["tensor", "odf", "scalar"])
def test_every_kind_of_data_is_classified(kind):
    assert (quickly(*prepared(kind)).argmax(1) == LABELS[14:]).mean() >= 0.9


@pytest.mark.parametrize(
    ("kind", "name"), [("tensor", "dcnn"), ("odf", "dcnn"), ("tensor", "spd-sru")]
)
def test_near_the_template_the_curved_network_is_the_flat_one(kind, name):
    (flat, examples), (curved, _) = (prepared(kind, model=name, curved=c) for c in (False, True))
    assert not curved.network.manifold.flat
    ours, theirs = (model._pooled(next(iter(examples)))[0] for model in (flat, curved))
    for first, second in zip(ours, theirs, strict=True):
        # The heads' biases are drawn at random.
        first, second = first - first.mean(1, keepdim=True), second - second.mean(1, keepdim=True)
        assert (first - second).norm() < 0.1 * first.norm()


def test_the_response_to_impulses_gives_the_networks_own_channels():
    model, examples = prepared("tensor")
    packed = model.network.manifold.from_origin(next(iter(examples))[:, 1])
    torch.testing.assert_close(model._channels(packed), model.network.channels(packed)[..., 3::4])


def test_the_network_itself_is_trained():
    model, examples = prepared("tensor")
    before = copy.deepcopy(model.network)
    quickly(model, examples, epochs=5)
    for old, new in zip(before.blocks.parameters(), model.network.blocks.parameters(), strict=True):
        assert not torch.equal(old, new)


def test_padding_and_lost_bundles_contribute_nothing():
    model, examples = prepared("tensor")
    quickly(model, examples, epochs=10)
    whole = next(iter(examples))
    padded, lost = whole.clone(), whole.clone()
    padded[:, 0, 5:], lost[:, 0] = 3, torch.nan
    torch.testing.assert_close(model(padded), model(whole))
    parts = model.contributions(lost)
    assert (parts[:, 0] == 0).all() and (parts[:, 1] != 0).all()


def test_spd_sru_refuses_odfs():
    with pytest.raises(InputError, match="spd-sru takes tensors"):
        prepared("odf", model="spd-sru")


@pytest.mark.parametrize("name", ["dcnn", "spd-sru"])
def test_no_tensor_strays_from_the_inputs_device(name):
    model, examples = prepared("tensor", model=name)
    batch = next(iter(examples))
    with stray_tensors_fail():
        model.initialise([batch])
        (model(batch).square().sum() + model.penalty()).backward()
    assert all(weight.device.type == "cpu" for weight in model.state_dict().values())


@needs_gpu
def test_a_gpu_agrees_with_the_cpu():
    model, examples = prepared("tensor")
    on_gpu = quickly(copy.deepcopy(model), replace(examples, device="cuda"))
    np.testing.assert_allclose(on_gpu, quickly(model, examples), atol=0.01)

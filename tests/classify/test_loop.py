from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression

from dmri_dcnn.errors import InputError
from dmri_dcnn.models.classifier import Classifier, TrainingSchedule
from dmri_dcnn.training.classify import fit, probabilities, seeded
from dmri_dcnn.training.examples import Examples


class Linear(Classifier):
    recipe = TrainingSchedule(epochs=12, batch_size=32, rate=0.1)

    def __init__(self):
        super().__init__()
        with seeded(0):
            self.layer = torch.nn.Linear(2, 3)

    def forward(self, inputs):
        return self.layer(inputs)


def unbalanced(seed=0):
    labels = np.repeat([0, 1, 2], [140, 40, 20])
    points = np.random.default_rng(seed).normal(size=(200, 2)) + np.eye(3, 2)[labels]
    return Examples.in_memory(torch.from_numpy(points).float(), labels)


def trained(examples, *more, **options):
    model = Linear()
    history = fit(model, examples, *more, **options)
    return probabilities(model, examples), history


def test_class_weights_give_scikit_learns_balanced_fit():
    examples = unbalanced()
    points = next(iter(examples)).numpy()
    peer = LogisticRegression(C=1e6, class_weight="balanced").fit(points, examples.labels)
    predicted, _ = trained(examples, recipe=TrainingSchedule(200, 200, 0.1))
    np.testing.assert_allclose(predicted, peer.predict_proba(points), atol=0.01)


def test_mixup_evens_the_classes_out_and_sees_only_its_own_examples():
    everyone, seen = unbalanced(), set()

    def load(rows):
        seen.update(rows)
        return everyone.load(rows)

    predicted, _ = trained(
        replace(everyone, load=load)[::2], mixup=True, recipe=TrainingSchedule(60, 50, 0.05)
    )
    assert seen == set(range(0, 200, 2))
    by_class = [predicted[everyone.labels[::2] == label].mean(0) for label in range(3)]
    np.testing.assert_allclose(np.mean(by_class, axis=0), 1 / 3, atol=0.04)


@pytest.mark.parametrize("mixup", [False, True])
def test_pieces_add_up_to_the_batch(mixup):
    whole, pieces = unbalanced(), replace(unbalanced(), at_once=7)
    np.testing.assert_allclose(
        trained(whole, mixup=mixup)[0], trained(pieces, mixup=mixup)[0], atol=1e-5
    )


@pytest.mark.parametrize("epoch", [1, 7, 12])
def test_resuming_changes_nothing(epoch):
    states = {}

    def keep(done, state):
        states[done] = state()

    straight = trained(unbalanced(), unbalanced(1), after_epoch=keep)
    resumed = trained(unbalanced(), unbalanced(1), resume=states[epoch])
    for first, second in zip(straight, resumed, strict=True):
        np.testing.assert_array_equal(first, second)


def test_the_epoch_that_validates_best_is_kept():
    misleading = replace(unbalanced(1), labels=unbalanced(1).labels[::-1].copy())
    model = Linear()
    history = fit(model, unbalanced(), misleading)
    of_truth = probabilities(model, misleading)[np.arange(200), misleading.labels]
    loss = np.mean([-np.log(of_truth[misleading.labels == label]).mean() for label in range(3)])
    assert loss == pytest.approx(history[:, 1].min()) and loss < history[-1, 1]


def test_divergence_is_an_error():
    with pytest.raises(InputError, match="diverged"):
        trained(Examples.in_memory(torch.full((3, 2), torch.nan), [0, 1, 2]))

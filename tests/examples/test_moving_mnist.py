"""The Moving MNIST clips, and the example on a few of them."""

import numpy as np
import pytest
import torch

from dmri_dcnn.simulation.moving_digits import SPEED, bouncing_paths, moving_digits
from examples import moving_mnist

ROOM = np.array([36, 36])


@pytest.mark.parametrize("degrees", [10, 60, 200])
def test_paths_match_stepping_and_bouncing(degrees):
    position = np.array([30.2, 3.3])
    path = bouncing_paths(position, degrees, ROOM)
    velocity = SPEED * np.array([np.sin(np.radians(degrees)), np.cos(np.radians(degrees))])
    for corner in path:
        assert np.abs(corner - position).max() <= 0.5 + 1e-9
        position = position + velocity
        wall = position.clip(0, ROOM)
        velocity, position = np.where(wall == position, velocity, -velocity), 2 * wall - position


def test_each_class_moves_in_its_own_direction():
    dot = np.zeros((1, 28, 28), np.uint8)
    dot[0, 14, 14] = 255
    clips, labels = moving_digits(dot, (0, 90), 5, np.random.default_rng(0))
    assert clips.shape == (10, 20, 1, 64, 64) and labels.tolist() == [0] * 5 + [1] * 5
    for clip, label in zip(clips, labels, strict=True):
        _, _, rows, columns = clip.nonzero()
        fixed, moving = (columns, rows) if label else (rows, columns)
        assert len({*fixed}) <= 2 and np.ptp(moving) > 30


def test_no_test_digit_is_seen_in_training():
    digits = np.arange(1, 51, dtype=np.uint8)[:, None, None] * np.ones((28, 28), np.uint8)
    parts = moving_mnist.training_and_test(digits, (10, 15), 50, seed=0)
    assert [np.bincount(part.labels).tolist() for part in parts] == [[40, 40], [10, 10]]
    training, test = ({*np.flatnonzero(torch.cat([*part]).flatten().bincount())} for part in parts)
    assert training & test == {0} and len(test) > 5


@pytest.mark.parametrize("model", ["dcnn", "dcnn-tangent", "spd-sru"])
def test_the_models_have_about_the_papers_size(model):
    parameters = moving_mnist.build(model, "log-euclidean", 2).parameters()
    assert 1450 < sum(part.numel() for part in parameters) < 1600


@pytest.fixture
def few_digits(monkeypatch):
    """Parsing the real ones takes seconds."""
    images = np.random.default_rng(0).integers(256, size=(10, 784))
    monkeypatch.setattr(moving_mnist, "mnist_data", lambda: (images, None))


def test_every_model_gets_a_row(few_digits, capsys):
    moving_mnist.main(["--tasks", "30v60", "--seeds", "0", "--clips", "5", "--epochs", "1"])
    rows = capsys.readouterr().out.splitlines()
    assert [row.partition(",")[0] for row in rows] == [*moving_mnist.MODELS]

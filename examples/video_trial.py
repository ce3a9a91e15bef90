"""The training run and the options that the two video examples share."""

import argparse
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from dmri_dcnn.geometry.spd import AffineInvariant, LogEuclidean
from dmri_dcnn.models.classifier import Classifier
from dmri_dcnn.training.classify import fit, probabilities, seeded
from dmri_dcnn.training.examples import Examples

GEOMETRIES = {"log-euclidean": LogEuclidean(), "affine-invariant": AffineInvariant()}


@dataclass(frozen=True)
class Trial:
    """The size, speed and test accuracy of one trained model."""

    parameters: int
    seconds_per_epoch: float
    accuracy: float


def positive(text: str) -> int:
    """Parse a whole number of 1 or more, for argparse."""
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def training_options(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--geometry", choices=GEOMETRIES, default="log-euclidean")
    parser.add_argument("--epochs", type=positive, help="instead of each model's own number")
    parser.add_argument("--device", default="cpu")
    return parser


def trial(
    build: Callable[[], Classifier],
    training: Examples,
    test: Examples,
    seed: int,
    epochs: int | None = None,
) -> Trial:
    """Train for a fixed number of epochs; the test set is seen once, at the end."""
    with seeded(seed):
        model = build()
    recipe = replace(model.recipe, epochs=epochs or model.recipe.epochs)
    began = time.perf_counter()
    fit(model, training, recipe=recipe, seed=seed)
    seconds = (time.perf_counter() - began) / recipe.epochs
    accuracy = np.mean(probabilities(model, test).argmax(1) == test.labels)
    return Trial(sum(part.numel() for part in model.parameters()), seconds, float(accuracy))


def summary(trials: list[Trial]) -> str:
    """Summarise trials in one line."""
    accuracies = [run.accuracy for run in trials]
    return (
        f"{trials[0].parameters} parameters, "
        f"{np.median([run.seconds_per_epoch for run in trials]):.1f} s per epoch, "
        f"accuracy {np.mean(accuracies):.3f} ({', '.join(f'{a:.4f}' for a in accuracies)})"
    )

"""One training loop for every classifier."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from dmri_dcnn.errors import InputError
from dmri_dcnn.models.classifier import Classifier, TrainingSchedule
from dmri_dcnn.training.examples import Examples

State = dict[str, Tensor]

_WARM_UP = 0.15
_MIXUP_CONCENTRATION = 0.4


@contextmanager
def seeded(*stream: int) -> Iterator[np.random.Generator]:
    """Seed torch from ``stream`` alone within this context, and yield a generator seeded alike."""
    rng = np.random.default_rng(stream)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(rng.integers(2**63)))
        yield rng


def _one_cycle(progress: float) -> float:
    return min(progress / _WARM_UP, math.cos(math.pi / 2 * (progress - _WARM_UP) / (1 - _WARM_UP)))


def _targets(labels: np.ndarray, classes: int) -> np.ndarray:
    """Return one-hot targets, scaled so that every class that occurs counts the same."""
    targets = np.eye(classes)[labels]
    return targets / (targets.mean(0) @ targets.T)[:, None] / len(np.unique(labels))


def _batches(
    examples: Examples, classes: int, count: int, mixup: bool, rng: np.random.Generator
) -> Iterator[Iterator[tuple[Tensor, Tensor]]]:
    """Yield one epoch's batches, each as pieces of inputs and targets whose losses add up."""
    targets = _targets(examples.labels, classes)

    def tensor(values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).float().to(examples.device)

    def pieces(rows: np.ndarray) -> Iterator[tuple[Tensor, Tensor]]:
        shares = tensor(targets[rows] / len(rows)).split(examples.at_once)
        return zip(examples[rows], shares, strict=True)

    def mixed(size: int) -> Iterator[tuple[Tensor, Tensor]]:
        # Every class is mixed: mixing lowers the noise, which would mark a lone class out.
        pairs = rng.choice(len(examples), (2, size), p=targets.sum(1) / len(examples))
        share = rng.beta(_MIXUP_CONCENTRATION, _MIXUP_CONCENTRATION, (size, 1))
        ends = np.eye(classes)[examples.labels[pairs]] / size
        for first, second, weight, target in zip(
            examples[pairs[0]],
            examples[pairs[1]],
            tensor(share).split(examples.at_once),
            tensor(ends[0] + share * (ends[1] - ends[0])).split(examples.at_once),
            strict=True,
        ):
            yield first.lerp(second, weight.view(-1, *[1] * (first.ndim - 1))), target

    for rows in np.array_split(rng.permutation(len(examples)), count):
        yield mixed(len(rows)) if mixup else pieces(rows)


@torch.no_grad()
def probabilities(model: Classifier, examples: Examples) -> np.ndarray:
    """Predict probabilities (examples, classes), assuming that the classes are equally common."""
    model.eval()
    return torch.cat([model(piece).double().softmax(1) for piece in examples]).cpu().numpy()


def _loss(model: Classifier, examples: Examples) -> float:
    p = probabilities(model, examples)
    return -(_targets(examples.labels, p.shape[1]) * np.log(p + 1e-300)).sum(1).mean()


def _under(prefix: str, state: Mapping[str, Tensor]) -> State:
    return {key.removeprefix(prefix): part for key, part in state.items() if key.startswith(prefix)}


def _snapshot(model: Classifier, prefix: str) -> State:
    return {prefix + key: value.clone() for key, value in model.state_dict().items()}


def fit(
    model: Classifier,
    training: Examples,
    validation: Examples | None = None,
    *,
    recipe: TrainingSchedule | None = None,
    mixup: bool = False,
    seed: int = 0,
    resume: State | None = None,
    after_epoch: Callable[[int, Callable[[], State]], None] | None = None,
) -> np.ndarray:
    """Train in place, and return each epoch's training and validation loss, shape (epochs, 2).

    Classes count equally, by weights or else by ``mixup`` of evenly drawn pairs. With a
    validation set, the model ends as it was in the epoch of its lowest loss there.

    ``after_epoch`` gets the number of epochs done, and a function that gives the state of the
    training. Passing that as ``resume`` leads to the same result as never having stopped.
    """
    recipe = recipe or model.recipe
    model.to(training.device)
    if resume is None:
        with seeded(seed), torch.no_grad():
            model.initialise(training)
    optimiser = torch.optim.AdamW(
        model.parameter_groups(recipe.rate), weight_decay=recipe.weight_decay
    )
    peaks = [group["lr"] for group in optimiser.param_groups]
    history: list[list[float]] = []
    best: State = {}
    if resume is not None:
        model.load_state_dict(_under("model.", resume))
        moments = _under("optimiser.", resume)
        numbers = {int(key.partition(".")[0]) for key in moments}
        restored = {number: _under(f"{number}.", moments) for number in numbers}
        optimiser.load_state_dict(optimiser.state_dict() | {"state": restored})
        history = resume["history"].tolist()
        best = {key: value for key, value in resume.items() if key.startswith("best.")}

    def state() -> State:
        moments = {
            f"optimiser.{number}.{key}": value.clone()
            for number, slots in optimiser.state_dict()["state"].items()
            for key, value in slots.items()
        }
        losses = torch.from_numpy(np.array(history))
        return _snapshot(model, "model.") | best | moments | {"history": losses}

    classes, steps = int(training.labels.max()) + 1, -(-len(training) // recipe.batch_size)
    for epoch in range(len(history), recipe.epochs):
        model.train()
        total = torch.zeros((), device=training.device)
        with seeded(seed, epoch + 1) as rng:
            for step, batch in enumerate(_batches(training, classes, steps, mixup, rng)):
                progress = (epoch + (step + 0.5) / steps) / recipe.epochs
                for group, peak in zip(optimiser.param_groups, peaks, strict=True):
                    group["lr"] = peak * _one_cycle(progress)
                optimiser.zero_grad()
                for inputs, targets in batch:
                    loss = cross_entropy(model(inputs), targets, reduction="sum")
                    loss.backward()
                    total += loss.detach() / steps
                if isinstance(penalty := model.penalty(), Tensor):
                    penalty.backward()
                optimiser.step()
        if not total.isfinite():
            raise InputError(f"Training diverged in epoch {epoch + 1}. Pass a lower --rate.")
        history.append([float(total), _loss(model, validation) if validation else np.nan])
        if validation and history[-1][1] <= min(held for _, held in history):
            best = _snapshot(model, "best.")
        if after_epoch:
            after_epoch(epoch + 1, state)
    if best:
        model.load_state_dict(_under("best.", best))
    model.eval()
    return np.array(history)

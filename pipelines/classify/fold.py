"""Train one network on one split, with checkpoints."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from dmri_dcnn.errors import InputError
from dmri_dcnn.io.store.atomic import new_file
from dmri_dcnn.io.store.groups import Arrays, read_groups, write_groups
from dmri_dcnn.io.store.sidecars import key_of
from dmri_dcnn.models.classifier import Classifier
from dmri_dcnn.pipelines.classify.dataset import Dataset, Preprocessing, build_network
from dmri_dcnn.pipelines.classify.labels import Labels
from dmri_dcnn.pipelines.execution.job import REVISIONS
from dmri_dcnn.settings import TrainSettings
from dmri_dcnn.stats.design import Indices
from dmri_dcnn.stats.splits import Split, hold_out
from dmri_dcnn.training.classify import State, fit
from dmri_dcnn.training.devices import resolve_device
from dmri_dcnn.training.examples import Examples

CHECKPOINT = ".checkpoint.safetensors"
SECONDS_BETWEEN_CHECKPOINTS = 5.0

log = logging.getLogger(__name__)


def as_arrays(state: State) -> Arrays:
    return {name: tensor.detach().cpu().numpy() for name, tensor in state.items()}


def as_state(arrays: Arrays) -> State:
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


@dataclass(frozen=True)
class Trained:
    """Holds a trained network, and what it was trained with.

    ``examples`` are all of the task's scans, and ``validation`` the rows that chose the epoch.
    """

    network: Classifier
    preprocessing: Preprocessing
    examples: Examples
    validation: Indices
    history: np.ndarray


@dataclass(frozen=True)
class Fold:
    dataset: Dataset
    task: Labels
    settings: TrainSettings
    split: Split
    device: str

    @property
    def key(self) -> str:
        """Return a key that two folds share exactly if they would learn the same."""
        task, revision = self.task, REVISIONS["training"]
        who = task.scans, task.levels, task.labels, task.people, task.person_of
        return key_of(self.dataset.key, self.settings, who, self.split, revision)

    def validation_split(self) -> Split:
        """Split the training set into rows to train on and rows to validate on."""
        rows, task, settings = self.split.train, self.task, self.settings
        rng = np.random.default_rng((settings.seed, 1))
        inner = hold_out(task.labels[rows], task.people[rows], settings.validation, rng)
        return Split(rows[inner.train], rows[inner.test])

    def train(self, folder: Path, progress: Callable[[int, int], None] | None = None) -> Trained:
        """Train the network, resuming from a checkpoint of this same training in ``folder``."""
        task, settings, key = self.task, self.settings, self.key
        # A bundle classifier's penalty keeps it from overfitting, so it can train on everyone.
        stops_early = settings.validation and not settings.reads_bundles
        inner = self.validation_split() if stops_early else Split(self.split.train, np.arange(0))
        held_out = task.of_same_people(np.concatenate([self.split.test, inner.test]))
        learned = self.dataset.learn(task.named(inner.train), held_out)
        examples = self.dataset.examples(learned, task.scans, task.labels, settings)
        examples = replace(examples, device=resolve_device(self.device))
        network = build_network(settings, learned, len(task.levels))
        wanted = {name: getattr(settings, name) for name in ("epochs", "batch_size", "rate")}
        recipe = replace(network.recipe, **{name: value for name, value in wanted.items() if value})

        earlier = None
        with suppress(OSError, InputError):
            earlier = read_groups(folder / CHECKPOINT).get(key)
        if earlier:
            log.info("Resuming after epoch %d.", len(earlier["history"]))
        saved = time.monotonic()

        def after_epoch(done: int, state: Callable[[], State]) -> None:
            nonlocal saved
            if time.monotonic() - saved >= SECONDS_BETWEEN_CHECKPOINTS:
                with new_file(folder / CHECKPOINT) as draft:
                    write_groups(draft, {key: as_arrays(state())})
                saved = time.monotonic()
            if progress:
                progress(done, recipe.epochs)

        history = fit(
            network,
            examples[inner.train],
            examples[inner.test],
            recipe=recipe,
            mixup=settings.balance == "mixup",
            seed=settings.seed,
            resume=as_state(earlier) if earlier else None,
            after_epoch=after_epoch,
        )
        return Trained(network, learned, examples, inner.test, history)

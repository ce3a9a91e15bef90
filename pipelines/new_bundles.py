"""A study's bundles for a stored model, which may have been trained on another study."""

import logging

import numpy as np
import torch

from dmri_dcnn.errors import InputError
from dmri_dcnn.io.listing import listing
from dmri_dcnn.io.sequences import read_membership
from dmri_dcnn.io.study import Study
from dmri_dcnn.pipelines.bundle_inputs import Embedding, contents
from dmri_dcnn.pipelines.bundle_source import BundleSource
from dmri_dcnn.pipelines.prepare import prepare

_MOST_UNMATCHED = 0.15

log = logging.getLogger(__name__)


def bundles_for(study: Study, data: str, embedding: Embedding, jobs: int | None) -> BundleSource:
    """Raises `InputError` unless its nodes are the model's, and hold the same."""
    prepared = prepare(study, data, jobs, from_scratch=True)
    stored = read_membership(prepared.sequences)
    names = [name for name in embedding.bundles if name in stored and stored[name].scans]
    if not names:
        raise InputError(
            f"The model reads {listing(embedding.bundles)}, but the study has only "
            f"{listing(list(stored))}."
        )
    if absent := [name for name in embedding.bundles if name not in names]:
        log.warning("The model reads bundles that the study lacks: %s.", listing(absent))
    source, expected = BundleSource(prepared, names), embedding.description["contents"]
    for bundle in source:
        if contents(bundle) != expected:
            raise InputError(
                f"The model was trained on {expected}, but {bundle.name} holds {contents(bundle)}."
            )
        wanted = embedding.description["nodes"][bundle.name]
        if source.frame is None and abs(bundle.nodes[-1] - wanted[-1]) > _MOST_UNMATCHED * len(
            wanted
        ):
            raise InputError(
                f"{bundle.name} runs to node {bundle.nodes[-1]}, but the model's runs to node "
                f"{wanted[-1]}. Make the profiles with as many nodes as the training set's."
            )
    return source


def strangeness(embedding: Embedding, examples: torch.Tensor) -> np.ndarray:
    """Distances (scans, bundles) from the template, over the training scans'; NaN if absent."""
    spreads = [embedding.arrays[f"{number}.spread"] for number in range(len(embedding.bundles))]
    return examples.norm(dim=-1).mean(-1).numpy() / spreads

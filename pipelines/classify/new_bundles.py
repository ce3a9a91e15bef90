"""Prepare a study's bundles for a stored model, which may have been trained on another study."""

import logging
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
import torch

from dmri_dcnn.diffusion.alignment import align
from dmri_dcnn.diffusion.protocols import same_shells
from dmri_dcnn.diffusion.sequences import BundleSequences
from dmri_dcnn.errors import InputError
from dmri_dcnn.inference.embedding import Embedding
from dmri_dcnn.io.store.footprints import read_centres
from dmri_dcnn.io.store.sidecars import Json, key_of
from dmri_dcnn.kinds import kind_of
from dmri_dcnn.kinds.scalar import Scalars
from dmri_dcnn.listing import listing, log_failures
from dmri_dcnn.measures import TENSOR
from dmri_dcnn.pipelines.classify.bundle_dataset import LINE
from dmri_dcnn.pipelines.execution.workers import one_thread_each
from dmri_dcnn.pipelines.sequences.current import current_sequences
from dmri_dcnn.pipelines.sequences.fit import FitRecord, fit_study
from dmri_dcnn.pipelines.sequences.sample import Sampler
from dmri_dcnn.pipelines.sequences.trace import footprints_file, trace_study
from dmri_dcnn.pipelines.study.workspace import Workspace

_CLEARLY_CLOSER = 0.6

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class NewBundles:
    """Holds a model's ``inputs``, a row for each of ``scans``, from `Embedding.examples`."""

    scans: list[str]
    inputs: torch.Tensor
    failures: dict[str, str]


def _measures(embedding: Embedding) -> list[str]:
    """Return the scalars that a model reads, or none for the input's own tensors or ODFs."""
    return embedding.kind.names if isinstance(embedding.kind, Scalars) else []


def _shared_bundles(embedding: Embedding, present: Collection[str]) -> list[str]:
    names = [name for name in embedding.bundles if name in present]
    if not names:
        raise InputError(
            f"The model reads {listing(embedding.bundles)}, but the study has only "
            f"{listing(list(present))}."
        )
    if absent := [name for name in embedding.bundles if name not in names]:
        log.warning("The model reads bundles that the study lacks: %s.", listing(absent))
    return names


def _turned(bundle: BundleSequences, count: int) -> BundleSequences:
    return replace(bundle, nodes=count - 1 - bundle.nodes[::-1], points=bundle.points[:, ::-1])


def _from_tables(study: Workspace, embedding: Embedding) -> NewBundles:
    sequences = current_sequences(study, "tensor", _measures(embedding))
    sequences = sequences.only(_shared_bundles(embedding, sequences.members))
    expected, counts = embedding.description["contents"], sequences.record["table_nodes"]
    for bundle in sequences:
        if (label := kind_of(bundle).label) != expected:
            raise InputError(
                f"The model was trained on {expected}, but {bundle.name} holds {label}."
            )
        ours, theirs = counts[bundle.name], embedding.description["table_nodes"][bundle.name]
        if ours != theirs:
            raise InputError(
                f"{bundle.name} has {ours} nodes, but the model's had {theirs}. Make the profiles "
                f"as the training set's were made, with a row for every node."
            )
    scans = [scan.id for scan in sequences.cohort.scans]
    inputs = embedding.examples(sequences, scans)
    turned = embedding.examples((_turned(b, counts[b.name]) for b in sequences), scans)
    # By bundle, the distance of the new scans' mean from the template.
    forwards, backwards = (x.nanmean(0).norm(dim=(1, 2)) for x in (inputs, turned))
    for name in compress(embedding.bundles, backwards < _CLEARLY_CLOSER * forwards):
        raise InputError(
            f"{name} is far more like the model's when read from its other end. Number its nodes "
            f"in the direction of the training set's."
        )
    return NewBundles(scans, inputs, {})


def _unlike_training(fit: FitRecord, frame: Json) -> str | None:
    """Return how a scan's shells or ODF order differ from the training scans', or None.

    Shells matter because diffusivities and the sharpness of ODFs both depend on b.
    """
    shells, known = fit.get("shells_used"), [used for used in frame["shells"] if used]
    if shells and known and not any(same_shells(shells, used) for used in known):
        ours, theirs = (", ".join(map(str, used)) for used in (shells, known[0]))
        return (
            f"It was fitted to b = {ours}, but the model's scans to b = {theirs}. Use the same "
            f"shells (see fit-tensors --max-b), or train on scans of this protocol."
        )
    if fit.get("order") != frame["odf_order"]:
        return (
            f"Its ODFs are of order {fit['order']}, but the model's of order {frame['odf_order']}. "
            f"Train on scans with as many directions."
        )
    return None


def _without_gaps(bundles: Iterable[BundleSequences]) -> Iterator[BundleSequences]:
    """Split each bundle into parts whose scans lack the same nodes, so none fills another's."""
    for bundle in (bundle for bundle in bundles if bundle.scans):
        measured = bundle.finite
        for kept in np.unique(measured, axis=0):
            part = bundle.select(np.flatnonzero((measured == kept).all(1)))
            yield replace(
                part,
                nodes=part.nodes[kept],
                points=part.points[:, kept],
                measures={name: x[:, kept] for name, x in part.measures.items()},
            )


def _from_scans(study: Workspace, data: str, embedding: Embedding) -> NewBundles:
    """Turn each scan into the training cohort's frame, and sample it at that cohort's nodes."""
    cohort, frame = study.cohort, embedding.description["frame"]
    names = _shared_bundles(embedding, cohort.bundles)
    measures = cohort.measures(data, _measures(embedding) or [TENSOR] * (data == TENSOR))
    lines = {name: embedding.arrays[LINE + name] for name in frame["nodes"]}
    with one_thread_each(), study.working_on(data):
        fitted = fit_study(study, data)
        fits = fitted.results.items()
        unlike = {scan: reason for scan, fit in fits if (reason := _unlike_training(fit, frame))}
        log_failures(unlike)
        failures = fitted.failures | unlike
        traced = trace_study(study, [scan for scan in cohort.scans if scan.id not in failures])
        log_failures(traced.failures)
        centres = {}
        for scan in traced.results:
            scan_lines = read_centres(footprints_file(study, scan))
            if scan_lines.keys() & {*names}:
                centres[scan] = {name: line for name, line in scan_lines.items() if name in lines}
        nodes = {name: frame["nodes"][name] for name in names}
        stage = f"predictions/{key_of(data, nodes, lines[names[0]].tolist())[:12]}"
        sampler = Sampler(study, data, measures, stage, nodes)
        sampler.run(align(centres, lines)[0] if centres else {})
        scans = [scan.id for scan in cohort.scans]
        bundles = _without_gaps(sampler.read(name) for name in names)
        return NewBundles(scans, embedding.examples(bundles, scans), failures | traced.failures)


def bundles_for(study: Workspace, data: str, embedding: Embedding) -> NewBundles:
    """Return a study's bundles as a stored model's inputs.

    Raises `InputError` unless the study's nodes can be made to mean what the model's do.
    """
    from_tables = embedding.description["frame"] is None
    if from_tables != (study.kind == "profiles"):
        kinds = ("profile tables", "scans")[:: 1 if from_tables else -1]
        raise InputError(
            f"The model was trained on {kinds[0]}, and this is a study of {kinds[1]}, whose nodes "
            f"and axes may differ. Make both studies from the same kind of input."
        )
    if from_tables:
        return _from_tables(study, embedding)
    return _from_scans(study, data, embedding)

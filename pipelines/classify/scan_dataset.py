"""Stream a study's resampled scans to the classifiers, or resample a new scan for a model."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from dmri_dcnn.diffusion.rish import rescale
from dmri_dcnn.diffusion.volumes import MaskedSignal
from dmri_dcnn.errors import InputError
from dmri_dcnn.io.formats.dwi import DwiFiles
from dmri_dcnn.io.store.sidecars import Fingerprint, Json, fingerprint, key_of
from dmri_dcnn.io.store.signals import STORED_TYPE, read_signal
from dmri_dcnn.listing import listing
from dmri_dcnn.pipelines.classify.dataset import Dataset, Preprocessing
from dmri_dcnn.pipelines.raw_scans.harmonize import remembered_references, scales_without
from dmri_dcnn.pipelines.raw_scans.references import References, match_level
from dmri_dcnn.pipelines.raw_scans.resample import (
    SignalSpec,
    Space,
    resample_scan,
    warn_of_poor_fits,
)
from dmri_dcnn.pipelines.raw_scans.resample_study import Resampled, resample_study
from dmri_dcnn.pipelines.study.workspace import Workspace
from dmri_dcnn.settings import TrainSettings
from dmri_dcnn.stats.design import Indices
from dmri_dcnn.training.examples import Examples

_SCANS_AT_ONCE = 8
"""This many scans are normalised together. The networks bound their own memory."""
_CACHED_BYTES = 2**28

log = logging.getLogger(__name__)


def _site_index(description: Json, site: str | None) -> int | None:
    """Return a site's place among the scale maps, or None if the signals are not harmonised."""
    column, sites = description["site_column"], description["sites"]
    if column is None:
        return None
    if not isinstance(site, str) or not site.strip():
        raise InputError(
            f"The model harmonises by '{column}', but the scan's is not given. Name one of "
            f"{listing(sites)}."
        )
    if (known := site if site in sites else match_level(site, sites)) is None:
        raise InputError(
            f"The model harmonises by '{column}', and knows {listing(sites)} but not '{site}'. "
            f"Train it again with references from that site, or without harmonisation."
        )
    return sites.index(known)


def _harmonised(signal: MaskedSignal, learned: Preprocessing, site: int | None) -> np.ndarray:
    if site is not None:
        signal = rescale(signal, learned[1]["scales"][site], learned[0]["recipe"]["order"])
    return signal.dense()


@dataclass(frozen=True)
class ScanDataset(Dataset):
    """Holds a study's resampled scans. ``references`` is None unless they are to be harmonised."""

    resampled: Resampled
    references: References | None

    def learn(self, training: Collection[str], held_out: Collection[str]) -> Preprocessing:
        space, references = self.resampled.space, self.references
        description = {
            "recipe": asdict(self.resampled.recipe),
            "space": space.description,
            "site_column": references.site_column if references else None,
            "sites": references.sites if references else [],
        }
        arrays = {"template": space.template.values}
        if references:
            arrays["scales"] = scales_without(self.resampled, references, held_out)
        return description, arrays

    def load(self, learned: Preprocessing, scan: str) -> np.ndarray:
        """Return a scan's coefficients (harmonics, X, Y, Z), harmonised if the study is."""
        site = _site_index(learned[0], self.references.site_of[scan] if self.references else None)
        return _harmonised(read_signal(self.resampled.signals[scan]), learned, site)

    def examples(
        self, learned: Preprocessing, scans: Sequence[str], labels: Indices, settings: TrainSettings
    ) -> Examples:
        """Return examples that are read from disk when they are needed, but for a small cache."""
        first = self.load(learned, scans[0])
        read = lru_cache(_CACHED_BYTES // first.nbytes)(partial(self.load, learned))

        def load(rows: Indices) -> torch.Tensor:
            return torch.from_numpy(np.stack([read(scans[row]) for row in rows]))

        return Examples(load, np.arange(len(scans)), labels, _SCANS_AT_ONCE)


def open_scans(study: Workspace) -> ScanDataset:
    """Bring the resampling up to date, and return the signals."""
    inputs: dict[str, Fingerprint] = {"participants": fingerprint(study.participants)}
    resampled = resample_study(study)
    references, recipe = remembered_references(study, resampled), resampled.recipe
    preparation: Json = {"shell": round(recipe.shell or 0), "order": recipe.order}
    preparation |= {"harmonized": references.site_column} if references else {}
    known = study.cohort, {*resampled.signals}, resampled.failures
    key = key_of(resampled.content, references)
    return ScanDataset(*known, key, inputs, preparation, resampled, references)


def preprocess_new(
    learned: Preprocessing, files: DwiFiles, site: str | None, transform: Path | None = None
) -> np.ndarray:
    """Return what `ScanDataset.load` would give for this scan, from the preprocessing alone.

    If the study had the user's transforms, ``transform`` is this scan's, in the same format.
    """
    description, arrays = learned
    index = _site_index(description, site)
    space = Space.described(description["space"], arrays["template"])
    if transform and not space.transform_format:
        raise InputError(f"The model was not trained with given transforms. Leave out {transform}.")
    if space.aligned and files.mask and space.template.values.min() == 1:
        log.warning("%s has a mask, but the model's scans had every voxel.", files.dwi)
    if space.transform_format and not transform:
        log.warning("%s has no transform, unlike the model's scans, and is registered.", files.dwi)
    with threadpool_limits(1):  # As in a study's workers, so that sums are taken in the same order.
        recipe = SignalSpec(**description["recipe"])
        signal, summary = resample_scan(files, recipe, space, transform)
    warn_of_poor_fits({str(files.dwi): summary})
    stored = MaskedSignal(signal.coefficients.astype(STORED_TYPE), signal.mask)
    return _harmonised(stored, learned, index)

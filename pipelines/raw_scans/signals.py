"""Resampled scans for the classifiers: streamed from a study, or made anew for a stored model."""

import logging
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from dmri_dcnn.diffusion.rish import rescale
from dmri_dcnn.diffusion.volumes import MaskedSignal
from dmri_dcnn.errors import InputError
from dmri_dcnn.io.formats.dwi import DwiFiles
from dmri_dcnn.io.store.provenance import Record
from dmri_dcnn.io.store.signals import STORED_TYPE, read_signal
from dmri_dcnn.io.store.study import Study
from dmri_dcnn.listing import listing
from dmri_dcnn.pipelines.raw_scans.harmonize import (
    content_key,
    remembered_references,
    scales_without,
)
from dmri_dcnn.pipelines.raw_scans.references import References, match_level
from dmri_dcnn.pipelines.raw_scans.resample import (
    SignalSpec,
    Space,
    resample_scan,
    warn_of_poor_fits,
)
from dmri_dcnn.pipelines.raw_scans.resample_study import Resampled, update_resampling
from dmri_dcnn.pipelines.study.cohort import Cohort

Arrays = dict[str, np.ndarray]

log = logging.getLogger(__name__)


def _site_index(description: Record, site: str | None) -> int | None:
    """None if the signals are not harmonised."""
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


def _finish(
    signal: MaskedSignal, description: Record, arrays: Mapping[str, np.ndarray], site: int | None
) -> NDArray[np.float32]:
    if site is not None:
        signal = rescale(signal, arrays["scales"][site], description["recipe"]["order"])
    return signal.dense()


@dataclass(frozen=True)
class SignalReader:
    """``preprocessing`` is all that `preprocess_new` needs: a JSON description, and arrays."""

    paths: dict[str, Path]
    site_of: dict[str, str]
    preprocessing: tuple[Record, Arrays]

    def load(self, scan: str) -> NDArray[np.float32]:
        """Coefficients (harmonics, X, Y, Z), harmonised if the study is."""
        site = _site_index(self.preprocessing[0], self.site_of.get(scan))
        return _finish(read_signal(self.paths[scan]), *self.preprocessing, site)


@dataclass(frozen=True)
class Signals:
    """A study's current signals. ``references`` is None unless they are to be harmonised."""

    resampled: Resampled
    references: References | None

    @property
    def cohort(self) -> Cohort:
        return self.resampled.cohort

    @property
    def failures(self) -> dict[str, str]:
        return self.resampled.failures

    @property
    def scans(self) -> list[str]:
        return list(self.resampled.records)

    @property
    def order(self) -> int:
        return self.resampled.recipe.order

    @property
    def key(self) -> str:
        """Changes whenever a scan's content or the harmonisation does."""
        return content_key(self.resampled, self.references)

    def for_training(self, held_out: Collection[str]) -> SignalReader:
        """A reader of all scans, whose harmonisation has seen no held-out scan or its person."""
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
        site_of = references.site_of if references else {}
        return SignalReader(self.resampled.paths, site_of, (description, arrays))


def open_signals(study: Study, jobs: int | None) -> Signals:
    resampled = update_resampling(study, jobs)
    return Signals(resampled, remembered_references(resampled))


def preprocess_new(
    description: Record,
    arrays: Mapping[str, np.ndarray],
    files: DwiFiles,
    site: str | None,
    transform: Path | None = None,
) -> NDArray[np.float32]:
    """What `SignalReader.load` would give for this scan, from its ``preprocessing`` alone.

    If the study had the user's transforms, ``transform`` is this scan's, in the same format.
    """
    index = _site_index(description, site)
    space = Space.described(description["space"], arrays["template"])
    if transform and not space.transform_format:
        raise InputError(f"The model was not trained with given transforms. Leave out {transform}.")
    if space.aligned and files.mask and space.template.values.min() == 1:
        log.warning("%s has a mask, but the model's scans had every voxel.", files.dwi)
    if space.transform_format and not transform:
        log.warning("%s has no transform, unlike the model's scans, and is registered.", files.dwi)
    # As in a study's workers, so that sums are taken in the same order.
    with threadpool_limits(1):
        signal, summary = resample_scan(
            files, SignalSpec(**description["recipe"]), space, transform
        )
    warn_of_poor_fits({str(files.dwi): summary})
    stored = MaskedSignal(signal.coefficients.astype(STORED_TYPE), signal.mask)
    return _finish(stored, description, arrays, index)

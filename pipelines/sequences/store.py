"""Store a cohort's sequences, and say who is missing from them and who stands out."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from dmri_dcnn.diffusion.alignment import end_names
from dmri_dcnn.diffusion.outliers import screen
from dmri_dcnn.diffusion.sequences import BundleSequences
from dmri_dcnn.io.store.provenance import Record, key_of
from dmri_dcnn.io.store.sequences import write_sequences
from dmri_dcnn.listing import by_reason, listing
from dmri_dcnn.pipelines.study.cohort import Cohort
from dmri_dcnn.pipelines.study.flags import Flag, announce, sequence_flags

SEQUENCES = "sequences.h5"

log = logging.getLogger(__name__)


def _report_gaps(bundle: BundleSequences) -> dict[str, int]:
    """Returns the number of nodes that were filled in, for the scans that have any."""
    for reason, scans in by_reason(bundle.left_out).items():
        if not reason.endswith("."):  # A whole scan's failure is reported once, elsewhere.
            log.info("Left out of %s: %s (%s).", bundle.name, listing(scans), reason)
    if bundle.measured is None or bundle.measured.all():
        return {}
    counts = (~bundle.measured).sum(1)
    log.info("Filled in %d missing or non-positive node(s) of %s.", counts.sum(), bundle.name)
    return {scan: int(count) for scan, count in zip(bundle.scans, counts, strict=True) if count}


def store_sequences(
    out: Path, cohort: Cohort, bundles: Iterator[BundleSequences], raised: Sequence[Flag] = ()
) -> Record:
    """``raised`` are the flags of earlier stages, which those of the sequences join."""
    flags, filled, ends = list(raised), {}, {}
    roughness: dict[str, list[float]] = {}

    def screened() -> Iterator[BundleSequences]:
        for bundle in bundles:
            filled[bundle.name] = _report_gaps(bundle)
            if bundle.scans:
                screening = screen(bundle)
                flags.extend(sequence_flags(bundle, screening, oriented=not cohort.profiles))
                for scan, value in zip(bundle.scans, screening.roughness, strict=True):
                    if np.isfinite(value):
                        roughness.setdefault(scan, []).append(value)
                if bundle.coordinates is not None and np.ptp(bundle.coordinates, axis=0).any():
                    ends[bundle.name] = end_names(bundle.coordinates)
            yield bundle

    names = write_sequences(out / SEQUENCES, screened())
    announce(flags)
    return {
        "bundles": names,
        "scans": [(scan.id, scan.person, scan.session) for scan in cohort.found],
        "longitudinal": any(scan.longitudinal for scan in cohort.found),
        "quality": {},
        "ends": ends,
        "flags": flags,
        "filled_nodes": filled,
        "roughness": {scan: float(np.median(own)) for scan, own in roughness.items()},
    }


def cohort_key(cohort: Cohort) -> str:
    return key_of([(scan.id, scan.failed_bundles) for scan in cohort.scans])

"""Store a cohort's sequences, and say who is missing from them."""

import logging
from collections.abc import Iterator
from pathlib import Path

from dmri_dcnn.diffusion.sequences import BundleSequences
from dmri_dcnn.io.provenance import Record, key_of
from dmri_dcnn.io.sequences import write_sequences
from dmri_dcnn.pipelines.cohort import Cohort, listing

SEQUENCES = "sequences.h5"

log = logging.getLogger(__name__)


def store_sequences(out: Path, cohort: Cohort, bundles: Iterator[BundleSequences]) -> Record:
    def reported() -> Iterator[BundleSequences]:
        for bundle in bundles:
            for reason in dict.fromkeys(bundle.left_out.values()):
                scans = [scan for scan, own in bundle.left_out.items() if own == reason]
                if not reason.endswith("."):  # A whole scan's failure is reported once, elsewhere.
                    log.info("Left out of %s: %s (%s).", bundle.name, listing(scans), reason)
            if bundle.measured is not None and (filled := int((~bundle.measured).sum())):
                log.info("Filled in %d missing or non-positive node(s) of %s.", filled, bundle.name)
            yield bundle

    names = write_sequences(out / SEQUENCES, reported())
    visits = [(scan.id, scan.person, scan.session) for scan in cohort.found]
    return {"bundles": names, "scans": visits, "quality": {}, "ends": {}}


def cohort_key(cohort: Cohort) -> str:
    return key_of([(scan.id, scan.failed_bundles) for scan in cohort.scans])

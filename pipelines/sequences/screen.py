"""Pass a cohort's sequences on, and note who is missing from them and who stands out."""

import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

import numpy as np

from dmri_dcnn.diffusion.alignment import end_names
from dmri_dcnn.diffusion.sequences import BundleSequences
from dmri_dcnn.inference.outliers import screen
from dmri_dcnn.io.store.sequences import SequencesRecord
from dmri_dcnn.listing import by_reason, listing
from dmri_dcnn.pipelines.study.cohort import Cohort
from dmri_dcnn.pipelines.study.flags import Flag, announce, sequence_flags

log = logging.getLogger(__name__)


def _report_gaps(bundle: BundleSequences, failed: Collection[str]) -> dict[str, int]:
    """Log a bundle's gaps, and count the nodes that were filled in for each scan that has any."""
    absent = {scan: reason for scan, reason in bundle.left_out.items() if scan not in failed}
    for reason, scans in by_reason(absent).items():
        log.info("Left out of %s: %s (%s).", bundle.name, listing(scans), reason)
    if bundle.measured is None or bundle.measured.all():
        return {}
    counts = (~bundle.measured).sum(1)
    log.info("Filled in %d missing or non-positive node(s) of %s.", counts.sum(), bundle.name)
    return {scan: int(count) for scan, count in zip(bundle.scans, counts, strict=True) if count}


def screen_sequences(
    cohort: Cohort,
    bundles: Iterable[BundleSequences],
    keep: Callable[[Iterator[BundleSequences]], object],
    raised: Sequence[Flag] = (),
    failed: Collection[str] = (),
) -> SequencesRecord:
    """Give the bundles to ``keep`` one at a time, and return their summary.

    ``raised`` are the flags of earlier stages. The ``failed`` scans have been reported already.
    """
    flags, filled, ends = list(raised), {}, {}
    roughness: dict[str, list[float]] = {}

    def screened() -> Iterator[BundleSequences]:
        for bundle in bundles:
            filled[bundle.name] = _report_gaps(bundle, failed)
            if bundle.scans:
                screening = screen(bundle)
                flags.extend(sequence_flags(bundle, screening, oriented=not cohort.profiles))
                for scan, value in zip(bundle.scans, screening.roughness, strict=True):
                    if np.isfinite(value):
                        roughness.setdefault(scan, []).append(value)
                if bundle.coordinates is not None and np.ptp(bundle.coordinates, axis=0).any():
                    ends[bundle.name] = list(end_names(bundle.coordinates))
            yield bundle

    keep(screened())
    announce(flags)
    return {
        "scans": [(scan.id, scan.person, scan.session) for scan in cohort.listed],
        "longitudinal": any(scan.longitudinal for scan in cohort.listed),
        "quality": {},
        "ends": ends,
        "flags": flags,
        "filled_nodes": filled,
        "roughness": {scan: float(np.median(values)) for scan, values in roughness.items()},
        "table_nodes": {bundle.name: len(bundle.nodes) for bundle in cohort.profiles},
    }

"""What is known of each scan's motion and protocol, as further columns of the participants."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from dmri_dcnn.errors import attempt_each
from dmri_dcnn.io.datasets.motion import MOTION_COLUMNS, read_motion
from dmri_dcnn.io.datasets.scans import Scan
from dmri_dcnn.io.formats.tables import plain
from dmri_dcnn.pipelines.study.cohort import Cohort
from dmri_dcnn.stats.design import DesignSpec

PROTOCOL = "scan_protocol"

log = logging.getLogger(__name__)


def motion_of(scans: Sequence[Scan]) -> dict[str, dict[str, float]]:
    """Read each scan's motion. A damaged file costs the scan these measures, and nothing else."""
    motion = attempt_each(read_motion, {scan.id: scan for scan in scans})
    for scan, message in motion.failures.items():
        log.warning("%s: %s", scan, message)
    return {scan.id: motion.results.get(scan.id, {}) for scan in scans}


def with_scan_columns(cohort: Cohort, quality: Mapping[str, Mapping[str, Any]]) -> Cohort:
    """Add the motion measures, and the protocol if there are several. The user's columns win."""
    if not quality:
        return cohort
    table = cohort.participants.table
    columns: dict[str, dict[str, str]] = {}
    for scan, known in quality.items():
        for name, value in known.get("motion", {}).items():
            columns.setdefault(name, {})[scan] = repr(value)
    protocols = {scan: known["protocol"] for scan, known in quality.items() if "protocol" in known}
    if len({*protocols.values()}) > 1:
        columns[PROTOCOL] = protocols
    taken = {plain(name) for name in table}
    added = {name: pd.Series(cells) for name, cells in columns.items() if plain(name) not in taken}
    return replace(cohort, participants=replace(cohort.participants, table=table.assign(**added)))


def needs_scan_columns(spec: DesignSpec) -> bool:
    """Return whether a design can only be checked once the scans have been measured."""
    measured = {plain(name) for name in (*MOTION_COLUMNS.values(), PROTOCOL)}
    named = (*spec.columns, *spec.categorical, *spec.continuous)
    return not measured.isdisjoint(map(plain, named))

"""The table that says who is in, who is out and why, for every bundle."""

import logging
from collections import defaultdict
from collections.abc import Mapping

import pandas as pd

from dmri_dcnn.diffusion.sequences import TURNED
from dmri_dcnn.pipelines.sequences.current import Sequences
from dmri_dcnn.stats.columns import as_levels
from dmri_dcnn.stats.design import Design

_COLUMNS = ["bundle", "participant_id", "group", "included", "reason"]
_QUALITY_COLUMNS = ["flags", "streamlines", "filled_nodes"]

log = logging.getLogger(__name__)


def _groups(table: pd.DataFrame, design: Design) -> dict[str, str]:
    """Return everyone's group, spelled as in the design even for those whom it leaves out."""
    column = table[design.spec.group].dropna()
    if design.levels:
        spelled, tested = as_levels(column), design.table[design.spec.group]
        column = spelled.replace(dict(zip(spelled[tested.index], tested, strict=True)))
    return column.to_dict()


def subjects_table(
    sequences: Sequences, design: Design, untested: Mapping[str, Mapping[str, str]]
) -> pd.DataFrame:
    """Return a row for each bundle and scan of the input, and warn of flagged scans that are in.

    ``untested`` gives the reasons that arose in testing, by bundle and then by scan.
    """
    cohort, record = sequences.cohort, sequences.record
    groups, kinds = _groups(cohort.participants.table, design), defaultdict(set)
    for scan, bundle, kind, _ in record["flags"]:
        kinds[scan, bundle].add(kind)
    rows, flagged = [], defaultdict[str, set[str]](set)
    for bundle in sequences.members:
        reasons = (
            sequences.absent(bundle) | {**untested[bundle]} | cohort.left_out | design.left_out
        )
        for scan in sorted(scan.id for scan in cohort.listed):
            reason, flags = reasons.get(scan), kinds[scan, None] | kinds[scan, bundle]
            quality = record["quality"].get(scan)
            streamlines = quality["streamlines"].get(bundle) if quality else None
            filled = None if reason else record["filled_nodes"][bundle].get(scan, 0)
            who = bundle, scan, groups.get(scan), "no" if reason else "yes", reason
            rows.append((*who, ", ".join(sorted(flags)) or None, streamlines, filled))
            for kind in () if reason else flags - {TURNED}:
                flagged[kind].add(scan)
    if scans := set().union(*flagged.values()):
        text = "%d scan(s) were tested with quality flags (%s); subjects.tsv lists them."
        log.warning(text, len(scans), ", ".join(sorted(flagged)))
    return pd.DataFrame(rows, columns=_COLUMNS + _QUALITY_COLUMNS)

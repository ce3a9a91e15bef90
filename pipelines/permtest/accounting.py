"""The table that says who is in, who is out and why, for every bundle."""

from collections.abc import Mapping

import pandas as pd

from dmri_dcnn.io.store.provenance import Record
from dmri_dcnn.io.store.study import Study
from dmri_dcnn.pipelines.study.cohort import Cohort
from dmri_dcnn.pipelines.study.flags import by_place, stored_flags
from dmri_dcnn.stats.columns import as_levels
from dmri_dcnn.stats.design import Design

UNTESTED = "the bundle could not be tested"

_COLUMNS = ["bundle", "participant_id", "group", "included", "reason"]
_QUALITY_COLUMNS = ["flags", "streamlines", "filled_nodes"]


def selection(study: Study) -> Record:
    """The settings in study.toml that decide who is tested, even where the inputs are gone."""
    return {
        "id_column": study.id_column,
        "exclude": sorted(study.exclude),
        "exclude_bundles": {name: sorted(own) for name, own in study.exclude_bundles.items()},
    }


def _groups(cohort: Cohort, design: Design) -> dict[str, str]:
    """Everyone's group, spelled as in the design even for those whom it leaves out."""
    column = cohort.participants.table[design.spec.group].dropna()
    if design.levels:
        spelled = as_levels(column)
        tested = design.table[design.spec.group]
        column = spelled.replace(dict(zip(spelled[tested.index], tested, strict=True)))
    return column.to_dict()


def subjects_table(
    cohort: Cohort, design: Design, record: Record, absent: Mapping[str, Mapping[str, str]]
) -> pd.DataFrame:
    """One row per bundle and scan found. ``absent`` gives reasons by bundle and then by scan."""
    groups, everywhere = _groups(cohort, design), cohort.left_out | design.left_out
    kinds, filled = by_place(stored_flags(record)), record.get("filled_nodes", {})
    rows = []
    for bundle, reasons in absent.items():
        for scan in sorted(scan.id for scan in cohort.found):
            reason = everywhere.get(scan) or reasons.get(scan)
            flags = sorted({*kinds.get((scan, None), ()), *kinds.get((scan, bundle), ())})
            rows.append(
                (
                    *(bundle, scan, groups.get(scan), "no" if reason else "yes", reason),
                    ", ".join(flags) or None,
                    record["quality"].get(scan, {}).get("streamlines", {}).get(bundle),
                    None if reason else filled.get(bundle, {}).get(scan, 0),
                )
            )
    return pd.DataFrame(rows, columns=_COLUMNS + _QUALITY_COLUMNS)

"""TRACULA's summary of head motion, which lies beside the diffusion series."""

import math

from dmri_dcnn.errors import InputError
from dmri_dcnn.io.datasets.scans import Scan
from dmri_dcnn.io.formats.text import read_text

MOTION_COLUMNS = {
    "AvgTranslation": "motion_translation",
    "AvgRotation": "motion_rotation",
    "PercentBadSlices": "motion_bad_slices",
    "AvgDropoutScore": "motion_dropout",
}


def read_motion(scan: Scan) -> dict[str, float]:
    """Read the measures under the names of `MOTION_COLUMNS`; none if there is no such file."""
    if scan.files is None or not (path := scan.files.dwi.with_name("dwi_motion.txt")).is_file():
        return {}
    try:
        names, values = (line.split() for line in read_text(path).splitlines() if line.strip())
        motion = dict(zip(names, map(float, values), strict=True))
    except ValueError:
        motion = {}
    if motion.keys().isdisjoint(MOTION_COLUMNS):
        raise InputError(
            f"{path} is not a header and one row of numbers, so head motion is unknown. "
            f"Run trac-all -qa again."
        )
    return {
        column: motion[name]
        for name, column in MOTION_COLUMNS.items()
        if math.isfinite(motion.get(name, math.nan))
    }

"""Start a study, and say what was found."""

import logging
import shutil
from collections import Counter
from dataclasses import replace

from dmri_dcnn.conventions import BVEC_CONVENTIONS
from dmri_dcnn.errors import InputError
from dmri_dcnn.io.datasets import bids
from dmri_dcnn.io.profiles.bundles import Profiles
from dmri_dcnn.io.profiles.sources import find_profiles
from dmri_dcnn.io.store.atomic import new_file
from dmri_dcnn.io.store.ownership import earlier_folder
from dmri_dcnn.io.store.study import SETTINGS, Study, legible_exclusions, read_study, settings_text
from dmri_dcnn.listing import listing
from dmri_dcnn.pipelines.study.cohort import Cohort, join_cohort, open_cohort

log = logging.getLogger(__name__)


def _describe_inputs(study: Study, cohort: Cohort) -> None:
    """Say what was chosen on the user's behalf, and which scans lack something."""
    if study.kind == "profiles":
        source = find_profiles(study.source, study.suffix)
        log.info("Profiles are read from %s.", source.description)
        return
    for axes, count in Counter(scan.files.axes for scan in cohort.scans if scan.files).items():
        log.info("Gradients of %d scan(s) are read in %s.", count, BVEC_CONVENTIONS[axes])
    if example := next((path for s in cohort.scans for path in s.bundles.values()), None):
        log.info("Bundles are read from files such as %s.", example)
    else:
        how = "--bundles DIR" if study.kind == "bids" else "a column 'bundles'"
        log.warning("No bundles were found. To test bundles, name their folder with %s.", how)
    if example and (names := [scan.id for scan in cohort.scans if not scan.bundles]):
        log.warning("Without any bundle: %s.", listing(names))
    for scan in cohort.scans:
        for name, reason in scan.failed_bundles.items():
            log.info("%s lacks %s (%s).", scan.id, name, reason)
        paths = (p for files in (scan.files, scan.tensors) if files for p in files.paths.values())
        if absent := listing([str(path) for path in dict.fromkeys(paths) if not path.is_file()]):
            log.warning("%s: cannot find %s. Restore it, or exclude the scan.", scan.id, absent)
    if names := [scan.id for scan in cohort.scans if scan.files and not scan.files.mask]:
        log.info("Without a brain mask, so fitted in every voxel: %s.", listing(names))


def _salvage(study: Study, fault: InputError) -> str:
    """Back up a study.toml that cannot be kept, and return one with the exclusions that can."""
    cohort = open_cohort(read_study(study.folder, settings_text(study, afresh=True)))
    read, path = Profiles(cohort.listed, cohort.profiles, cohort.offer), study.folder / SETTINGS
    kept, dropped = [], []
    for scan, bundle in dict.fromkeys(legible_exclusions(path)):
        bundles = {scan: [*study.exclude_bundles.get(scan, ()), bundle]} if bundle else {}
        exclude = study.exclude if bundle else [*study.exclude, scan]
        label = f"{bundle} of {scan}" if bundle else scan
        try:
            join_cohort(read, cohort.participants, exclude, bundles)
        except InputError:
            dropped.append(label)
        else:
            kept.append(label)
            study = replace(study, exclude=exclude, exclude_bundles=study.exclude_bundles | bundles)
    (backup := earlier_folder(study.folder, [SETTINGS], path)).mkdir(parents=True, exist_ok=True)
    log.warning(
        "The old %s could not be kept whole (%s) Its copy is %s: compare the exclusions. "
        "Kept: %s. Dropped: %s.",
        *(SETTINGS, fault, shutil.copy2(path, backup)),
        ", ".join(kept) or "none",
        ", ".join([*dropped, "any that could not be read"]),
    )
    return settings_text(study, afresh=True)


def create_study(study: Study, *, force: bool = False) -> None:
    """Check that the inputs can be joined, and write study.toml. Earlier exclusions are kept."""
    if (study.folder / SETTINGS).exists() and not force:
        raise InputError(
            f"{study.folder} already holds a study. Edit its {SETTINGS}, or pass --force."
        )
    if study.kind == "bids" and study.bundles is None:
        # It is written down, so that a pipeline which is run later does not change the study.
        study = replace(study, bundles=bids.find_bundles(study.source))
    try:
        cohort = open_cohort(read_study(study.folder, text := settings_text(study)))
    except InputError as fault:
        if not (study.folder / SETTINGS).exists():
            raise
        cohort = open_cohort(read_study(study.folder, text := _salvage(study, fault)))
    study = read_study(study.folder, text)
    with new_file(study.folder / SETTINGS) as draft:
        draft.write_text(text, encoding="utf-8")
    if study.exclude or study.exclude_bundles:
        log.info("The exclusions in %s were kept.", SETTINGS)
    participants = cohort.participants
    log.info("Found %d scans with a row in %s.", len(cohort.scans), study.participants.name)
    log.info("Bundles (%d): %s.", len(cohort.bundles), listing(cohort.bundles, 50) or "none")
    _describe_inputs(study, cohort)
    log.info("Measures: %s.", listing(cohort.offer.names, 50))
    log.info("Columns: %s.", listing(list(participants.table), 30))
    if participants.person:
        people = participants.table[participants.person].nunique()
        log.info("These are repeated scans of %d people.", people)
    for warning in participants.unmatched:
        log.warning("%s", warning)

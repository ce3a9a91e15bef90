"""A study's scans as they are on disk now, joined to its participants table."""

import logging
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from dmri_dcnn import limits
from dmri_dcnn.conventions import BVEC_CONVENTIONS
from dmri_dcnn.diffusion.sequences import BundleSequences
from dmri_dcnn.errors import InputError
from dmri_dcnn.io.datasets import bids, manifest, tracula
from dmri_dcnn.io.datasets.participants import (
    Participants,
    join_participants,
    loosest_spelling,
    match_ids,
)
from dmri_dcnn.io.datasets.scans import Scan
from dmri_dcnn.io.formats.tables import find_column
from dmri_dcnn.io.profiles.bundles import read_profiles
from dmri_dcnn.io.profiles.sources import find_profiles
from dmri_dcnn.io.store.study import SETTINGS, Study, write_study
from dmri_dcnn.listing import by_reason, listing
from dmri_dcnn.stats.design import Design, DesignSpec, build_design

EXCLUDED = f"excluded in {SETTINGS}"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Cohort:
    """The scans of a study.

    Attributes
    ----------
    found
        Every scan in the input.
    scans
        Those with a row that the user has not excluded, less their excluded bundles.
    left_out
        The reason for each of the others.
    profiles
        The sequences of a study of profile tables, before any gap is filled.
    """

    found: list[Scan]
    scans: list[Scan]
    participants: Participants
    left_out: dict[str, str]
    profiles: list[BundleSequences]

    @property
    def bundles(self) -> list[str]:
        return bundle_names(self.scans, self.profiles)


def bundle_names(scans: Sequence[Scan], profiles: Sequence[BundleSequences]) -> list[str]:
    traced = (name for scan in scans for name in (*scan.bundles, *scan.failed_bundles))
    return sorted({*traced, *(bundle.name for bundle in profiles)})


class ScanFinder:
    """Finds the scans that an exclusion means: by their own, time point's or person's ID."""

    def __init__(self, scans: Sequence[Scan]) -> None:
        self._alike: dict[str, dict[str, list[Scan]]] = defaultdict(lambda: defaultdict(list))
        for scan in scans:
            for label in dict.fromkeys(filter(None, (scan.id, scan.time_point, scan.person))):
                self._alike[loosest_spelling(label)][label].append(scan)

    def named(self, name: str) -> list[Scan]:
        alike = self._alike[loosest_spelling(name)]
        match = match_ids([name], list(alike), SETTINGS).get(name)
        if match is None:
            raise InputError(f"{SETTINGS} excludes '{name}', but no scan has that ID. Correct it.")
        return alike[match]


def require_bundle(name: str, known: list[str]) -> None:
    if name not in known:
        raise InputError(
            f"{SETTINGS} excludes the bundle '{name}', but there are only {listing(known, 50)}."
        )


def join_cohort(study: Study, found: list[Scan], profiles: list[BundleSequences]) -> Cohort:
    """Apply the participants table and the user's exclusions to the scans found."""
    participants = join_participants(study.participants, found, study.id_column)
    finder = ScanFinder(found)
    left_out = dict.fromkeys(participants.scans_without_row, "no row in the participants table")
    left_out |= {scan.id: EXCLUDED for name in study.exclude for scan in finder.named(name)}
    scans = {scan.id: scan for scan in found}
    for name, bundles in study.exclude_bundles.items():
        for named in finder.named(name):
            scan = scans[named.id]
            scans[scan.id] = replace(
                scan,
                bundles={key: path for key, path in scan.bundles.items() if key not in bundles},
                failed_bundles=scan.failed_bundles | dict.fromkeys(bundles, EXCLUDED),
            )
    kept = [scans[name] for name in sorted(scans) if name not in left_out]
    if not kept:
        raise InputError(f"{SETTINGS} excludes every scan. Shorten its list.")
    return Cohort(found, kept, participants, left_out, profiles)


def find_scans(study: Study) -> list[Scan]:
    if study.kind == "bids":
        return bids.find_scans(study.source, study.bundles, study.suffix, study.bvec_convention)
    if study.kind == "manifest":
        return manifest.find_scans(study.source, study.bvec_convention, study.tensor_format)
    return tracula.find_scans(study.source, study.suffix, study.bvec_convention)


def open_cohort(study: Study) -> Cohort:
    if not study.source.exists():
        raise InputError(f"{study.source} does not exist. If it has moved, edit {SETTINGS}.")
    if study.kind == "profiles":
        found, profiles = read_profiles(study.source, study.suffix)
    else:
        found, profiles = find_scans(study), []
    known = bundle_names(found, profiles)
    limits.SCANS.check(len(found), study.source)
    limits.BUNDLES.check(len(known), study.source)
    for names in study.exclude_bundles.values():
        for name in names:
            require_bundle(name, known)
    return join_cohort(study, found, profiles)


def _describe_inputs(study: Study, cohort: Cohort) -> None:
    """Say what was chosen on the user's behalf, and which scans lack something."""
    if study.kind == "profiles":
        log.info(
            "Profiles are read from %s.", find_profiles(study.source, study.suffix).description
        )
        if cohort.profiles[0].kind == "scalar":
            log.info("They give FA only, so tests will run on flat geometry.")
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
        paths = (scan.files.paths if scan.files else {}) | (
            scan.tensors.paths if scan.tensors else {}
        )
        if absent := [str(path) for path in dict.fromkeys(paths.values()) if not path.is_file()]:
            log.warning(
                "%s: cannot find %s. Restore it, or exclude the scan.", scan.id, listing(absent)
            )
    if names := [scan.id for scan in cohort.scans if scan.files and not scan.files.mask]:
        log.info("Without a brain mask, so fitted in every voxel: %s.", listing(names))


def create_study(study: Study, *, force: bool = False) -> Cohort:
    """Check that the inputs can be joined, write study.toml, and say what was found."""
    if (study.folder / SETTINGS).exists() and not force:
        raise InputError(
            f"{study.folder} already holds a study. Edit its {SETTINGS}, or pass --force."
        )
    if study.kind == "bids" and study.bundles is None:
        # Written down, so that a pipeline which is run later does not change the study.
        study = replace(study, bundles=bids.find_bundles(study.source))
    cohort = open_cohort(study)
    write_study(study)
    participants = cohort.participants
    log.info("Found %d scans with a row in %s.", len(cohort.scans), study.participants.name)
    log.info("Bundles (%d): %s.", len(cohort.bundles), listing(cohort.bundles, 50) or "none")
    _describe_inputs(study, cohort)
    log.info("Columns: %s.", listing(list(participants.table), 30))
    if participants.person:
        people = participants.table[participants.person].nunique()
        log.info("These are repeated scans of %d people.", people)
    if names := participants.scans_without_row:
        log.warning("Left out, with no row in the table: %s.", listing(names, len(names)))
    if names := participants.rows_without_scan:
        log.warning("Rows without a scan: %s.", listing(names, len(names)))
    return cohort


def warn_of_left_out(reasons: Mapping[str, str]) -> None:
    for reason, scans in by_reason(reasons).items():
        log.warning("Left out (%s): %s.", reason, listing(scans))


def chosen_bundles(wanted: tuple[str, ...], known: list[str]) -> list[str]:
    for name in wanted:
        if name not in known:
            raise InputError(f"There is no bundle '{name}'. There are: {listing(known, 80)}.")
    return [name for name in known if name in wanted or not wanted]


def spelled_as_in_table(study: Study, cohort: Cohort, spec: DesignSpec) -> DesignSpec:
    """The user's question with the table's own names, and its column of people if none is named."""

    def column(name: str) -> str:
        name = find_column(name, cohort.participants.table, study.participants)
        if cell := cohort.participants.doubtful.get(name):
            raise InputError(
                f"{study.participants}: '{cell}' in column '{name}' may or may not be thousands. "
                f"Write the column without thousands separators, and with one decimal mark."
            )
        return name

    spec = DesignSpec(
        column(spec.group),
        spec.levels,
        tuple(map(column, spec.covariates)),
        spec.blocks and column(spec.blocks),
        column(spec.person) if spec.person else cohort.participants.person,
        tuple(map(column, spec.categorical)),
        tuple(map(column, spec.continuous)),
    )
    if not spec.person and any(s.longitudinal and not s.person for s in cohort.scans):
        raise InputError(
            f"{study.source} is longitudinal, but does not say whose each scan is. Add a column "
            f"person_id to {study.participants}, or name such a column with --person."
        )
    known, table = cohort.participants.person, cohort.participants.table
    if known and spec.person not in (None, known):
        counts = table[spec.person].str.casefold().groupby(table[known]).nunique()
        if len(parted := counts.index[counts > 1]):
            raise InputError(
                f"Column '{spec.person}' differs between the scans of {listing(list(parted))}, "
                f"so --person would treat them as different people. Name another column, or none."
            )
    return spec


def design_for(
    study: Study, cohort: Cohort, spec: DesignSpec, skip: Collection[str] = ()
) -> Design:
    """The design for a question in the user's spelling, without the scans in ``skip``."""
    table = cohort.participants.table.loc[[s.id for s in cohort.scans if s.id not in skip]]
    spec = spelled_as_in_table(study, cohort, spec)
    try:
        return build_design(table, spec)
    except InputError as error:
        raise InputError(f"{study.participants}: {error}") from error

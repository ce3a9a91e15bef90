"""A study's scans as they are on disk now, joined to its participants table."""

import logging
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from dmri_dcnn import limits
from dmri_dcnn.diffusion.sequences import BundleSequences
from dmri_dcnn.errors import InputError, concerning
from dmri_dcnn.inference.missing_nodes import fill_missing
from dmri_dcnn.inference.selection import select_measures
from dmri_dcnn.io.datasets import bids, manifest, tracula
from dmri_dcnn.io.datasets.participants import (
    Participants,
    join_participants,
    loosest_spelling,
    match_ids,
)
from dmri_dcnn.io.datasets.scans import Scan
from dmri_dcnn.io.profiles.bundles import Profiles, as_sequences
from dmri_dcnn.io.profiles.sources import find_profiles
from dmri_dcnn.io.store.sidecars import Fingerprint, fingerprint, key_of
from dmri_dcnn.io.store.study import SETTINGS, Study
from dmri_dcnn.listing import by_reason, listing
from dmri_dcnn.measures import OF_TENSOR, TENSOR, Offer
from dmri_dcnn.stats.design import Design, DesignSpec, build_design

EXCLUDED, NOT_IN_INPUT = f"excluded in {SETTINGS}", "no such bundle in the input"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Cohort:
    """The scans of a study.

    Attributes
    ----------
    listed
        Every scan in the input.
    profiles
        The sequences of a study of profile tables, with every measure, before gaps are filled.
    offer
        The measures that can be analysed.
    scans
        The scans with a row that the user has not excluded, less their excluded bundles.
    left_out
        The reason for each of the others.
    tables
        The profile tables' fingerprints, from before they were read.
    """

    listed: list[Scan]
    profiles: list[BundleSequences]
    offer: Offer
    participants: Participants
    scans: list[Scan]
    left_out: dict[str, str]
    tables: dict[str, Fingerprint] = field(default_factory=dict)

    @property
    def bundles(self) -> list[str]:
        return _bundle_names(self.scans, self.profiles)

    @property
    def key(self) -> str:
        """Stands for who is in the cohort, with which bundles."""
        return key_of([(scan.id, scan.failed_bundles) for scan in self.scans])

    def absent(
        self, bundle: str, present: Collection[str], why: Mapping[str, str]
    ) -> dict[str, str]:
        """Return the reason for each scan that is out of a bundle, or is not among ``present``."""
        present = {*present}
        return {
            scan.id: scan.failed_bundles.get(bundle) or why.get(scan.id, NOT_IN_INPUT)
            for scan in self.scans
            if bundle in scan.failed_bundles or scan.id not in present
        }

    def filled(self, profile: BundleSequences, measures: Sequence[str]) -> BundleSequences:
        """Return one of `profiles` for the cohort's scans, after the rule for missing nodes."""
        absent = self.absent(profile.name, profile.scans, {})
        kept = profile.among([scan.id for scan in self.scans if scan.id not in absent])
        kept = select_measures(kept, measures)
        cause = gap_cause("are missing or not positive", measures)
        return fill_missing(replace(kept, left_out=absent), cause)

    def measures(self, data: str, wanted: Sequence[str]) -> tuple[str, ...]:
        """Return the measures to analyse, and say which are left aside. ODFs have none."""
        if data == "odf":
            if wanted:
                raise InputError("--measures does not go with --data odf. Drop one of them.")
            return ()
        chosen = self.offer.choose(wanted)
        if not wanted and (aside := self.offer.left_aside(chosen)):
            text = "Analysing %s, and leaving aside %s. --measures chooses others."
            log.info(text, ", ".join(chosen), listing(aside, 30))
            # Where all columns are taken, one typing error would otherwise drop a measure unseen.
            for reason in self.offer.unusable.values() if _others(chosen) else ():
                log.warning("Not analysed. %s", reason)
        return chosen

    def spelled(self, spec: DesignSpec) -> DesignSpec:
        """Return a design's columns as the table spells them, and its column of people if any."""
        participants, column = self.participants, self.participants.column
        spec = DesignSpec(
            column(spec.group),
            spec.levels,
            tuple(map(column, spec.covariates)),
            spec.blocks and column(spec.blocks),
            column(spec.person) if spec.person else participants.person,
            tuple(map(column, spec.categorical)),
            tuple(map(column, spec.continuous)),
        )
        if not spec.person and any(scan.longitudinal and not scan.person for scan in self.scans):
            raise InputError(
                f"The input is longitudinal, but does not say whose each scan is. Add a column "
                f"person_id to {participants.source}, or name such a column with --person."
            )
        known, table = participants.person, participants.table
        if known and spec.person not in (None, known):
            counts = table[spec.person].str.casefold().groupby(table[known]).nunique()
            if parted := list(counts.index[counts > 1]):
                raise InputError(
                    f"Column '{spec.person}' differs between the scans of {listing(parted)}, so "
                    f"--person would treat them as different people. Name another column, or none."
                )
        return spec

    def design(self, spec: DesignSpec, skip: Collection[str] = ()) -> Design:
        """Build the design that the user asks for, without the scans in ``skip``."""
        table = self.participants.table.loc[[s.id for s in self.scans if s.id not in skip]]
        spec = self.spelled(spec)
        with concerning(self.participants.source):
            return build_design(table, spec)


def _others(measures: Sequence[str]) -> list[str]:
    return [name for name in measures if name not in (TENSOR, *OF_TENSOR)]


def gap_cause(usual: str, measures: Sequence[str]) -> str:
    """Return why a scan's nodes can be missing. ``usual`` holds for the tensor's measures."""
    if not (others := _others(measures)):
        return usual
    cause = f"have no {' or '.join(others)} (or zeros throughout)"
    return cause if len(others) == len(measures) else f"{cause}, or {usual}"


def _bundle_names(scans: Sequence[Scan], profiles: Sequence[BundleSequences]) -> list[str]:
    tracked = (name for scan in scans for name in (*scan.bundles, *scan.failed_bundles))
    return sorted({*tracked, *(bundle.name for bundle in profiles)})


def join_cohort(
    read: Profiles,
    participants: Participants,
    exclude: Sequence[str] = (),
    exclude_bundles: Mapping[str, list[str]] | None = None,
) -> Cohort:
    """Apply the participants table and the user's exclusions to the scans of the input."""
    listed, profiles, offer = read
    alike: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for scan in listed:
        for label in dict.fromkeys(filter(None, (scan.id, scan.time_point, scan.person))):
            alike[loosest_spelling(label)][label].append(scan.id)

    def named(name: str) -> list[str]:
        """Return the scans that have this ID, or whose time point or person has it."""
        labels = alike[loosest_spelling(name)]
        if (match := match_ids([name], list(labels), SETTINGS).get(name)) is None:
            raise InputError(f"{SETTINGS} excludes '{name}', but no scan has that ID. Correct it.")
        return labels[match]

    left_out = dict.fromkeys(participants.scans_without_row, "no row in the participants table")
    left_out |= {scan: EXCLUDED for name in exclude for scan in named(name)}
    scans, known = {scan.id: scan for scan in listed}, _bundle_names(listed, profiles)
    for name, bundles in (exclude_bundles or {}).items():
        for bundle in {*bundles} - {*known} if known else ():
            raise InputError(
                f"{SETTINGS} excludes the bundle '{bundle}', but there are only "
                f"{listing(known, 50)}."
            )
        for scan in map(scans.__getitem__, named(name)):
            scans[scan.id] = replace(
                scan,
                bundles={key: path for key, path in scan.bundles.items() if key not in bundles},
                failed_bundles=scan.failed_bundles | dict.fromkeys(bundles, EXCLUDED),
            )
    if not (kept := [scans[name] for name in sorted(scans) if name not in left_out]):
        raise InputError(f"{SETTINGS} excludes every scan. Shorten its list.")
    return Cohort(listed, profiles, offer, participants, kept, left_out)


def find_scans(study: Study) -> list[Scan]:
    """List the scans of a study whose input is not profile tables."""
    if study.kind == "bids":
        return bids.find_scans(study.source, study.bundles, study.suffix, study.bvec_convention)
    if study.kind == "manifest":
        return manifest.find_scans(study.source, study.bvec_convention, study.tensor_format)
    return tracula.find_scans(study.source, study.suffix, study.bvec_convention)


def open_cohort(study: Study) -> Cohort:
    """Read a study's input and its participants table, and join them."""
    if not study.source.exists():
        raise InputError(f"{study.source} does not exist. If it has moved, edit {SETTINGS}.")
    tables = {}
    if study.kind == "profiles":
        source = find_profiles(study.source, study.suffix)
        for path in source.files:  # Their names count too, as they tell whose each file is.
            name = "" if path == study.source else f" {path.relative_to(study.source)}"
            tables[f"profiles{name}"] = fingerprint(path)
        read = as_sequences(source.read(), study.source)
    else:
        scans = find_scans(study)
        maps = sorted({name for scan in scans for name in scan.maps})
        read = Profiles(scans, [], Offer(any(s.files or s.tensors for s in scans), tuple(maps)))
    limits.SCANS.check(len(read.scans), study.source)
    limits.BUNDLES.check(len(_bundle_names(read.scans, read.bundles)), study.source)
    participants = join_participants(study.participants, read.scans, study.id_column)
    cohort = join_cohort(read, participants, study.exclude, study.exclude_bundles)
    return replace(cohort, tables=tables)


def warn_of_left_out(reasons: Mapping[str, str]) -> None:
    for reason, scans in by_reason(reasons).items():
        log.warning("Left out (%s): %s.", reason, listing(scans))

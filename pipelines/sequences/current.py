"""A study's current sequences. Whichever stages are out of date run first."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from dmri_dcnn.diffusion.sequences import BundleSequences
from dmri_dcnn.errors import InputError
from dmri_dcnn.io.datasets.participants import join_participants
from dmri_dcnn.io.datasets.scans import Scan
from dmri_dcnn.io.profiles.bundles import Profiles
from dmri_dcnn.io.store.options import recall, remember
from dmri_dcnn.io.store.sequences import (
    SEQUENCES,
    Membership,
    SequencesRecord,
    read_bundle,
    read_membership,
    write_sequences,
)
from dmri_dcnn.io.store.sidecars import Fingerprint, fingerprint, read_sidecar
from dmri_dcnn.listing import listing
from dmri_dcnn.measures import TENSOR, Offer, measure_name
from dmri_dcnn.pipelines.execution.job import RECORD, Job
from dmri_dcnn.pipelines.execution.workers import one_thread_each
from dmri_dcnn.pipelines.sequences.assemble import assemble, sequences_folder
from dmri_dcnn.pipelines.sequences.fit import fit_study
from dmri_dcnn.pipelines.sequences.screen import screen_sequences
from dmri_dcnn.pipelines.study.cohort import Cohort, join_cohort
from dmri_dcnn.pipelines.study.scan_columns import with_scan_columns
from dmri_dcnn.pipelines.study.workspace import Workspace
from dmri_dcnn.settings import FIT_SETTINGS, SequenceSettings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Sequences:
    """A cohort's sequences, in a file or in memory.

    Attributes
    ----------
    measures
        As `Offer.choose` gives them; none for ODFs.
    members
        By bundle, who is in the stored sequences. These may predate an exclusion.
    load
        Gives a stored bundle by name, or raises `InputError` if the file has been replaced.
    inputs
        The participants table and the file of sequences, as they were when first read.
    """

    cohort: Cohort
    measures: tuple[str, ...]
    record: SequencesRecord
    members: dict[str, Membership]
    load: Callable[[str], BundleSequences]
    inputs: dict[str, Fingerprint]

    @property
    def failures(self) -> dict[str, str]:
        """The cohort's scans that could not be fitted or traced."""
        failed = self.record.get("failures", {})
        return {scan.id: failed[scan.id] for scan in self.cohort.scans if scan.id in failed}

    @property
    def content(self) -> object:
        """Stands for the sequences, in the key of the work that reads them."""
        if stored := self.inputs.get("sequences"):
            return stored["sha256"]
        return [self.cohort.key, *(file["sha256"] for file in self.cohort.tables.values())]

    def absent(self, name: str) -> dict[str, str]:
        """Return the reason for each of the cohort's scans that is out of a bundle."""
        unknown = {scan.id: "not in the stored sequences" for scan in self.cohort.scans}
        members = self.members[name]
        return self.cohort.absent(name, members.scans, unknown | members.left_out)

    def scans(self, name: str) -> list[str]:
        """Return the cohort's scans that have a bundle."""
        absent = self.absent(name)
        return [scan.id for scan in self.cohort.scans if scan.id not in absent]

    def only(self, names: Sequence[str]) -> "Sequences":
        """Keep the bundles that the user has named, or all if there are no names."""
        for name in (name for name in names if name not in self.members):
            known = listing([*self.members], 80)
            raise InputError(f"There is no bundle '{name}'. There are: {known}.")
        chosen = {n: members for n, members in self.members.items() if n in names or not names}
        return replace(self, members=chosen)

    def __iter__(self) -> Iterator[BundleSequences]:
        """Yield each bundle that any of the cohort's scans has, for those scans."""
        return (
            self.load(name).among(scans) for name in self.members if (scans := self.scans(name))
        )


def _import(cohort: Cohort, measures: Sequence[str], keep: Callable) -> SequencesRecord:
    return screen_sequences(cohort, (cohort.filled(p, measures) for p in cohort.profiles), keep)


def in_memory(cohort: Cohort, measures: tuple[str, ...]) -> Sequences:
    """Return the sequences of a cohort of profile tables, without writing them."""
    bundles: list[BundleSequences] = []
    record = _import(cohort, measures, bundles.extend)
    members = {bundle.name: Membership(bundle.scans, bundle.left_out) for bundle in bundles}
    return Sequences(
        cohort, measures, record, members, {b.name: b for b in bundles}.__getitem__, {}
    )


def _last_settings(
    study: Workspace, data: str, given: SequenceSettings | None, from_scratch: bool
) -> SequenceSettings:
    fitted = recall(study, f"{data}s", FIT_SETTINGS[data]) or not study.cohort.offer.tensor
    settings = given or recall(study, f"sequences-{data}", SequenceSettings)
    if not from_scratch and not (fitted and settings):
        needed = f"bundle-seq --data {data}" if fitted else f"fit-{data}s"
        raise InputError(
            f"This needs 'dmri-dcnn {needed}' first; 'dmri-dcnn run' does every stage."
        )
    # They are stored now, so that a shard's or a killed run's options hold.
    remember(study, f"sequences-{data}", settings := settings or SequenceSettings())
    return settings


def _archived(study: Workspace, record: SequencesRecord) -> Cohort:
    log.warning("%s is not there, so the stored sequences are used unchecked.", study.source)
    scans = [
        replace(Scan(*visit), longitudinal=record["longitudinal"]) for visit in record["scans"]
    ]
    participants = join_participants(study.participants, scans, study.id_column)
    return join_cohort(
        Profiles(scans, [], Offer()), participants, study.exclude, study.exclude_bundles
    )


def _stored(study: Workspace) -> Iterator[tuple[Path, SequencesRecord]]:
    """Yield the stored sequences of a study whose input is out of reach; the default ones first."""
    paths = () if study.source.exists() else study.folder.glob(f"sequences/*/{RECORD}")
    for path in sorted(paths, key=lambda path: path.parent.name.startswith("of_")):
        if record := read_sidecar(path):
            yield path.parent, record


def current_cohort(study: Workspace) -> Cohort:
    """Return the cohort of the input; or if that is out of reach, of the stored sequences."""
    return next((_archived(study, record) for _, record in _stored(study)), None) or study.cohort


def _opened(cohort: Cohort, folder: Path, record: SequencesRecord, table: Fingerprint) -> Sequences:
    stored, cohort = fingerprint(folder / SEQUENCES), with_scan_columns(cohort, record["quality"])
    members, load = read_membership(stored), partial(read_bundle, stored)
    inputs = {"participants": table, "sequences": stored}
    return Sequences(cohort, _measures_of(folder, record), record, members, load, inputs)


def _measures_of(folder: Path, record: SequencesRecord) -> tuple[str, ...]:
    return () if folder.name == "odf" else tuple(record["options"].get("measures", [TENSOR]))


def current_sequences(
    study: Workspace,
    data: str,
    wanted: Sequence[str] = (),
    settings: SequenceSettings | None = None,
    *,
    from_scratch: bool = False,
    force: bool = False,
    store: bool = True,
) -> Sequences:
    """Update each stage with the options that it last ran with, and return the sequences.

    A stage that has never run is an error, unless ``from_scratch``. The measures that are
    ``wanted``, ``settings`` and ``force`` are for the sequences. Those of profile tables stay in
    memory unless they are to ``store``.
    """
    table, names = fingerprint(study.participants), {*map(measure_name, wanted)}
    if study.kind == "profiles" and (data != "tensor" or (settings and settings.nodes)):
        raise InputError(
            "Profile tables hold no ODFs, and their nodes are fixed. Drop that option."
        )
    with one_thread_each(), study.working_on(data):
        for folder, record in () if settings else _stored(study):
            if names == {*_measures_of(folder, record)} if names else folder.name == data:
                return _opened(_archived(study, record), folder, record, table)
        measures = (cohort := study.cohort).measures(data, wanted)
        folder = sequences_folder(study, data, measures)
        if not cohort.profiles:
            settings = _last_settings(study, data, settings, from_scratch)
            record = assemble(study, data, measures, settings, fit_study(study, data), force)
            return _opened(cohort, folder, record, table)

        def write(out: Path) -> SequencesRecord:
            return _import(cohort, measures, partial(write_sequences, out / SEQUENCES))

        options = {"cohort": cohort.key, "suffix": study.suffix, "measures": measures}
        job = Job("sequences", folder / RECORD, options, cohort.tables, write)
        if (store and study.writable) or job.finished():
            return _opened(cohort, folder, job.result(force), table)
        return replace(in_memory(cohort, measures), inputs={"participants": table, **cohort.tables})

"""Run whichever stages a command still needs, so that nothing is computed from stale files."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from dmri_dcnn.errors import InputError
from dmri_dcnn.io.datasets.scans import Scan
from dmri_dcnn.io.store.locks import locked
from dmri_dcnn.io.store.provenance import Record, fingerprint, read_record
from dmri_dcnn.io.store.study import Study
from dmri_dcnn.listing import log_failures
from dmri_dcnn.pipelines.execution.environment import one_thread_each
from dmri_dcnn.pipelines.execution.executor import current_sharing, scan_by_scan
from dmri_dcnn.pipelines.execution.job import RECORD, Outcome
from dmri_dcnn.pipelines.sequences.assemble import update_sequences
from dmri_dcnn.pipelines.sequences.fit_tensors import describe_tensors, fit_study_tensors
from dmri_dcnn.pipelines.sequences.import_profiles import import_profiles
from dmri_dcnn.pipelines.sequences.store import SEQUENCES
from dmri_dcnn.pipelines.study.cohort import Cohort, join_cohort, open_cohort
from dmri_dcnn.pipelines.study.remembered import recall, remember
from dmri_dcnn.pipelines.study.scan_columns import with_scan_columns
from dmri_dcnn.settings import GradientSettings, SequenceSettings, TensorSettings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Prepared:
    """A study whose sequences are current.

    Attributes
    ----------
    failures
        The scans that could not be fitted or traced.
    participants
        The table's fingerprint from before it was read, as it may be edited during a long run.
    """

    cohort: Cohort
    sequences: Path
    record: Record
    failures: dict[str, str]
    participants: Record


@contextmanager
def working_on(study: Study, data: str) -> Iterator[None]:
    """Commands take turns, lest one replace what another is reading. Shards work side by side."""
    with ExitStack() as stack:
        if os.access(study.folder, os.W_OK):
            stack.enter_context(
                locked(
                    study.folder / f".{data}s.lock",
                    shared=current_sharing().shard is not None,
                    purpose=f"working on this study's {data}s",
                )
            )
        yield


def fit_study(
    study: Study,
    cohort: Cohort,
    settings: GradientSettings,
    jobs: int | None,
    *,
    force: bool = False,
    describe: bool = True,
) -> Outcome:
    """Fit tensors or ODFs, as the kind of settings says, and report each scan that fails."""
    if study.kind == "profiles":
        raise InputError("A study of profile tables has no scans to fit. Go on with permtest.")
    if isinstance(settings, TensorSettings):
        with working_on(study, "tensor"):
            outcome = fit_study_tensors(study, cohort, settings, jobs, force=force)
        summarise = describe_tensors
    else:
        from dmri_dcnn.pipelines.sequences import fit_odfs  # DIPY is slow to import

        with working_on(study, "odf"), scan_by_scan():
            outcome = fit_odfs.fit_study_odfs(study, cohort, settings, jobs, force=force)
        summarise = fit_odfs.describe_odfs
    log_failures(outcome.failures)
    if not outcome.records:
        raise InputError("No scan could be fitted.")
    if describe:
        summarise(list(outcome.records.values()))
    return outcome


def _settings_kind(data: str) -> type[GradientSettings]:
    return TensorSettings if data == "tensor" else GradientSettings


def last_fit_settings(study: Study, data: str) -> GradientSettings | None:
    return recall(study, f"{data}s", _settings_kind(data))


def update_fits(study: Study, cohort: Cohort, data: str, jobs: int | None) -> Outcome:
    last = last_fit_settings(study, data)
    return fit_study(study, cohort, last or _settings_kind(data)(), jobs, describe=last is None)


def _archived(study: Study, data: str, table: Record) -> Prepared | None:
    """The stored sequences of a study that has been taken away from its inputs."""
    folder = study.sequences_folder(data)
    if study.source.exists() or (record := read_record(folder / RECORD)) is None:
        return None
    log.warning("%s is not there, so the stored sequences are used unchecked.", study.source)
    scans = [Scan(*visit) for visit in record["scans"]]
    longitudinal = record.get("longitudinal", False)
    cohort = join_cohort(study, [replace(scan, longitudinal=longitudinal) for scan in scans], [])
    cohort, failed = with_scan_columns(cohort, record["quality"]), record.get("failures", {})
    failures = {scan.id: failed[scan.id] for scan in cohort.scans if scan.id in failed}
    return Prepared(cohort, folder / SEQUENCES, record, failures, table)


@one_thread_each()
def prepare(
    study: Study,
    data: str,
    jobs: int | None,
    *,
    settings: SequenceSettings | None = None,
    from_scratch: bool = False,
    force: bool = False,
) -> Prepared:
    """Update each stage with the options that it last ran with.

    A stage that has never run is an error, unless ``from_scratch``. ``settings`` and ``force``
    are for the sequences.
    """
    table = fingerprint(study.participants)
    if settings is None and (archived := _archived(study, data, table)):
        return archived
    cohort, folder = open_cohort(study), study.sequences_folder(data)
    if study.kind == "profiles":
        if data != "tensor" or (settings and settings.nodes):
            raise InputError(
                "Profile tables hold no ODFs, and their nodes are fixed. Drop that option."
            )
        with working_on(study, data):
            record = import_profiles(study, cohort, force=force)
        return Prepared(cohort, folder / SEQUENCES, record, {}, table)

    with working_on(study, data):
        fit_settings = last_fit_settings(study, data)
        settings = settings or recall(study, f"sequences-{data}", SequenceSettings)
        if not from_scratch and (fit_settings is None or settings is None):
            needed = f"fit-{data}s" if fit_settings is None else f"bundle-seq --data {data}"
            raise InputError(
                f"This needs 'dmri-dcnn {needed}' first; 'dmri-dcnn run' does every stage."
            )
        settings = settings or SequenceSettings()
        # Now, so that a shard's or a killed run's options hold.
        remember(study, f"sequences-{data}", settings)
        fitted = update_fits(study, cohort, data, jobs)
        record = update_sequences(study, cohort, data, settings, fitted, jobs, force=force)
    cohort = with_scan_columns(cohort, record["quality"])
    return Prepared(cohort, folder / SEQUENCES, record, record["failures"], table)

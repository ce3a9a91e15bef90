"""Run whichever stages a command still needs, so that nothing is computed from stale files."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

from dmri_dcnn.errors import InputError
from dmri_dcnn.io.provenance import Record, read_record
from dmri_dcnn.io.scans import Scan
from dmri_dcnn.io.study import Study
from dmri_dcnn.pipelines.bundle_seq import sample_study
from dmri_dcnn.pipelines.cohort import Cohort, join_cohort, open_cohort
from dmri_dcnn.pipelines.fit_tensors import describe_tensors, fit_study_tensors
from dmri_dcnn.pipelines.import_profiles import import_profiles
from dmri_dcnn.pipelines.remembered import recall, remember
from dmri_dcnn.pipelines.scan_columns import with_scan_columns
from dmri_dcnn.pipelines.settings import GradientSettings, SequenceSettings, TensorSettings
from dmri_dcnn.pipelines.stage import RECORD, Outcome
from dmri_dcnn.pipelines.store import SEQUENCES

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Prepared:
    """A study whose sequences are current. ``failures`` are the scans that could not be fitted."""

    cohort: Cohort
    sequences: Path
    record: Record
    failures: dict[str, str]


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
        outcome, summarise = (
            fit_study_tensors(study, cohort, settings, jobs, force=force),
            describe_tensors,
        )
    else:
        from dmri_dcnn.pipelines.fit_odfs import (
            describe_odfs,
            fit_study_odfs,
        )  # DIPY is slow to import

        outcome, summarise = (
            fit_study_odfs(study, cohort, settings, jobs, force=force),
            describe_odfs,
        )
    for scan, message in outcome.failures.items():
        log.error("%s: %s", scan, message)
    if not outcome.records:
        raise InputError("No scan could be fitted.")
    if describe:
        summarise(list(outcome.records.values()))
    return outcome


def _settings_kind(data: str) -> type[GradientSettings]:
    return TensorSettings if data == "tensor" else GradientSettings


def last_fit_settings(study: Study, data: str) -> GradientSettings | None:
    return recall(study.folder / f"{data}s", _settings_kind(data))


def _archived(study: Study, data: str) -> Prepared | None:
    """The stored sequences of a study that has been taken away from its inputs."""
    folder = study.sequences_folder(data)
    if study.source.exists() or (record := read_record(folder / RECORD)) is None:
        return None
    log.warning("%s is not there, so the stored sequences are used unchecked.", study.source)
    scans = [Scan(*visit) for visit in record["scans"]]
    longitudinal = record.get("longitudinal", False)
    cohort = join_cohort(study, [replace(scan, longitudinal=longitudinal) for scan in scans], [])
    return Prepared(with_scan_columns(cohort, record["quality"]), folder / SEQUENCES, record, {})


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
    if settings is None and (archived := _archived(study, data)):
        return archived
    cohort, folder = open_cohort(study), study.sequences_folder(data)
    if study.kind == "profiles":
        if data != "tensor" or (settings and settings.nodes):
            raise InputError(
                "Profile tables hold no ODFs, and their nodes are fixed. Drop that option."
            )
        return Prepared(cohort, folder / SEQUENCES, import_profiles(study, cohort, force=force), {})

    kind, fit_settings = _settings_kind(data), last_fit_settings(study, data)
    settings = settings or recall(folder, SequenceSettings)
    if not from_scratch and (fit_settings is None or settings is None):
        needed = f"fit-{data}s" if fit_settings is None else f"bundle-seq --data {data}"
        raise InputError(
            f"This needs 'dmri-dcnn {needed}' first; 'dmri-dcnn run' does every stage."
        )
    fitted = fit_study(study, cohort, fit_settings or kind(), jobs, describe=fit_settings is None)
    settings = settings or SequenceSettings()
    record = sample_study(study, cohort, data, settings, fitted, jobs, force=force)
    remember(folder, settings)
    cohort = with_scan_columns(cohort, record["quality"])
    return Prepared(cohort, folder / SEQUENCES, record, fitted.failures)

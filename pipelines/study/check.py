"""Find every problem with a study's inputs at once, without fitting or writing anything."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from dmri_dcnn.diffusion.protocols import Acquisition, sort_protocols
from dmri_dcnn.diffusion.sequences import fill_missing
from dmri_dcnn.errors import InputError
from dmri_dcnn.inference.nuisance import confounding, scan_measures
from dmri_dcnn.io.datasets.scans import Scan
from dmri_dcnn.io.formats.tables import find_column
from dmri_dcnn.io.store.provenance import Record
from dmri_dcnn.io.store.study import SETTINGS, Study
from dmri_dcnn.listing import by_reason
from dmri_dcnn.pipelines.execution.workers import run_all
from dmri_dcnn.pipelines.study.check_scan import Findings, Problem, check_scan
from dmri_dcnn.pipelines.study.cohort import (
    EXCLUDED,
    Cohort,
    ScanFinder,
    bundle_names,
    design_for,
    find_scans,
    join_cohort,
    open_cohort,
    require_bundle,
)
from dmri_dcnn.pipelines.study.flags import protocols_message
from dmri_dcnn.pipelines.study.scan_columns import with_scan_columns
from dmri_dcnn.settings import TensorSettings
from dmri_dcnn.stats.design import DesignSpec


def _open(study: Study, found: Findings) -> Cohort | None:
    """The cohort, with those exclusions that are valid. None if it cannot be had at all."""
    with suppress(InputError):
        return open_cohort(study)
    valid, cohort = replace(study, exclude=[], exclude_bundles={}), None
    with found.attempt():
        cohort = open_cohort(valid)
    if cohort is None:
        return None
    finder, known = ScanFinder(cohort.found), bundle_names(cohort.found, cohort.profiles)
    for name in study.exclude:
        with found.attempt():
            finder.named(name)
            valid.exclude.append(name)
    for name, bundles in study.exclude_bundles.items():
        for bundle in bundles:
            with found.attempt():
                require_bundle(bundle, known)
                finder.named(name)
                valid.exclude_bundles.setdefault(name, []).append(bundle)
    with found.attempt():
        cohort = join_cohort(valid, cohort.found, cohort.profiles)
    return cohort


def _absences(cohort: Cohort) -> Iterator[tuple[str, dict[str, str]]]:
    """For each bundle, the scans that are known to lack it before any image is read, and why."""
    profiles = {bundle.name: bundle for bundle in cohort.profiles}
    for name in cohort.bundles:
        failed = {s.id: s.failed_bundles[name] for s in cohort.scans if name in s.failed_bundles}
        present, unusable = {scan.id for scan in cohort.scans if name in scan.bundles}, {}
        if name in profiles:
            present = {scan.id for scan in cohort.scans} & {*profiles[name].scans} - {*failed}
            rows = np.flatnonzero([scan in present for scan in profiles[name].scans])
            unusable = fill_missing(profiles[name].select(rows), "are unusable").left_out
        absent = {s.id: "no such bundle in the input" for s in cohort.scans if s.id not in present}
        yield name, absent | unusable | failed


def _check_membership(cohort: Cohort, found: Findings) -> None:
    if names := cohort.participants.scans_without_row:
        found.warn(f"Left out, with no row in the table: {', '.join(names)}.")
    if names := cohort.participants.rows_without_scan:
        found.warn(f"Rows without a scan: {', '.join(names)}.")
    for bundle, reasons in _absences(cohort):
        for reason, scans in by_reason(reasons).items():
            if reason != EXCLUDED:
                found.warn(f"{bundle} will be left out for {', '.join(scans)}: {reason}.")


def _check_protocols(scans: dict[str, Acquisition], data: str, found: Findings) -> dict[str, str]:
    """Returns each scan's protocol."""
    protocols = sort_protocols(scans)
    if len(protocols) > 1:
        found.warn(protocols_message(protocols))
    shells = {scan: Acquisition(own.shells, None, 1) for scan, own in scans.items()}
    if data == "odf" and len(sort_protocols(shells)) > 1:
        advice = f"Exclude all but one protocol in {SETTINGS}, or analyse tensors."
        found.fail(f"ODFs from different shells cannot be compared. {advice}")
    return {scan: name for name, members in protocols.items() for scan in members}


def _check_scans(
    scans: list[Scan], data: str, settings: TensorSettings, jobs: int | None, found: Findings
) -> dict[str, Record]:
    """Returns each scan's protocol and motion."""
    checked = run_all(partial(check_scan, settings, data), scans, jobs, "Checking scans")
    by_scan = {scan.id: own for scan, own in zip(scans, checked, strict=True)}
    found.problems += [problem for own in checked for problem in own.problems]
    acquired = {scan: own.acquisition for scan, own in by_scan.items() if own.acquisition}
    return {
        scan: {"protocol": protocol, "motion": by_scan[scan].motion}
        for scan, protocol in _check_protocols(acquired, data, found).items()
    }


def _check_question(study: Study, cohort: Cohort, spec: DesignSpec, found: Findings) -> None:
    known = len(found.problems)
    for name in (*spec.columns, *spec.categorical, *spec.continuous):
        with found.attempt():
            find_column(name, cohort.participants.table, study.participants)
    if len(found.problems) > known:
        return
    with found.attempt():
        design = design_for(study, cohort, spec)
        for scan, reason in design.left_out.items():
            found.warn(f"{scan} will be left out: {reason}.")
        for warning in confounding(design, *scan_measures({}, design, "tensor", ())):
            found.warn(warning)


def check_study(
    study: Study, data: str, settings: TensorSettings, spec: DesignSpec | None, jobs: int | None
) -> tuple[int, list[Problem]]:
    """The number of scans checked, and the problems with the errors first."""
    found = Findings()
    cohort, scans = _open(study, found), []
    if cohort:
        scans = cohort.scans
        _check_membership(cohort, found)
    elif study.kind != "profiles" and study.source.exists():
        with found.attempt():  # The table may be all that is wrong.
            scans = find_scans(study)
    if not scans:
        found.warn("The scans themselves cannot be checked until that is put right.")
    measured = {} if study.kind == "profiles" else _check_scans(scans, data, settings, jobs, found)
    if study.kind == "profiles" and data == "odf":
        found.fail("Profile tables hold no ODFs. Drop --data odf.")
    if cohort and spec:
        _check_question(study, with_scan_columns(cohort, measured), spec, found)
    return len(scans), sorted(found.problems, key=lambda problem: not problem.is_error)

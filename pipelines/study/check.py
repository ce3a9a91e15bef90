"""Find every problem with a study's inputs at once, without fitting or writing anything."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from dmri_dcnn.diffusion.protocols import Acquisition, sort_protocols
from dmri_dcnn.inference.nuisance import adjustment
from dmri_dcnn.io.datasets.scans import Scan
from dmri_dcnn.io.profiles.bundles import Profiles
from dmri_dcnn.io.store.sidecars import Json
from dmri_dcnn.io.store.study import SETTINGS, Study
from dmri_dcnn.listing import by_reason
from dmri_dcnn.pipelines.study.check_scan import Findings, Problem, check_scan
from dmri_dcnn.pipelines.study.cohort import EXCLUDED, Cohort, find_scans, join_cohort, open_cohort
from dmri_dcnn.pipelines.study.flags import protocols_message
from dmri_dcnn.pipelines.study.scan_columns import with_scan_columns
from dmri_dcnn.pipelines.study.workspace import Workspace
from dmri_dcnn.settings import PermtestSettings, TensorSettings
from dmri_dcnn.stats.design import DesignSpec


def _open(study: Study, findings: Findings) -> Cohort | None:
    """Return the cohort with those exclusions that are valid, or None if it cannot be had."""
    cohort = None
    with findings.attempt():
        cohort = open_cohort(replace(study, exclude=[], exclude_bundles={}))
    if cohort is None:
        return None
    read = Profiles(cohort.listed, cohort.profiles, cohort.offer)
    join = partial(join_cohort, read, cohort.participants)
    scans, bundles = [], dict[str, list[str]]()
    for name in study.exclude:
        with findings.attempt():
            join([name])
            scans.append(name)
    for name, bundle in ((n, b) for n, names in study.exclude_bundles.items() for b in names):
        with findings.attempt():
            join([], {name: [bundle]})
            bundles.setdefault(name, []).append(bundle)
    with findings.attempt():
        cohort = join(scans, bundles)
    return cohort


def _check_membership(cohort: Cohort, measures: Sequence[str], findings: Findings) -> None:
    """Warn of the scans that are known to lack a row or a bundle before any image is read."""
    for warning in cohort.participants.unmatched:
        findings.warn(warning)
    for name in measures if not cohort.profiles else ():
        lacking = [scan.id for scan in cohort.scans if name not in scan.maps]
        if lacking and name in cohort.offer.scalars:
            findings.warn(f"{', '.join(lacking)} will be left out, for having no map of {name}.")
    absences = {
        profile.name: cohort.filled(profile, measures).left_out for profile in cohort.profiles
    }
    for name in cohort.bundles:
        tracked = [scan.id for scan in cohort.scans if name in scan.bundles]
        reasons = absences.get(name, {} if cohort.profiles else cohort.absent(name, tracked, {}))
        for reason, scans in by_reason(reasons).items():
            if reason != EXCLUDED:
                findings.warn(f"{name} will be left out for {', '.join(scans)}: {reason}.")


def _check_protocols(
    scans: dict[str, Acquisition], data: str, findings: Findings
) -> dict[str, str]:
    """Return each scan's protocol."""
    protocols = sort_protocols(scans)
    if len(protocols) > 1:
        findings.warn(protocols_message(protocols))
    shells = {scan: Acquisition(known.shells, None, 1) for scan, known in scans.items()}
    if data == "odf" and len(sort_protocols(shells)) > 1:
        advice = f"Exclude all but one protocol in {SETTINGS}, or analyse tensors."
        findings.fail(f"ODFs from different shells cannot be compared. {advice}")
    return {scan: name for name, members in protocols.items() for scan in members}


def _check_scans(
    study: Workspace,
    scans: list[Scan],
    data: str,
    measures: Sequence[str],
    settings: TensorSettings,
    findings: Findings,
) -> dict[str, Json]:
    """Return each scan's protocol and motion."""
    work, named = partial(check_scan, settings, data, measures), {scan.id: scan for scan in scans}
    checked = study.executor.map("Checking scans", work, named).results
    findings.problems += [problem for scan in checked.values() for problem in scan.problems]
    acquired = {name: scan.acquisition for name, scan in checked.items() if scan.acquisition}
    return {
        scan: {"protocol": protocol, "motion": checked[scan].motion}
        for scan, protocol in _check_protocols(acquired, data, findings).items()
    }


def _check_design(cohort: Cohort, spec: DesignSpec, findings: Findings) -> None:
    known = len(findings.problems)
    for name in (*spec.columns, *spec.categorical, *spec.continuous):
        with findings.attempt():
            cohort.participants.column(name)
    if len(findings.problems) == known:
        with findings.attempt():
            design = cohort.design(spec)
            for scan, reason in design.left_out.items():
                findings.warn(f"{scan} will be left out: {reason}.")
            for warning in adjustment(design, {}, PermtestSettings())[1]:
                findings.warn(warning)


def check_study(
    study: Workspace,
    data: str,
    measures: Sequence[str],
    settings: TensorSettings,
    spec: DesignSpec | None,
) -> tuple[int, list[Problem]]:
    """Return the number of scans checked, and the problems with the errors first."""
    findings, has_scans = Findings(), study.kind != "profiles"
    cohort, scans = _open(study, findings), []
    if cohort:
        scans = cohort.scans
        with findings.attempt():
            measures = cohort.offer.choose(measures)
            _check_membership(cohort, measures, findings)
    elif has_scans and study.source.exists():
        with findings.attempt():  # The table may be all that is wrong.
            scans = find_scans(study)
    if not scans:
        findings.warn("The scans themselves cannot be checked until that is put right.")
    measured = _check_scans(study, scans, data, measures, settings, findings) if has_scans else {}
    if not has_scans and data == "odf":
        findings.fail("Profile tables hold no ODFs. Drop --data odf.")
    if cohort and spec:
        _check_design(with_scan_columns(cohort, measured), spec, findings)
    return len(scans), sorted(findings.problems, key=lambda problem: not problem.is_error)

"""From a cohort's sequences and a design to the results of a test."""

import logging
from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from dmri_dcnn.errors import UnusableBundleError
from dmri_dcnn.inference.bundle import BundleTest
from dmri_dcnn.inference.family import Runner, run_family
from dmri_dcnn.inference.nuisance import NOISE_NOTES, adjustment, noise_in_other_bundles
from dmri_dcnn.inference.statistics import DCNN_SHARE
from dmri_dcnn.io.store.ownership import require_ours
from dmri_dcnn.io.store.results import (
    FILES,
    REPORT,
    RESULTS,
    TABLES,
    Results,
    ResultsRecord,
    selection,
    write_results,
)
from dmri_dcnn.io.store.sidecars import Fingerprint
from dmri_dcnn.pipelines.execution.executor import Executor
from dmri_dcnn.pipelines.execution.job import Job
from dmri_dcnn.pipelines.execution.workers import one_thread_each
from dmri_dcnn.pipelines.permtest.jobs import run_as_jobs
from dmri_dcnn.pipelines.permtest.subjects import subjects_table
from dmri_dcnn.pipelines.sequences.current import Sequences
from dmri_dcnn.pipelines.study.cohort import warn_of_left_out
from dmri_dcnn.pipelines.study.workspace import Workspace
from dmri_dcnn.settings import PermtestSettings
from dmri_dcnn.stats.design import DesignSpec
from dmri_dcnn.stats.profile import for_sample
from dmri_dcnn.training.devices import resolve_device, workers_for

log = logging.getLogger(__name__)


@one_thread_each()
def analyse(
    sequences: Sequences,
    spec: DesignSpec,
    settings: PermtestSettings,
    executor: Executor,
    keep_in: Path | None = None,
    force: bool = False,
) -> Results:
    """Test the bundles. No file is written, unless each bundle's test is to be kept in a folder."""
    if executor.slurm is None:  # The host that submits jobs need not have their GPU.
        settings = replace(settings, device=str(resolve_device(settings.device)))
        executor = replace(executor, jobs=workers_for(settings.device, executor.jobs))
    every_bundle, sequences = sequences, sequences.only(settings.bundles)
    cohort, stages = sequences.cohort, sequences.record
    design = cohort.design(spec, skip=sequences.failures)
    for note in design.notes:
        log.info("%s", note)
    warn_of_left_out(cohort.left_out | design.left_out)
    technical, warnings = adjustment(design, stages["quality"], settings)
    if technical.shape[1]:
        log.info("Adjusting for each scan's %s.", ", ".join(technical))
    noise = {}
    measured = any(scan["snr"] for scan in stages["quality"].values())
    if "noise" in settings.nuisance and settings.test != "profile" and not measured:
        noise = noise_in_other_bundles(every_bundle, design.table.index)
        log.info("%s", NOISE_NOTES[bool(noise)])
    for warning in warnings:
        log.warning("%s", warning)

    run: Runner = partial(
        executor.map, "Testing bundles", BundleTest.run, tolerated=UnusableBundleError
    )
    if keep_in:
        run = partial(run_as_jobs, executor, keep_in, sequences.content, force)
    scans = {name: sequences.scans(name) for name in sequences.members}
    family = run_family(design, scans, sequences.load, settings, technical.to_numpy(), noise, run)

    tested, smallest = list(family.nulls["joint"]), family.pvalues["p_min"].max()
    subjects = subjects_table(sequences, design, family.left_out)
    log.log(
        logging.WARNING if smallest > 0.05 else logging.INFO,
        "p_fwe and q are corrected over %d bundle(s), and nodes.tsv over their %d nodes. "
        "The smallest p attainable in all is %.3g.",
        *(len(tested), len(family.nodes), smallest),
    )
    record: ResultsRecord = {
        "options": asdict(design.spec) | asdict(settings),
        "seed": settings.seed,
        "levels": design.levels,
        "notes": design.notes,
        "scheme": "Dekker: the predictor's residuals are permuted, and the score is studentised",
        "scan_covariates": list(technical),
        "dcnn_share": for_sample(DCNN_SHARE, len(design.blocks)),
        "measures": list(sequences.measures),
        "noise_from_other_bundles": bool(noise),
        "failed_scans": sorted(sequences.failures),
        "sequences_key": stages.get("key", ""),
        "family": {
            "pvalues.tsv": tested,
            "nodes.tsv": f"all {len(family.nodes)} nodes of those bundles",
        },
        "first_and_last_node": {name: stages["ends"].get(name) for name in tested},
    }
    tables = family.pvalues, family.nodes, subjects, family.measures, family.overall
    return Results(*tables, family.nulls, record)


def store(results: Results, inputs: Mapping[str, Fingerprint], out: Path) -> Results:
    """Write results to a folder. Other results there, and their report, move aside."""
    write, kept = partial(write_results, results), (out / REPORT, out / RESULTS)
    content = results.record, *(getattr(results, name) for name in TABLES)
    Job("test", out / RESULTS, results.record["options"], inputs, write, content, kept).result()
    log.info("Results are in %s.", out)
    return replace(results, folder=out)


def permtest(
    study: Workspace,
    sequences: Sequences,
    spec: DesignSpec,
    settings: PermtestSettings,
    out: Path | None,
    force: bool,
) -> Results:
    """Test a study, keeping each bundle's work, and store the results; by default in the study."""
    named = replace(sequences.cohort.spelled(spec), person=spec.person)
    skip = "group", "data", "device"
    out = out or study.results_folder([named.group, settings.data], (named, settings), skip)
    require_ours(out / RESULTS, FILES)
    kept = study.work_folder("tests", out)
    results = analyse(sequences, spec, settings, study.executor, kept, force)
    results.record["selection"] = selection(study)
    return store(results, sequences.inputs, out)

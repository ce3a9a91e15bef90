"""From a study's sequences and a question to a folder of results."""

import logging
import os
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import pandas as pd

from dmri_dcnn.diffusion.outliers import TURNED
from dmri_dcnn.errors import InputError
from dmri_dcnn.inference.bundle import DCNN_SHARE
from dmri_dcnn.inference.nuisance import scan_measures, warn_of_confounding
from dmri_dcnn.io.store.provenance import fingerprint, read_record
from dmri_dcnn.io.store.results import require_room_for_results, write_results
from dmri_dcnn.io.store.sequences import read_bundle, read_membership
from dmri_dcnn.io.store.study import Study
from dmri_dcnn.pipelines.execution.environment import one_thread_each
from dmri_dcnn.pipelines.execution.executor import current_sharing, stop_if_shard
from dmri_dcnn.pipelines.execution.job import RECORD
from dmri_dcnn.pipelines.permtest.accounting import UNTESTED, selection, subjects_table
from dmri_dcnn.pipelines.permtest.family import Family, run_family
from dmri_dcnn.pipelines.permtest.jobs import SEQUENCES_CHANGED
from dmri_dcnn.pipelines.sequences.prepare import Prepared
from dmri_dcnn.pipelines.study.cohort import chosen_bundles, design_for, warn_of_left_out
from dmri_dcnn.pipelines.study.naming import results_folder
from dmri_dcnn.settings import PermtestSettings
from dmri_dcnn.stats.design import DesignSpec
from dmri_dcnn.training.devices import resolve_device, workers_for

log = logging.getLogger(__name__)


def _mention_flags(subjects: pd.DataFrame) -> None:
    flagged = subjects[subjects["included"] == "yes"].dropna(subset="flags")
    flagged = flagged[flagged["flags"] != TURNED]
    if len(flagged):
        kinds = sorted({*flagged["flags"].str.split(", ").explode()} - {TURNED})
        log.warning(
            "%d scan(s) were tested with quality flags (%s); subjects.tsv lists them.",
            flagged["participant_id"].nunique(),
            ", ".join(kinds),
        )


def _kept_tests(study: Study, out: Path) -> Path:
    """Someone else's study can be tested too, with --out."""
    return study.folder / "tests" if os.access(study.folder, os.W_OK) else out / "tests"


@one_thread_each()
def permtest(
    study: Study,
    prepared: Prepared,
    spec: DesignSpec,
    settings: PermtestSettings,
    out: Path | None,
    jobs: int | None,
    *,
    force: bool = False,
) -> tuple[pd.DataFrame, Path]:
    """Run the test and write its results. Returns the table of p-values, and their folder."""
    if current_sharing().slurm is None:  # The host that submits jobs need not have their GPU.
        settings = replace(settings, device=str(resolve_device(settings.device)))
        jobs = workers_for(settings.device, jobs)
    if out:
        require_room_for_results(out)
    inputs = {"participants": prepared.participants, "sequences": fingerprint(prepared.sequences)}
    cohort, record = prepared.cohort, prepared.record
    membership = read_membership(prepared.sequences)
    names = chosen_bundles(settings.bundles, list(membership))
    design = design_for(study, cohort, spec, skip=prepared.failures)
    asked = replace(design.spec, person=spec.person), settings
    out = out or results_folder(
        study, [design.spec.group, settings.data], asked, skip=("group", "data", "device")
    )
    for note in design.notes:
        log.info("%s", note)
    warn_of_left_out(cohort.left_out | design.left_out)

    measures, technical = scan_measures(record["quality"], design, settings.data, settings.nuisance)
    adjusted = warn_of_confounding(design, measures, technical)
    absent = {
        name: membership[name].left_out
        | {s.id: s.failed_bundles[name] for s in cohort.scans if name in s.failed_bundles}
        for name in names
    }
    present = {
        name: [scan for scan in membership[name].scans if scan not in absent[name]]
        for name in names
    }
    if membership[names[0]].kind == "scalar":
        log.info("The table holds FA only, so the test runs on flat geometry.")
    results = run_family(
        Family(
            design,
            present,
            partial(read_bundle, prepared.sequences),
            settings,
            technical.to_numpy(),
        ),
        jobs,
        _kept_tests(study, out),
        force=force,
    )

    stop_if_shard()
    if (read_record(prepared.sequences.with_name(RECORD)) or {}).get("key") != record["key"]:
        raise InputError(SEQUENCES_CHANGED)
    tested = list(results.nulls["joint"])
    for name in names:
        stored = {*membership[name].scans}
        unknown = {
            scan: "not in the stored sequences" for scan in design.table.index if scan not in stored
        }
        absent[name] = unknown | absent[name] | results.left_out.get(name, {})
        if name not in tested:
            absent[name] = dict.fromkeys(present[name], UNTESTED) | absent[name]
    subjects = subjects_table(cohort, design, record, absent)
    _mention_flags(subjects)
    write_results(
        out,
        {"pvalues": results.pvalues, "nodes": results.nodes, "subjects": subjects},
        results.nulls,
        asdict(design.spec) | asdict(settings),
        inputs,
        seed=settings.seed,
        levels=design.levels,
        notes=design.notes,
        scheme="Dekker: the predictor's residuals are relabelled, and the score is studentised",
        scan_covariates=adjusted,
        dcnn_share=DCNN_SHARE,
        selection=selection(study),
        failed_scans=sorted(prepared.failures),
        sequences_key=record["key"],
        family={
            "pvalues.tsv": tested,
            "nodes.tsv": f"all {len(results.nodes)} nodes of those bundles",
        },
        first_and_last_node={name: record["ends"].get(name) for name in tested},
    )
    smallest = results.pvalues["p_min"].max()
    log.log(
        logging.WARNING if smallest > 0.05 else logging.INFO,
        "p_fwe and q are corrected over %d bundle(s), and nodes.tsv over their %d nodes. "
        "The smallest p attainable in all is %.3g.",
        len(tested),
        len(results.nodes),
        smallest,
    )
    log.info("Results are in %s.", out)
    return results.pvalues, out

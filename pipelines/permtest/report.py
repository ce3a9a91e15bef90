"""Write the report of a folder of results, provided that they are still true of the study."""

from collections.abc import Callable, Sequence
from dataclasses import fields
from pathlib import Path

import pandas as pd

from dmri_dcnn.errors import InputError
from dmri_dcnn.inference.nuisance import confounding, scan_measures
from dmri_dcnn.io.store.provenance import Record, fingerprint
from dmri_dcnn.io.store.report import figure_stem, write_report
from dmri_dcnn.io.store.results import StoredResults, read_results, still_holding
from dmri_dcnn.io.store.sequences import read_membership
from dmri_dcnn.io.store.study import SETTINGS, Study
from dmri_dcnn.listing import listing
from dmri_dcnn.pipelines.permtest.accounting import selection
from dmri_dcnn.pipelines.sequences.prepare import Prepared
from dmri_dcnn.pipelines.study.cohort import design_for
from dmri_dcnn.pipelines.study.flags import Flag, stored_flags
from dmri_dcnn.report.analysis import Analysis
from dmri_dcnn.report.page import render
from dmri_dcnn.stats.design import DesignSpec


def _has_changed(record: Record, role: str, path: Path) -> bool:
    then = record["inputs"][role]
    return fingerprint(path, then)["sha256"] != then["sha256"]


def _current_sequences(
    study: Study, folder: Path, record: Record, prepare: Callable[[str], Prepared]
) -> Prepared:
    def stale(what: str) -> InputError:
        return InputError(
            f"The results in {folder} are out of date: {what} changed after the test. Run it again."
        )

    # These come first because preparing may have scans to fit.
    if _has_changed(record, "participants", study.participants):
        raise stale(study.participants.name)
    if selection(study) != record["selection"]:
        raise stale(f"the choice of scans in {SETTINGS}")
    prepared = prepare(record["options"]["data"])
    if prepared.record["key"] != record["sequences_key"] or _has_changed(
        record, "sequences", prepared.sequences
    ):
        raise stale("the study's data, or the options of a stage,")
    return prepared


def _analysis(study: Study, prepared: Prepared, results: StoredResults) -> Analysis:
    options = results.record["options"]
    spec = DesignSpec(**{field.name: options[field.name] for field in fields(DesignSpec)})
    design = design_for(study, prepared.cohort, spec, skip=results.record["failed_scans"])
    measures, technical = scan_measures(
        prepared.record["quality"], design, options["data"], options["nuisance"]
    )
    included = results.subjects[results.subjects["included"] == "yes"]
    unadjusted = [
        name
        for name, scans in included.groupby("bundle")["participant_id"]
        if design.restrict(
            design.table.index.isin(scans), technical.to_numpy()
        ).model.technical.shape[1]
        < technical.shape[1]
    ]
    return Analysis(
        record=results.record,
        stages=prepared.record,
        source=study.kind,
        kind=read_membership(prepared.sequences)[included["bundle"].iloc[0]].kind,
        pvalues=results.pvalues,
        nodes=results.nodes,
        subjects=results.subjects,
        nulls=results.nulls,
        design=design,
        flags=pd.DataFrame(stored_flags(prepared.record), columns=Flag._fields),
        warnings=list(confounding(design, measures, technical)),
        unadjusted=unadjusted,
        checked=study.source.exists(),
    )


def report(
    study: Study, folder: Path, prepare: Callable[[str], Prepared], close_ups: Sequence[str] = ()
) -> Path:
    """Returns the page's path. ``prepare`` gives the current sequences of ``tensor`` or ``odf``."""
    results = read_results(folder)
    tested = list(results.nulls["joint"])
    for name in close_ups:
        if name not in tested:
            raise InputError(f"{folder} has no test of '{name}'. It has: {listing(tested, 80)}.")
    prepared = _current_sequences(study, folder, results.record, prepare)
    page, pictures = render(_analysis(study, prepared, results), list(dict.fromkeys(close_ups)))
    figures = {
        f"{figure_stem(picture.name)}.{suffix}": content
        for picture in pictures
        for suffix, content in (("png", picture.png), ("pdf", picture.pdf))
    }
    with still_holding(folder, results):
        return write_report(folder, page, figures)

"""Write the report of a folder of results, provided that they are still true of the study."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import pandas as pd

from dmri_dcnn.errors import InputError
from dmri_dcnn.inference.nuisance import adjustment
from dmri_dcnn.io.store.atomic import sole_writer
from dmri_dcnn.io.store.ownership import set_aside
from dmri_dcnn.io.store.results import REPORT, RESULTS, Results, read_results, selection
from dmri_dcnn.io.store.sidecars import Sidecar, content_of, fingerprint, parse_sidecar
from dmri_dcnn.io.store.study import SETTINGS, Study, file_name
from dmri_dcnn.kinds import kind_of
from dmri_dcnn.listing import listing
from dmri_dcnn.pipelines.execution.job import Job
from dmri_dcnn.pipelines.sequences.current import Sequences
from dmri_dcnn.pipelines.study.flags import Flag
from dmri_dcnn.report.analysis import Analysis
from dmri_dcnn.settings import PermtestSettings, take
from dmri_dcnn.stats.design import DesignSpec

PAGE = "report.html"

Update = Callable[[str, tuple[str, ...]], Sequences]
"""Gives the study's current sequences, for the options --data and --measures."""


def _data_of(record: Sidecar) -> tuple[str, tuple[str, ...]]:
    return record["options"]["data"], tuple(record["options"].get("measures", ()))


def _what_changed(study: Study, results: Results, update: Update) -> str | None:
    record, then = results.record, {k: f["sha256"] for k, f in results.record["inputs"].items()}
    # These come first because updating may have scans to fit.
    if fingerprint(study.participants)["sha256"] != then.get("participants"):
        return study.participants.name
    if selection(study) != record.get("selection"):
        return f"the choice of scans in {SETTINGS}"
    sequences = update(*_data_of(record))
    now = sequences.inputs | sequences.cohort.tables
    same = then.items() <= {(role, file["sha256"]) for role, file in now.items()}
    # Only the key tells of the scans' measures, such as their motion.
    same &= not sequences.record["quality"] or sequences.record["key"] == record["sequences_key"]
    return None if same else "the study's data, or the options of a stage,"


def _belong_to(study: Study, folder: Path) -> bool:
    """Return whether a folder's results are this study's, by their place or by what they read."""
    place = folder.resolve()
    if place.parent.name == "results" and (place.parents[1] / SETTINGS).is_file():
        return place.parents[1] == study.folder
    inputs = (parse_sidecar(folder / RESULTS) or {}).get("inputs", {})
    read = {role: Path(file["path"]) for role, file in inputs.items()}
    if "sequences" in read:
        return read["sequences"].is_relative_to(study.folder / "sequences")
    return read.pop("participants", None) == study.participants and all(
        path.is_relative_to(study.source) for path in read.values()
    )


def _write(
    study: Study, sequences: Sequences, results: Results, close_ups: Sequence[str], out: Path
) -> Sidecar:
    from dmri_dcnn.report.page import render  # matplotlib is slow to load

    options = dict(results.record["options"])
    design = sequences.cohort.design(take(DesignSpec, options), results.record["failed_scans"])
    settings = take(PermtestSettings, options)
    technical, warnings = adjustment(design, sequences.record["quality"], settings)
    included = results.subjects[results.subjects["included"] == "yes"]
    models = {
        name: design.restrict(design.table.index.isin(scans), technical.to_numpy()).model
        for name, scans in included.groupby("bundle")["participant_id"]
    }
    analysis = Analysis(
        **{name: value for name, value in vars(results).items() if name != "folder"},
        stages=sequences.record,
        source=study.kind,
        kind=kind_of(sequences.load(included["bundle"].iloc[0])),
        design=design,
        flags=pd.DataFrame(sequences.record["flags"], columns=Flag._fields),
        warnings=warnings,
        unadjusted=[n for n, m in models.items() if m.technical.shape[1] < technical.shape[1]],
        checked=study.source.exists(),
    )
    page, pictures = render(analysis, list(dict.fromkeys(close_ups)))
    (out / PAGE).write_text(page, encoding="utf-8")
    (out / "figures").mkdir()
    for picture in pictures:
        picture.save(out / "figures" / file_name(picture.name, 129))
    return {}


def write_report(
    study: Study,
    folder: Path,
    update: Update,
    close_ups: Sequence[str] = (),
    force: bool = True,
) -> Path:
    """Write the report, and return its path. That of results which are out of date moves aside."""
    with sole_writer(folder / RESULTS):
        try:
            results = read_results(folder)
            if changed := _what_changed(study, results, update):
                raise InputError(
                    f"The results in {folder} are out of date: {changed} changed after the test. "
                    f"Run it again; or if they are another study's, name that with --study."
                )
        except InputError:
            if _belong_to(study, folder):
                set_aside(folder / RESULTS, [folder / REPORT])
            raise
        tested = list(results.nulls["joint"])
        for name in (name for name in close_ups if name not in tested):
            raise InputError(f"{folder} has no test of '{name}'. It has: {listing(tested, 80)}.")
        write = partial(_write, study, update(*_data_of(results.record)), results, close_ups)
        content = (content_of(results.record),)
        Job("presentation", folder / REPORT, {}, {}, write, content).result(force)
    return folder / PAGE

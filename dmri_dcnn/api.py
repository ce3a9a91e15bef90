"""The Python API. Keywords are the options of ``dmri-dcnn permtest``, which itself calls this."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dmri_dcnn.errors import InputError
from dmri_dcnn.io.profiles.frames import read_frames
from dmri_dcnn.io.store.results import Results
from dmri_dcnn.io.store.study import read_study
from dmri_dcnn.pipelines.execution.executor import Executor
from dmri_dcnn.pipelines.permtest.report import write_report
from dmri_dcnn.pipelines.sequences.current import (
    current_cohort,
    current_sequences,
    in_memory,
)
from dmri_dcnn.pipelines.study.cohort import Cohort, join_cohort
from dmri_dcnn.pipelines.study.scan_columns import needs_scan_columns
from dmri_dcnn.pipelines.study.workspace import Workspace
from dmri_dcnn.settings import PermtestSettings, take
from dmri_dcnn.stats.design import DesignSpec

__all__ = ["Results", "Study", "open_study", "permutation_test"]

log = logging.getLogger(__name__)

_DEFAULTS = {f.name: f.default for kind in (DesignSpec, PermtestSettings) for f in fields(kind)}


def _parse(options: Mapping[str, Any]) -> tuple[DesignSpec, PermtestSettings]:
    """Check the keywords. A list may also be given as one name, or as names with commas."""
    parsed = {name: value for name, value in options.items() if value is not None}
    for name, value in parsed.items():
        if name not in _DEFAULTS:
            raise InputError(f"There is no option '{name}'. There are: {', '.join(_DEFAULTS)}.")
        if isinstance(_DEFAULTS[name], tuple):
            many = list(value) if isinstance(value, Iterable) else value
            names = value.split(",") if isinstance(value, str) else np.ravel(many)
            parsed[name] = tuple(str(word).strip() for word in names)
    if parsed.get("nuisance") == ("none",):
        parsed["nuisance"] = ()
    return take(DesignSpec, parsed), take(PermtestSettings, parsed)


def _with_levels_of(cohort: Cohort, spec: DesignSpec) -> DesignSpec:
    """Spell levels that are numbers as the table does, where 1.0 may be 1."""
    if not spec.levels:
        return spec
    cells = cohort.participants.table[cohort.participants.column(spec.group)].dropna()
    numbers, levels = pd.to_numeric(cells, errors="coerce"), []
    for level in spec.levels:
        equal = [*cells[numbers == pd.to_numeric(level, errors="coerce")]]
        levels.append(equal[0] if equal and level not in equal else level)
    return replace(spec, levels=tuple(levels))


def permutation_test(
    profiles: pd.DataFrame | Mapping[str, np.ndarray | pd.DataFrame],
    participants: pd.DataFrame,
    *,
    group: str,
    id_column: str | None = None,
    out: str | PathLike | None = None,
    jobs: int | None = 1,
    **options: Any,
) -> Results:
    """Test which bundles differ between groups, from data in memory.

    Parameters
    ----------
    profiles
        A long table, as ``init --profiles`` reads; or by bundle, an array in the participants' row
        order. Arrays are one measure (scans, nodes), the ``measures`` (scans, nodes, measures),
        tensors (scans, nodes, 3, 3), or with ``data="odf"`` square-root ODFs (scans, nodes, 362).
        NaN is missing. A DataFrame of scans by nodes is matched by the IDs in its index.
    participants
        One row per scan or person, with the IDs in a column or in the index.
    group
        The column of groups to compare, or of a continuous predictor.
    out
        A folder to write the results to. Without it, no file is written.
    jobs
        The number of processes; None for every usable core.
    **options
        The command's other options, such as ``covariates=["age"]`` or ``permutations=999``.

    Raises
    ------
    InputError
        With the command's message, if the data or an option cannot be used.
    """
    from dmri_dcnn.pipelines.permtest.run import analyse, store  # torch is slow to load

    spec, settings = _parse({"group": group, **options})
    read, joined, spec = read_frames(profiles, participants, id_column, spec, settings)
    cohort = join_cohort(read, joined)
    sequences = in_memory(cohort, cohort.measures(settings.data, settings.measures))
    results = analyse(sequences, _with_levels_of(cohort, spec), settings, Executor(jobs))
    return store(results, {}, Path(out)) if out else results


@dataclass(frozen=True)
class Study:
    """A study's folder. Each call reads its inputs anew, and updates any stage that is stale."""

    folder: Path
    executor: Executor

    @property
    def participants(self) -> pd.DataFrame:
        """One row per scan that is not excluded, with its ID first. Numbers are read as numbers."""
        cohort = current_cohort(Workspace.open(self.folder, self.executor))
        table = cohort.participants.table.loc[[scan.id for scan in cohort.scans]]
        numbers = table.apply(pd.to_numeric, errors="coerce")
        table = table.assign(**numbers.loc[:, numbers.count() == table.count()])
        table = table.drop(columns="participant_id", errors="ignore")
        return table.rename_axis("participant_id").reset_index()

    def sequences(
        self, data: str = "tensor", measures: Sequence[str] = ()
    ) -> dict[str, np.ndarray]:
        """Return by bundle the points (scans, nodes, ...), in the order of `participants`.

        A scan that lacks the bundle is NaN, and so is a node that was dropped or filled in.
        Scalar ``measures`` lie along the last axis, in the order in which they are named.
        """
        study, arrays = Workspace.open(self.folder, self.executor), {}
        wanted = _parse({"group": "", "data": data, "measures": measures})[1].measures
        sequences = current_sequences(study, data, wanted, store=False)
        ids = pd.Index([scan.id for scan in sequences.cohort.scans])
        for bundle in sequences:
            points = np.full((len(ids), bundle.nodes[-1] + 1, *bundle.points.shape[2:]), np.nan)
            rows, columns = np.nonzero(np.asarray(bundle.measured))
            cells = ids.get_indexer(bundle.scans)[rows], bundle.nodes[columns]
            points[cells] = bundle.points[rows, columns]
            if bundle.kind == "scalar" and wanted:
                order = [sequences.cohort.offer.choose([name])[0] for name in wanted]
                points = points[..., [list(bundle.measures).index(name) for name in order]]
            arrays[bundle.name] = points
        return arrays

    def permtest(
        self,
        *,
        group: str,
        out: str | PathLike | None = None,
        save: bool = False,
        report: bool = False,
        from_scratch: bool = False,
        force: bool = False,
        **options: Any,
    ) -> Results:
        """Test which bundles differ between groups, as ``dmri-dcnn permtest`` does.

        Parameters
        ----------
        out, save
            Write the results to this folder, or to the command's usual one. Then each bundle's
            test is kept too, and is used again unless ``force``.
        report
            Save the results, and write their report.html.
        from_scratch
            Also run the stages that have never run, as ``dmri-dcnn run`` does.
        group, **options
            As for `permutation_test`.
        """
        spec, settings = _parse({"group": group, **options})
        study, save = Workspace.open(self.folder, self.executor), save or report or bool(out)
        if from_scratch and study.source.exists() and not needs_scan_columns(spec):
            # A mistyped column should not cost the fitting.
            study.cohort.design(_with_levels_of(study.cohort, spec))
        sequences = current_sequences(
            study, settings.data, settings.measures, from_scratch=from_scratch, store=save
        )
        spec = _with_levels_of(sequences.cohort, spec)

        from dmri_dcnn.pipelines.permtest.run import analyse, permtest  # torch is slow to load

        if not save:
            return analyse(sequences, spec, settings, self.executor)
        results = permtest(study, sequences, spec, settings, Path(out) if out else None, force)
        if report and results.folder:
            page = write_report(study, results.folder, lambda *_: sequences, force=force)
            log.info("The report is %s.", page)
        return results


def open_study(folder: str | PathLike = ".", *, jobs: int | None = None) -> Study:
    """Open a study that ``dmri-dcnn init`` has made. ``jobs`` is as for the commands."""
    return Study(read_study(Path(folder)).folder, Executor(jobs))

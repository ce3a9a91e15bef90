"""Sequences from a study's profile tables."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from dmri_dcnn.diffusion.sequences import BundleSequences, fill_missing
from dmri_dcnn.io.profiles.sources import find_profiles
from dmri_dcnn.io.store.content import content_key
from dmri_dcnn.io.store.provenance import Record
from dmri_dcnn.io.store.study import Study
from dmri_dcnn.pipelines.execution.job import Job
from dmri_dcnn.pipelines.sequences.store import cohort_key, store_sequences
from dmri_dcnn.pipelines.study.cohort import Cohort


def import_profiles(study: Study, cohort: Cohort, *, force: bool = False) -> Record:

    def bundles() -> Iterator[BundleSequences]:
        for bundle in cohort.profiles:
            failed = {
                s.id: s.failed_bundles[bundle.name]
                for s in cohort.scans
                if bundle.name in s.failed_bundles
            }
            wanted = {scan.id for scan in cohort.scans} - {*failed}
            kept = bundle.select(np.flatnonzero([scan in wanted for scan in bundle.scans]))
            absent = dict.fromkeys(sorted(wanted - {*kept.scans}), "no such bundle in the input")
            yield fill_missing(
                replace(kept, left_out=absent | failed), "are missing or not positive"
            )

    # The names count too: they tell whose each file is.
    files = find_profiles(study.source, study.suffix).files
    inputs = {
        "profiles" if path == study.source else f"profiles {path.relative_to(study.source)}": path
        for path in files
    }
    counts = {bundle.name: len(bundle.nodes) for bundle in cohort.profiles}
    job = Job(
        study.sequences_folder("tensor"),
        # The files were read earlier, and may have changed since; what was read decides.
        {
            "cohort": cohort_key(cohort),
            "suffix": study.suffix,
            "read": content_key(cohort.profiles),
        },
        inputs,
        lambda out: store_sequences(out, cohort, bundles()) | {"table_nodes": counts},
    )
    return job.result(force=force)

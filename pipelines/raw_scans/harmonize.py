"""Learn each site's scale maps from reference scans, and show what they do."""

import logging
from collections.abc import Collection
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dmri_dcnn.diffusion.rish import learn_scales, site_means
from dmri_dcnn.errors import InputError
from dmri_dcnn.io.formats.images import write_image
from dmri_dcnn.io.formats.tables import write_table
from dmri_dcnn.io.store.options import recall, remember
from dmri_dcnn.io.store.ownership import remove_outputs
from dmri_dcnn.io.store.sidecars import Sidecar
from dmri_dcnn.io.store.signals import read_signal
from dmri_dcnn.io.store.study import Study
from dmri_dcnn.listing import listing
from dmri_dcnn.pipelines.execution.job import RECORD, Job
from dmri_dcnn.pipelines.raw_scans.references import References, choose_references
from dmri_dcnn.pipelines.raw_scans.resample_study import Resampled
from dmri_dcnn.pipelines.study.workspace import Workspace
from dmri_dcnn.settings import HarmonizeSettings
from dmri_dcnn.stats.columns import AGE

STAGE, SCALES, SUMMARY = "harmonization", "scales.nii.gz", "summary.tsv"
_ADVISED = 16
_MOST_YEARS_APART = 5

log = logging.getLogger(__name__)


class HarmonizationRecord(Sidecar):
    """Describes the maps. ``spread`` holds, by degree, the sites' difference before and after."""

    sites: list[str]
    references: list[str]
    spread: list[list[float]]


def remembered_references(study: Workspace, resampled: Resampled) -> References | None:
    """Return the references that ``harmonize`` was given, or None if it is switched off."""
    if (settings := recall(study, STAGE, HarmonizeSettings)) and settings.site:
        return choose_references(study.cohort, list(resampled.signals), settings)
    if not settings and (study.folder / STAGE / SCALES).exists():
        raise InputError(
            f"{study.folder / STAGE} has lost its settings. Run 'dmri-dcnn harmonize' again."
        )
    return None


def scales_without(
    resampled: Resampled, references: References, held_out: Collection[str]
) -> NDArray[np.float16]:
    """Learn scale factors (sites, degrees, X, Y, Z) without reading any held-out person's scan."""
    paths = resampled.signals
    sites = [
        site_means((read_signal(paths[scan], "amplitudes") for scan in scans) for scans in people)
        for people in references.by_site(held_out).values()
    ]
    return learn_scales(sites, resampled.space.template.spacing)


def _summary(resampled: Resampled, references: References, scales: NDArray) -> pd.DataFrame:
    """Return each site's mean RISH features, for the references and for the other scans."""
    rows = []
    for scan, path in resampled.signals.items():
        site, rish = references.site_of[scan], read_signal(path, "amplitudes")
        before = np.square(rish.coefficients, dtype=float)
        after = before * np.square(scales[references.sites.index(site)][:, rish.mask], dtype=float)
        role = "references" if scan in references.scans else "others"
        for band, means in enumerate(zip(before.mean(1), after.mean(1), strict=True)):
            rows.append((role, 2 * band, site, *means))
    table = pd.DataFrame(rows, columns=["scans", "degree", "site", "before", "after"])
    means = table.groupby(["scans", "degree", "site"]).agg(
        n=("before", "size"), rish_before=("before", "mean"), rish_after=("after", "mean")
    )
    return means.reset_index()


def _store(resampled: Resampled, references: References, out: Path) -> HarmonizationRecord:
    scales = scales_without(resampled, references, ())
    volumes = scales.transpose(2, 3, 4, 1, 0).astype(np.float32)
    write_image(out / SCALES, volumes, resampled.space.template.affine)
    table = _summary(resampled, references, scales)
    write_table(out / SUMMARY, table)
    by_degree = table[table["scans"] == "references"].groupby("degree")[
        ["rish_before", "rish_after"]
    ]
    spread = (by_degree.max() - by_degree.min()) / by_degree.mean()
    return {
        "sites": references.sites,
        "references": references.scans,
        "spread": spread.reset_index().to_numpy().tolist(),
    }


def _warn_of_ages(table: pd.DataFrame, references: References) -> None:
    for name in filter(lambda name: AGE.search(name.lower()), table):
        ages = pd.to_numeric(table.loc[references.scans, name], errors="coerce")
        means = ages.groupby(references.site_of).mean()
        if means.max() - means.min() > _MOST_YEARS_APART:
            log.warning(
                "The references' mean %s differs between sites (%s), which will pass for a site "
                "effect. Name matched ones with --reference-ids.",
                name,
                listing([f"{mean:.0f} at {site}" for site, mean in means.items()]),
            )


def harmonize_study(
    study: Workspace, resampled: Resampled, settings: HarmonizeSettings, force: bool
) -> None:
    """Check and remember the references. The maps written here are for the user to inspect."""
    references = choose_references(study.cohort, list(resampled.signals), settings)
    folder, work = study.folder / STAGE, partial(_store, resampled, references)
    content = resampled.content, references
    record = Job(STAGE, folder / RECORD, asdict(settings), {}, work, content).result(force)
    remember(study, STAGE, settings)
    counts = {site: len(people) for site, people in references.by_site().items()}
    log.info(
        "The references have '%s' in column '%s': %s.",
        references.diagnosis,
        settings.group,
        listing([f"{count} at {site}" for site, count in counts.items()]),
    )
    if not (settings.reference or settings.reference_ids):
        log.warning("That is the only diagnosis at every site. It must be alike in severity there.")
    if few := [site for site, count in counts.items() if count < _ADVISED]:
        log.warning(
            "With under %d references, their own traits pass for the site's, at: %s.",
            _ADVISED,
            listing(few),
        )
    _warn_of_ages(study.cohort.participants.table, references)
    for degree, before, after in record["spread"]:
        log.info(
            "Degree %d: the references' mean RISH differs between sites by %.1f%%, and by %.1f%% "
            "afterwards.",
            degree,
            100 * before,
            100 * after,
        )
    log.info("Maps and a summary are in %s. Training relearns them without its test scans.", folder)


def switch_off(study: Study) -> None:
    remember(study, STAGE, HarmonizeSettings())
    remove_outputs(study.folder / STAGE / RECORD)
    log.info("Harmonisation is off.")

"""Read from the participants table who is to be classified as what."""

import logging
from dataclasses import dataclass

import numpy as np
import pandas as pd

from dmri_dcnn.errors import InputError
from dmri_dcnn.io.formats.tables import find_column
from dmri_dcnn.pipelines.classify.dataset import Dataset
from dmri_dcnn.pipelines.study.cohort import warn_of_left_out
from dmri_dcnn.settings import Target
from dmri_dcnn.stats.columns import SITE, as_levels, sorted_levels
from dmri_dcnn.stats.design import DesignSpec, Indices, chosen_levels, complete_rows

NO_SITE = "n/a"
_FEWEST_PEOPLE = 3

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Labels:
    """Holds each scan's class, person and site as numbers: ``labels``, ``people`` and ``sites``.

    Without a site column, ``site_names`` is empty and everyone is at site 0. ``person_of`` is by
    scan, and also covers those left out.
    """

    target: Target
    scans: list[str]
    levels: list[str]
    labels: Indices
    people: Indices
    sites: Indices
    site_names: list[str]
    left_out: dict[str, str]
    person_of: pd.Series

    def named(self, rows: Indices) -> list[str]:
        return [self.scans[row] for row in rows]

    def of_same_people(self, rows: Indices) -> list[str]:
        """Return these scans, and every other scan of the same people."""
        return list(self.person_of.index[self.person_of.isin(self.person_of[self.named(rows)])])

    def require_every_level(self, rows: Indices, where: str, fix: str) -> None:
        for label in {*range(len(self.levels))} - {*self.labels[rows]}:
            raise InputError(f"No one {where} is '{self.levels[label]}'. {fix}")


def _site_column(table: pd.DataFrame, group: str) -> str | None:
    named = [name for name in table if SITE.search(name.lower()) and name != group]
    varying = [name for name in named if 1 < table[name].nunique() <= len(table) / 2]
    return min(varying, key=lambda name: "site" not in name.lower(), default=None)


def read_labels(dataset: Dataset, target: Target) -> Labels:
    """Return the labels of the scans that can be classified, and log who is left out and why."""
    cohort = dataset.cohort
    spec = cohort.spelled(DesignSpec(target.group, target.levels, person=target.person))
    group, table = spec.group, cohort.participants.table.loc[[s.id for s in cohort.scans]]
    has_data = table.index.isin(dataset.scans)
    left_out = cohort.left_out | dict.fromkeys(table.index[~has_data], "no usable data")
    table, incomplete = complete_rows(table[has_data], spec)
    spelled = as_levels(table[group])
    levels = chosen_levels(spelled, spec)
    chosen = spelled.isin(levels)
    left_out |= incomplete | dict.fromkeys(table.index[~chosen], f"another level of '{group}'")
    table, labels = table[chosen], pd.Index(levels).get_indexer(spelled[chosen])
    if len(levels) < 2:
        raise InputError(f"Column '{group}' is '{levels[0]}' for everyone to be classified.")

    everyone = cohort.participants.table
    person_of = everyone[spec.person].str.casefold() if spec.person else everyone.index.to_series()
    people = pd.factorize(person_of[table.index])
    for label, level in enumerate(levels):
        if (count := len(np.unique(people[0][labels == label]))) < _FEWEST_PEOPLE:
            raise InputError(
                f"Level '{level}' of column '{group}' has {count} subject(s), and a classifier "
                f"needs at least {_FEWEST_PEOPLE}. Choose other levels with --levels; a quantity "
                f"cannot be classified."
            )
    site = target.site or dataset.preparation.get("harmonized") or _site_column(table, group)
    site = find_column(site, table, cohort.participants.source) if site and site != "none" else None
    if site and not target.site:
        log.info("Sites are read from column '%s'; --site names another, or none.", site)
    places = as_levels(table[site].dropna()).reindex(table.index).fillna(NO_SITE) if site else None
    site_names = [] if places is None else sorted_levels(places)
    sites = 0 * labels if places is None else pd.Index(site_names).get_indexer(places)

    warn_of_left_out(left_out)
    sizes = (f"{level} ({(labels == label).sum()})" for label, level in enumerate(levels))
    log.info("Classifying '%s' as %s.", group, ", ".join(sizes))
    if len(people[1]) < len(table):
        log.info("The scans are of %d people, each kept to one side of a split.", len(people[1]))
    target = Target(group, target.levels, spec.person, site)
    return Labels(
        target, list(table.index), levels, labels, people[0], sites, site_names, left_out, person_of
    )

"""Choose who harmonisation is learned from, and check that they can tell site from diagnosis."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import pandas as pd

from dmri_dcnn.errors import InputError
from dmri_dcnn.io.datasets.participants import match_ids
from dmri_dcnn.io.formats.tables import find_column
from dmri_dcnn.io.store.study import SETTINGS
from dmri_dcnn.listing import listing
from dmri_dcnn.pipelines.study.cohort import Cohort
from dmri_dcnn.settings import HarmonizeSettings
from dmri_dcnn.stats.columns import as_levels, sorted_levels

FEWEST = 3
_UNKNOWN = "n/a"


@dataclass(frozen=True)
class References:
    """Names the reference ``scans``. ``site_of`` and ``person_of`` cover the other scans too."""

    site_column: str
    sites: list[str]
    site_of: dict[str, str]
    person_of: dict[str, str]
    scans: list[str]
    diagnosis: str

    def by_site(self, held_out: Collection[str] = ()) -> dict[str, list[list[str]]]:
        """Return each site's reference scans by person, less anyone with a ``held_out`` scan."""
        away = {self.person_of.get(scan, scan) for scan in held_out}
        people: dict[str, dict[str, list[str]]] = {site: {} for site in self.sites}
        for scan in self.scans:
            if (person := self.person_of[scan]) not in away:
                people[self.site_of[scan]].setdefault(person, []).append(scan)
        if short := [f"{site} has {len(who)}" for site, who in people.items() if len(who) < FEWEST]:
            fix = (
                "Harmonisation is never learned from held-out scans or their people, so a site "
                "cannot be held out whole. Hold out fewer, name more references, or switch it off "
                "with 'dmri-dcnn harmonize --off'."
                if held_out
                else f"Name more references, or exclude that site's scans in {SETTINGS}."
            )
            raise InputError(
                f"Harmonisation needs at least {FEWEST} reference subjects at each level of "
                f"'{self.site_column}', but {listing(short)}"
                f"{' outside the held-out scans' if held_out else ''}. {fix}"
            )
        return {site: list(who.values()) for site, who in people.items()}


def match_level(name: str, levels: Sequence[str]) -> str | None:
    """Return the level that ``name`` spells, in whatever case or form of number."""
    *known, spelled = as_levels(pd.Series([*levels, name.strip()], dtype=str))
    return levels[known.index(spelled)] if spelled in known else None


def _counts(people: pd.DataFrame) -> str:
    """Put into words a table of counts with a row per site and a column per diagnosis."""
    return "; ".join(
        f"{site} has {listing([f'{count} {level}' for level, count in row.items() if count])}"
        for site, row in people.iterrows()
    )


def _people(scans: pd.DataFrame) -> pd.DataFrame:
    return scans.groupby(["site", "group"])["person"].nunique().unstack(fill_value=0)


def _named_by_id(ids: Sequence[str], cohort: Cohort) -> set[str]:
    names = {scan.id: {scan.id, scan.time_point, scan.person} for scan in cohort.listed}
    known = sorted(name for labels in names.values() for name in labels if name)
    matches = match_ids(ids, known, "--reference-ids")
    if unknown := [name for name in ids if name not in matches]:
        raise InputError(f"No scan has the reference ID {listing(unknown)}. Correct the list.")
    return {scan for scan, labels in names.items() if not labels.isdisjoint(matches.values())}


def _with_level(level: str, column: pd.Series) -> set[str]:
    levels = sorted_levels(column)
    if (match := match_level(level, levels)) is None:
        raise InputError(
            f"No scan has '{level}' in column '{column.name}', which holds {listing(levels)}. "
            f"Correct --reference."
        )
    return set(column.index[column == match])


def choose_references(
    cohort: Cohort, usable: Sequence[str], settings: HarmonizeSettings
) -> References:
    """Choose the references among the ``usable`` scans.

    Refuses references whose differences need not be the sites'.
    """
    table, source = cohort.participants.table, cohort.participants.source

    def column(name: str) -> pd.Series:
        cells = table.loc[list(usable), find_column(name, table, source)].dropna()
        if cells.empty:
            raise InputError(f"{source}: column '{cells.name}' is empty. Fill it in.")
        return as_levels(cells)

    site, group = column(settings.site), column(settings.group)
    if lacking := [scan for scan in usable if scan not in site.index]:
        raise InputError(
            f"{source}: column '{site.name}' is empty for {listing(lacking)}. Fill it "
            f"in, or exclude them in {SETTINGS}."
        )
    if site.nunique() < 2:
        raise InputError(
            f"Every scan has '{site.iloc[0]}' in column '{site.name}', so there is nothing to "
            f"harmonise. Name another column, or use 'dmri-dcnn harmonize --off'."
        )
    person = table[cohort.participants.person] if cohort.participants.person else table.index
    person_of = dict(zip(table.index, person, strict=True))
    scans = pd.DataFrame({"site": site, "group": group.reindex(site.index).fillna(_UNKNOWN)})
    scans["person"] = scans.index.map(person_of)
    people = _people(scans)
    shared = [level for level in people if people[level].all()]
    if not shared:
        raise InputError(
            f"Site and diagnosis cannot be told apart: no level of '{group.name}' occurs at every "
            f"level of '{site.name}' ({_counts(people)}). Removing the sites' differences would "
            f"remove the disease's too. Add subjects of one kind at every site, or exclude sites."
        )

    if settings.reference_ids:
        chosen = _named_by_id(settings.reference_ids, cohort)
    elif settings.reference:
        name, equals, level = settings.reference.partition("=")
        if equals and not match_level(settings.reference, sorted_levels(group)):
            chosen = _with_level(level, column(name))
        else:
            chosen = _with_level(settings.reference, group)
    elif len(shared) == 1 and shared != [_UNKNOWN]:
        chosen = _with_level(shared[0], group)
    else:
        raise InputError(
            f"Every site has {' and '.join(shared)} in column '{group.name}'. Name the references "
            f"with --reference or --reference-ids; healthy controls are best."
        )
    refs = scans[scans.index.isin(chosen)]
    if refs["group"].nunique() > 1:
        raise InputError(
            f"The references differ in '{group.name}' ({_counts(_people(refs))}), so a difference "
            f"between diagnoses could be taken for one between sites. Name references of one "
            f"level; every site has {' and '.join(shared)}."
        )
    diagnosis = next(iter(refs["group"]), _UNKNOWN)
    references = References(
        str(site.name), sorted_levels(site), dict(site), person_of, list(refs.index), diagnosis
    )
    references.by_site()
    return references

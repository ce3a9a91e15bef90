"""Training and test sets that keep each person's scans together, and the classes' proportions."""

from dataclasses import dataclass

import numpy as np

from dmri_dcnn.stats.design import Indices


@dataclass(frozen=True)
class Split:
    """Positions among the scans."""

    train: Indices
    test: Indices

    @classmethod
    def testing(cls, tested: np.ndarray) -> "Split":
        return cls(np.flatnonzero(~tested), np.flatnonzero(tested))


def _by_class(labels: Indices, people: Indices, rng: np.random.Generator) -> list[Indices]:
    """The people of each class, shuffled. One who is in several counts in the rarest."""
    rarest_first = np.lexsort((labels, np.bincount(labels)[labels]))
    everyone, first = np.unique(people[rarest_first], return_index=True)
    own = labels[rarest_first][first]
    return [rng.permutation(everyone[own == label]) for label in np.unique(own)]


def hold_out(labels: Indices, people: Indices, share: float, rng: np.random.Generator) -> Split:
    """``share`` of each class's people are tested: at least one, but never all."""
    tested = [
        own[: min(max(round(share * len(own)), 1), len(own) - 1)]
        for own in _by_class(labels, people, rng)
    ]
    return Split.testing(np.isin(people, np.concatenate(tested)))


def cross_validation(
    labels: Indices, people: Indices, folds: int, rng: np.random.Generator
) -> list[Split]:
    """Everyone is tested once."""
    dealt = np.concatenate(_by_class(labels, people, rng))
    return [
        Split.testing(np.isin(people, dealt[fold::folds])) for fold in range(min(folds, len(dealt)))
    ]


def leave_one_site_out(sites: Indices, people: Indices) -> list[Split]:
    """Someone scanned at the tested site is not trained on, wherever their other scans are from."""
    return [
        Split(
            np.flatnonzero(~np.isin(people, people[sites == site])), np.flatnonzero(sites == site)
        )
        for site in np.unique(sites)
    ]


def shuffled(labels: Indices, people: Indices, sites: Indices, rng: np.random.Generator) -> Indices:
    """Labels dealt anew among the people of each site, from each person's first scan."""
    _, first, person = np.unique(people, return_index=True, return_inverse=True)
    dealt = labels[first]
    for site in np.unique(sites[first]):
        dealt[sites[first] == site] = rng.permutation(dealt[sites[first] == site])
    return dealt[person]

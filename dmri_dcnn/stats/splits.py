"""Training and test sets that keep each person's scans together, and the classes' proportions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dmri_dcnn.stats.design import Indices


@dataclass(frozen=True)
class Split:
    """A training set and a test set, as positions among the scans."""

    train: Indices
    test: Indices

    @classmethod
    def testing(cls, tested: np.ndarray) -> "Split":
        """Return the split that tests the scans of a mask and trains on the rest."""
        return cls(np.flatnonzero(~tested), np.flatnonzero(tested))


def _by_class(labels: Indices, people: Indices, rng: np.random.Generator) -> list[Indices]:
    """Return the people of each class, shuffled. One who is in several counts in the rarest."""
    rarest_first = np.lexsort((labels, np.bincount(labels)[labels]))
    everyone, first = np.unique(people[rarest_first], return_index=True)
    classes = labels[rarest_first][first]
    return [rng.permutation(everyone[classes == label]) for label in np.unique(classes)]


def hold_out(labels: Indices, people: Indices, share: float, rng: np.random.Generator) -> Split:
    """Hold out ``share`` of each class's people for testing: at least one, but never all."""
    tested = [
        members[: min(max(round(share * len(members)), 1), len(members) - 1)]
        for members in _by_class(labels, people, rng)
    ]
    return Split.testing(np.isin(people, np.concatenate(tested)))


def cross_validation(
    labels: Indices, people: Indices, folds: int, rng: np.random.Generator
) -> list[Split]:
    """Split people into folds, stratified by class, so that everyone is tested once."""
    dealt = np.concatenate(_by_class(labels, people, rng))
    return [
        Split.testing(np.isin(people, dealt[fold::folds])) for fold in range(min(folds, len(dealt)))
    ]


def leave_one_site_out(sites: Indices, people: Indices) -> list[Split]:
    """Return one split per site, which tests that site's scans.

    Someone scanned at the tested site is not trained on, wherever their other scans are from.
    """
    return [
        Split(
            np.flatnonzero(~np.isin(people, people[sites == site])), np.flatnonzero(sites == site)
        )
        for site in np.unique(sites)
    ]


def reciprocity(splits: Sequence[Split]) -> float:
    """Return how far people train each other's classifiers, in both directions.

    It is 0 for one hold-out and 1 for a cross-validation; repeated hold-outs approach 1.
    """
    count = 1 + max(max(split.train.max(), split.test.max()) for split in splits)
    test, train = np.zeros((2, len(splits), count), np.float32)
    for row, split in enumerate(splits):
        test[row, split.test], train[row, split.train] = 1, 1
    crossed = test @ train.T
    return float((crossed * crossed.T).sum() / (test @ test.T * (train @ train.T)).sum())


def share_within_sites(labels: Indices, sites: Indices) -> float:
    """Return the share of the labels' variation that lies within sites; 0 if each has one label."""

    def variation(codes: Indices) -> float:
        return len(codes) - np.square(np.bincount(codes)).sum() / len(codes)

    return sum(variation(labels[sites == site]) for site in np.unique(sites)) / variation(labels)


def shuffled(labels: Indices, people: Indices, sites: Indices, rng: np.random.Generator) -> Indices:
    """Permute labels among each site's people, or among a person's scans if their labels differ."""
    _, first, person = np.unique(people, return_index=True, return_inverse=True)
    by_person, varied = labels[first], np.bincount(person, labels != labels[first][person]) > 0
    for site in np.unique(sites[first]):
        among = (sites[first] == site) & ~varied
        by_person[among] = rng.permutation(by_person[among])
    dealt = by_person[person]
    for who in np.flatnonzero(varied):
        dealt[person == who] = rng.permutation(labels[person == who])
    return dealt

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax
from scipy.stats import norm
from sklearn import metrics
from statsmodels.stats.proportion import proportion_confint

from benchmarks import intervals
from dmri_dcnn.stats import baselines, splits
from dmri_dcnn.stats.metrics import Round, confusion, summarise


def guesses(rng, labels, separation=1.2):
    classes = labels.max() + 1
    return softmax(
        rng.normal(size=(len(labels), classes)) + separation * np.eye(classes)[labels], 1
    )


def summary(labels, probabilities, people=None):
    rows = np.arange(len(labels))
    return summarise(labels, rows if people is None else people, [Round(rows, probabilities)])


@pytest.mark.parametrize("sizes", [(40, 15), (30, 20, 9)])
def test_metrics_are_scikit_learns(sizes):
    labels = np.repeat(range(len(sizes)), sizes)
    guessed = guesses(np.random.default_rng(0), labels)
    ours, chosen, two = summary(labels, guessed), guessed.argmax(1), len(sizes) == 2
    tables = metrics.multilabel_confusion_matrix(labels, chosen)[int(two) :]
    expected = {
        "accuracy": metrics.accuracy_score(labels, chosen),
        "balanced_accuracy": metrics.balanced_accuracy_score(labels, chosen),
        "sensitivity": metrics.recall_score(labels, chosen, average="binary" if two else "macro"),
        "specificity": (tables[:, 0, 0] / tables[:, 0].sum(1)).mean(),
        "auc": metrics.roc_auc_score(labels, guessed[:, 1] if two else guessed, multi_class="ovr"),
    }
    assert {name: ours[name] for name in expected} == pytest.approx(expected)
    counts = confusion(labels, [Round(np.arange(len(labels)), guessed)])
    np.testing.assert_array_equal(counts, metrics.confusion_matrix(labels, chosen))


@pytest.mark.parametrize("separation", [1.2, 50])
def test_proportions_get_jeffreys_interval(separation):
    labels = np.repeat([0, 1], [30, 20])
    ours = summary(labels, guesses(np.random.default_rng(1), labels, separation))
    for name, count in (("accuracy", 50), ("sensitivity", 20), ("specificity", 30)):
        expected = proportion_confint(round(ours[name] * count), count, method="jeffreys")
        assert (ours[f"{name}_low"], ours[f"{name}_high"]) == pytest.approx(expected, abs=0.02)


def test_the_interval_of_the_auc_covers_the_truth():
    rng, labels = np.random.default_rng(2), np.repeat([0, 1], 15)
    summaries = [summary(labels, guesses(rng, labels)) for _ in range(200)]
    assert (
        0.91
        < np.mean([row["auc_low"] < norm.cdf(1.2) < row["auc_high"] for row in summaries])
        < 0.995
    )


def test_repeated_scans_and_rounds_do_not_narrow_the_interval():
    labels, rows = np.repeat([0, 1], 15), np.arange(30)
    guessed = guesses(np.random.default_rng(3), labels)
    once = summary(labels, guessed)
    thrice = np.tile(rows, 3)
    assert summary(labels[thrice], guessed[thrice], thrice) == pytest.approx(once)
    assert summarise(labels, rows, [Round(rows, guessed)] * 5) == pytest.approx(once)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.integers(3, 12), min_size=2, max_size=4), st.integers(2, 7), st.integers(0, 99))
def test_splits_keep_people_together_and_every_class_in_training(sizes, folds, seed):
    rng = np.random.default_rng(seed)
    people = rng.permutation(np.repeat(np.arange(sum(sizes)), rng.integers(1, 4, sum(sizes))))
    labels, sites = np.repeat(range(len(sizes)), sizes)[people], rng.integers(3, size=len(people))
    crossed = splits.cross_validation(labels, people, folds, rng)
    held = splits.hold_out(labels, people, 1 / folds, rng)
    for split in (held, *crossed, *splits.leave_one_site_out(sites, people)):
        assert not {*people[split.train]} & {*people[split.test]}
    for rows in (held.test, held.train, *(split.train for split in crossed)):
        assert {*labels[rows]} == {*labels}
    assert sorted(np.concatenate([split.test for split in crossed])) == list(range(len(labels)))


def test_shuffling_keeps_each_sites_mix_and_each_persons_scans_alike():
    people = np.repeat(np.arange(30), 2)
    sites, labels = people // 10, (people % 10 < 2 + 3 * (people // 10)).astype(int)
    dealt = splits.shuffled(labels, people, sites, np.random.default_rng(0))
    assert (dealt != labels).any() and (dealt[::2] == dealt[1::2]).all()
    np.testing.assert_array_equal(np.bincount(sites, dealt), np.bincount(sites, labels))


def test_the_guesses_of_the_baselines():
    labels, sites = np.array([0, 0, 0, 1, 1, 1, 1, 1]), np.array([0, 0, 0, 1, 1, 0, 1, 2])
    split = splits.Split(np.arange(5), np.arange(5, 8))
    assert baselines.majority(labels, split).tolist() == [[0, 1]] * 3
    np.testing.assert_allclose(
        baselines.site_only(labels, sites, split)[:, 1], [1 / 6, 1, 0.5], atol=0.01
    )


def test_balanced_sites_say_nothing_in_a_cross_validation():
    people = np.arange(48)
    labels, sites = people % 2, people // 12
    for split in splits.cross_validation(labels, people, 5, np.random.default_rng(0)):
        assert (baselines.site_only(labels, sites, split) == 0.5).all()


def test_labels_that_differ_within_people_are_shuffled_there():
    labels, people = np.arange(40) % 2, np.arange(40) // 2
    dealt = splits.shuffled(labels, people, 0 * people, np.random.default_rng(0))
    assert (dealt != labels).any() and (dealt[::2] != dealt[1::2]).all()


def test_intervals_hold_chance_when_people_train_each_others_classifiers():
    rng = np.random.default_rng(0)
    trials = [intervals.trial("5 hold-outs", 0, rng) for _ in range(200)]
    assert np.mean([row["auc_low"] < 0.5 < row["auc_high"] for row in trials]) > 0.9

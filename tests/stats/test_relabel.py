import itertools
from collections import Counter

import numpy as np
from scipy import stats

from dmri_dcnn.stats.linear_model import LinearModel
from dmri_dcnn.stats.permutations import Enumeration, RandomDraws, restrict


def model_of(labels, blocks):
    nothing = np.empty((len(labels), 0))
    return LinearModel(
        np.eye(len(labels)), np.eye(max(labels) + 1)[labels], np.array(blocks), nothing, nothing
    )


def test_enumeration_gives_each_labelling_once_and_the_observed_first():
    labels, blocks = np.array([0, 1, 2, 1, 0, 0, 1]), np.array([1, 0, 1, 1, 0, 1, 0])
    every = Enumeration(model_of(labels, blocks))
    orders = np.vstack([*every])
    expected = {
        tuple(labels[[*o]])
        for o in itertools.permutations(range(7))
        if (blocks[[*o]] == blocks).all()
    }
    assert {tuple(row) for row in labels[orders]} == expected
    assert len(orders) == every.count == len(expected)
    assert (labels[orders[0]] == labels).all()


def test_draws_stay_in_their_blocks_and_are_uniform():
    blocks = np.array([0, 1, 0, 1, 0])
    orders = np.vstack([*RandomDraws(blocks, np.arange(5), 6000, seed=0)])
    assert orders[0].tolist() == [0, 1, 2, 3, 4]
    assert (blocks[orders] == blocks).all()
    counts = Counter(map(tuple, orders))
    assert len(counts) == 12
    assert stats.chisquare([*counts.values()]).pvalue > 0.001


def test_a_draw_depends_on_the_seed_and_its_index_only():
    def draws(count, seed):
        return np.vstack([*RandomDraws(np.zeros(9, int), np.arange(9), count, seed)])

    assert (draws(700, 3)[:300] == draws(300, 3)).all()
    assert (draws(300, 4) != draws(300, 3)).any()


def test_restricting_all_orders_gives_each_smaller_order_equally_often():
    orders, present = np.array([*itertools.permutations(range(6))]), np.array([0, 2, 3, 5])
    restricted = restrict(orders, present)
    assert set(Counter(map(tuple, restricted)).values()) == {720 // 24}
    stays = np.isin(orders[:, present], present)
    assert (present[restricted][stays] == orders[:, present][stays]).all()

"""The split finder against trying every split."""

import itertools

import numpy as np
import pytest

from unpooled.learning.binning import Columns
from unpooled.learning.packing import Scale
from unpooled.learning.splitting import Histogram, Rules, best_split

UNIT = 2.0**-18


def value_and_gain(g, h, rules):
    free = -np.sign(g) * max(abs(g) - rules.reg_alpha, 0) / (h + rules.reg_lambda)
    w = np.clip(free, rules.lower, rules.upper)
    return w, -2 * (g * w + (h + rules.reg_lambda) * w * w / 2 + rules.reg_alpha * abs(w))


def gain(cells, right, sign, rules):
    sides = cells[:, ~right].sum(axis=1), cells[:, right].sum(axis=1)
    if any(h < rules.min_child_weight or rows < rules.min_rows for _, h, rows in sides):
        return -np.inf
    (low, left_gain), (high, right_gain) = (value_and_gain(g, h, rules) for g, h, _ in sides)
    if sign * (high - low) < 0:
        return -np.inf
    return left_gain + right_gain - value_and_gain(*cells.sum(axis=1)[:2], rules)[1]


def search(cells, rules, categorical=False, sign=0, noise=0.0):
    columns = Columns(
        bin_counts=np.array([cells.shape[1]]),
        categorical=np.array([categorical]),
        monotone=np.array([sign]),
    )
    gradients, hessians = np.rint(cells[:2] / UNIT).astype(np.int64)
    words, trust = (gradients << 32) + hessians, cells[2] / np.maximum(cells[1], UNIT)
    histogram = Histogram(words.view(np.uint64), Scale(UNIT, UNIT), trust, 1.0, noise)
    found = best_split(histogram, columns, np.array([0]), rules)
    return found and found[1][: cells.shape[1]]


@pytest.mark.parametrize("seed", range(100))
def test_finds_the_best_threshold_and_side_for_missing_values(seed):
    random = np.random.default_rng(seed)
    rows = random.integers(1, 20, 8) * (random.random(8) < 0.8)
    cells = np.array([random.normal(size=8) * rows, random.random(8) * rows, rows])
    cells = np.rint(cells / UNIT) * UNIT
    bound, sign = random.choice([0.5, np.inf]), random.integers(-1, 2)
    rules = Rules(*(random.random(4) * [2, 2, 10, 5]), float(random.integers(1, 20)), -bound, bound)
    best = max(
        gain(cells, np.array([missing, *(np.arange(1, 8) > cut)]), sign, rules)
        for cut in range(8)
        for missing in (False, True)
        if cut or missing or not sign  # missing values alone count as the lowest
        if cut < 7 or not missing or not sign
    )
    right = search(cells, rules, sign=sign)
    if right is None:
        assert best <= rules.gamma
    else:
        assert gain(cells, right, sign, rules) >= max(best, rules.gamma) - 1e-9


@pytest.mark.parametrize("seed", range(10))
def test_finds_the_best_subset_of_equally_common_levels(seed):
    cells = np.array([np.random.default_rng(seed).normal(0, 9, 7), [20] * 7, [20] * 7])
    rules = Rules(0.0, 0.0, 0.0, 1.0, 1.0, -np.inf, np.inf)
    subsets = itertools.product([False, True], repeat=7)
    best = max(gain(cells, np.array(subset), 0, rules) for subset in subsets)
    assert gain(cells, search(cells, rules, categorical=True), 0, rules) == pytest.approx(best)


@pytest.mark.parametrize("categorical", [False, True])
@pytest.mark.parametrize("heavier", [1, 2])
def test_unseen_missing_values_go_with_the_heavier_child(categorical, heavier):
    cells = np.array([[0, -5, 5], [0, 10, 10], [0, 10, 10]])
    cells[1:, heavier] = 30
    right = search(cells, Rules(1.0, 0.0, 0.0, 1.0, 1.0, -np.inf, np.inf), categorical)
    assert right[0] == right[heavier] != right[3 - heavier]


def test_a_subset_must_gain_more_than_luck_would():
    cells = np.array([np.random.default_rng(0).normal(0, 10, 50), [100] * 50, [100] * 50])
    rules = Rules(0.0, 0.0, 0.0, 1.0, 1.0, -np.inf, np.inf)
    cells[0, 7] = 50  # the one level that really differs
    assert search(cells, rules, categorical=True).sum() > 5
    assert list(np.flatnonzero(search(cells, rules, categorical=True, noise=1.0))) == [7]

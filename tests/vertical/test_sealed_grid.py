"""The grid of step 1 must cover the scores, and keep the sums in range. The twin asserts that."""

import numpy as np
import pytest
from sealed_twin import holdout_margins

from unpooled.specs.trees import BoostedTrees

ROWS = np.arange(4000)


def two_groups(objective, group, y, offset=0.0, weight=None, **settings):
    """The margins fitted for a row outside the group and a row in it, less their offsets."""
    spec = BoostedTrees(
        objective, max_depth=1, **{"n_estimators": 40, "learning_rate": 0.5} | settings
    )
    x, offset = np.r_[group, 0, 1][:, None] * 1.0, np.r_[offset + 0.0 * y, 0, 0]
    weight = None if weight is None else np.r_[weight, 1, 1]
    return holdout_margins(spec, x, np.r_[y, 0.0, 0], len(y), None, offset, weight)


@pytest.mark.parametrize("count", [1, 200])
@pytest.mark.parametrize("offset", [0, -12, 12])
def test_a_small_group_with_a_high_rate(count, offset):
    group = ROWS < 80
    y = count * np.where(group, ROWS % 2 == 0, ROWS % 196 == 0)
    means = np.exp(two_groups("poisson", group, y, offset) + offset)
    np.testing.assert_allclose(means, [y[~group].mean(), y[group].mean()], rtol=0.05)


def test_one_huge_count_leaves_the_grid_under_the_others():
    rows = np.arange(40_000)
    group, y = rows < 400, np.where(rows, 200, 4 * 10**8)
    means = np.exp(two_groups("poisson", group, y, n_estimators=20, learning_rate=1))
    np.testing.assert_allclose(means, [200, y[group].mean()], rtol=0.05)


@pytest.mark.parametrize("seed", range(3))
def test_heavy_tailed_counts_and_weights_do_not_overflow(seed):
    random = np.random.default_rng(seed)
    x = random.integers(0, 8, (1000, 3)) * 1.0
    y = np.floor(random.pareto(0.4, 1000).clip(max=1e8)) * (x[:, 0] > 4)
    weight = np.where(y == 0, random.lognormal(0, 4, 1000), 1)
    spec = BoostedTrees("poisson", n_estimators=40, max_depth=3, learning_rate=1, subsample=0.3)
    assert np.isfinite(holdout_margins(spec, x, y, 900, weight=weight)).all()


def test_a_heavy_row_that_is_seldom_sampled_does_not_overflow():
    group, weight = ROWS < 2000, np.where(ROWS, 1, 1e7)
    y = 50 * (group & (ROWS > 0))
    margins = two_groups(
        "poisson", group, y, weight=weight, learning_rate=1, subsample=0.05, n_estimators=60
    )
    assert margins[0] < margins[1]


@pytest.mark.parametrize("offset", [0, -12, 12])
def test_a_constant_offset_changes_no_chance(offset):
    group = ROWS < 2000
    y = ROWS % np.where(group, 100, 400) == 0
    chances = 1 / (1 + np.exp(-two_groups("binary", group, y, offset) - offset))
    np.testing.assert_allclose(chances, [0.0025, 0.01], rtol=0.05)

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching
from scipy.special import gammaln

from unpooled.errors import DataError
from vertical.matching import cuckoo


def test_items_are_placed_whenever_scipy_finds_a_matching():
    rng, size, outcomes = np.random.default_rng(0), 30, set()
    for _ in range(200):
        count = rng.integers(75, 91)
        bins = rng.integers(0, size, (count, 3))
        edges = np.arange(count).repeat(3), (bins + size * np.arange(3)).ravel()
        matching = maximum_bipartite_matching(csr_array((np.ones(bins.size), edges)), "column")
        outcomes.add(fits := bool(np.all(matching >= 0)))
        if fits:
            items = cuckoo.place(bins, size)
            tables, slots = np.nonzero(items != cuckoo.EMPTY)
            assert sorted(items[tables, slots]) == list(range(count))
            assert np.array_equal(bins[items[tables, slots], tables], slots)
        else:
            with pytest.raises(DataError, match="did not fit"):
                cuckoo.place(bins, size)
    assert outcomes == {True, False}


def log2_failure_bounds(items, size):
    """By k from 4, the expected number of k-sets that are smallest violators of Hall's condition.

    Such a set covers exactly k − 1 bins, each at least twice.
    """

    def log_choose(n, k):
        return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)

    covered, bounds = np.arange(size + 1), []
    # The logarithm of the ways in which k items cover so many given bins of a table twice over.
    before, ways = np.r_[0, np.full(size, -np.inf)], np.full(size + 1, -np.inf)
    for k in range(2, items + 1):
        grown = np.logaddexp(ways, np.log(k - 1) + np.r_[-np.inf, before[:-1]])
        before, ways = ways, np.r_[-np.inf, np.log(covered[1:]) + grown[1:]]
        if k >= 4:
            # Any tilt bounds the sum over the three tables (Chernoff). This one is near the best.
            table, third = ways + log_choose(size, covered) - k * np.log(size), (k - 1) // 3
            tilt = table[third] - table[third + 1] if k > 4 else 0
            total = 3 * np.logaddexp.reduce(table + tilt * covered) - tilt * (k - 1)
            if k < 30:
                chances = np.exp(table[:k])
                total = np.log(np.convolve(np.convolve(chances, chances), chances)[k - 1])
            bounds.append((log_choose(items, k) + total) / np.log(2))
    return np.array(bounds)


# Each is the most items for its size of table.
@pytest.mark.parametrize("items", [143, 287, 431, 575, 719, 1439])
def test_small_sets_fit_but_for_a_chance_under_2_to_the_minus_40(items):
    assert cuckoo.table_size(items) < cuckoo.table_size(items + 1)
    assert np.logaddexp2.reduce(log2_failure_bounds(items, cuckoo.table_size(items))) < -40


def test_large_sets_fit_too():
    """At a fixed load the bound on large violators is exponential in the number of items."""
    items, load = 4000, 10**9 / cuckoo.table_size(10**9)
    assert log2_failure_bounds(items, int(items / load))[items // 10 :].max() < -40
    assert log2_failure_bounds(items, int(1.1 * items / 3)).max() > 0

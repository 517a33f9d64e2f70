"""The order-free sums and the fast kernels, against their plain twins."""

import math

import numpy as np
import pytest

from unpooled.learning.binning import Binning, for_float32
from unpooled.learning.partition import Partition
from unpooled.learning.totals import tally, total
from unpooled.learning.tree import Splits


@pytest.mark.parametrize("seed", range(10))
def test_tallies_are_accurate_and_add_up_in_any_grouping(seed):
    random = np.random.default_rng(seed)
    values = random.normal(size=3000) * 10.0 ** random.uniform(-20 * seed, 20 * seed, 3000)
    parts = np.split(random.permutation(values), [0, 7, 1200])
    np.testing.assert_array_equal(sum(map(tally, parts)), tally(values))
    assert total(tally(values)) == pytest.approx(math.fsum(values), rel=1e-13)


@pytest.mark.parametrize("bad", [np.inf, -np.inf, np.nan])
def test_a_tally_does_not_hide_an_overflow(bad):
    assert not np.isfinite(total(tally(np.array([1.0, bad]))))


@pytest.mark.parametrize("columns", [1, 20, 47])
def test_a_partition_sums_each_nodes_rows(columns):
    random = np.random.default_rng(columns)
    bins = random.integers(0, 9, (5000, columns), np.uint8)
    words, first_cells = random.integers(0, 2**64, 5000, np.uint64), 9 * np.arange(columns)
    right = random.random((2, 256)) < 0.5
    partition = Partition(bins, np.full(columns, 9))
    partition.restart(words)
    partition.split(Splits.of([(0, 0, right[0])]))
    partition.undo(np.array([0]))
    partition.split(Splits.of([(1, columns - 1, right[1])]))
    sides = ~right[1, bins[:, -1]], right[1, bins[:, -1]]
    for found, inside in zip(partition.histograms(np.array([3, 4])), sides, strict=True):
        expected = np.zeros(9 * columns, np.uint64)
        np.add.at(expected, bins[inside] + first_cells, words[inside, None])
        np.testing.assert_array_equal(found, expected)


def test_a_root_is_right_however_many_words_have_changed():
    random = np.random.default_rng(0)
    bins, words = random.integers(0, 9, (3000, 21), np.uint8), np.zeros(3000, np.uint64)
    partition = Partition(bins, np.full(21, 9))
    for changed, sampled in [(1, 1), (0.1, 1), (0, 1), (0.01, 1), (1, 0.3), (0.2, 1), (1, 0)]:
        fresh = random.integers(0, 2**64, 3000, np.uint64) * (random.random(3000) < sampled)
        words = np.where(random.random(3000) < changed, fresh, words)
        expected = np.zeros(9 * 21, np.uint64)
        np.add.at(expected, bins + 9 * np.arange(21), words[:, None])
        np.testing.assert_array_equal(found := partition.restart(words), expected)
        found += np.uint64(1)  # as adding the shards does
        partition.split(Splits.of([(0, 0, random.random(256) < 0.5)]))


@pytest.mark.parametrize("count", [0, 1, 2, 7, 8, 9, 127, 128, 254])
def test_bins_are_those_of_a_sorted_search(count):
    random = np.random.default_rng(count)
    edges = np.sort(random.normal(size=count))
    values = np.array([np.nan, np.inf, -np.inf, *edges, *random.normal(size=500)])
    expected = np.where(np.isnan(values), 0, edges.searchsorted(values, "right") + 1)
    np.testing.assert_array_equal(Binning(edges=edges).apply(values), expected)


def test_edges_part_values_where_float32_does_unless_it_is_too_coarse():
    edges = np.sort([0.0, 0.1, 1.0, -2.0, *np.random.default_rng(0).normal(0, 50, 100)])
    lowered = for_float32(edges)[edges != 0]
    narrow = edges[edges != 0].astype(np.float32)
    np.testing.assert_array_equal(lowered.astype(np.float32), narrow)
    assert (np.nextafter(lowered, -np.inf).astype(np.float32) < narrow).all()
    for coarse in (1e9 + np.arange(5.0), np.array([1e300, 2e300]), np.empty(0)):
        np.testing.assert_array_equal(for_float32(coarse), coarse)

"""Narrow histograms add up to what the wide ones do, or else the sum shows that they did not."""

import numpy as np
import pytest

from unpooled import BoostedTrees
from unpooled.learning.lanes import MOST_LANES, heavy_cells, lanes_below, narrow, widen
from unpooled.learning.packing import draw, draws
from unpooled.learning.shard import Units

NONE = np.zeros(0, np.int64)


def packed(gradients, hessians):
    return ((np.array(gradients) << 32) + hessians).view(np.uint64)


@pytest.mark.parametrize("cells", [1, 7, 100])
def test_lanes_add_up_over_their_whole_range(cells):
    random, counts = np.random.default_rng(cells), range(2, MOST_LANES + 1)
    lanes = np.array([(h, g) for h in counts for g in counts])
    top = (1 << 64 // lanes)[:, :, None]
    shares = random.choice([0, 1, 0.5, 0.3], (len(lanes), 2, cells))
    hessians, gradients = (shares * (top - 1)).astype(np.int64).transpose(1, 0, 2)
    gradients -= top[:, 1] // 2
    heavy = np.arange(3, cells, 9)
    gradients[:, heavy], hessians[:, heavy] = -(2**31), 2**32 - 1
    whole, own = packed(gradients, hessians), packed(gradients // 3, hessians // 2)
    summed = narrow(whole - own, lanes, heavy) + narrow(own, lanes, heavy)
    found, fitted = widen(summed, lanes, heavy, cells)
    np.testing.assert_array_equal(found, whole)
    assert fitted.all()


@pytest.mark.parametrize("count", range(3, MOST_LANES + 1))
def test_every_overflow_shows_even_where_two_cancel(count):
    one, other = np.eye(50, dtype=np.int64), np.roll(np.eye(50, dtype=np.int64), 1, axis=1)
    top, lanes = 1 << 64 // count, np.full((50, 2), count)
    for gradients, hessians in [
        (0 * one, top * one),
        (top // 2 * one, 0),
        (-(top // 2 + 1) * one, 0),
        (top * (one - other), 0),
    ]:
        _, fitted = widen(narrow(packed(gradients, hessians), lanes, NONE), lanes, NONE, 50)
        assert not fitted.any()


def test_a_common_value_widens_no_lane():
    root = packed([0] * 21, [255] * 20 + [10**7])
    heavy = heavy_cells(root, 1)
    assert np.flatnonzero(heavy).tolist() == [20]
    assert lanes_below(root, heavy, 1, 2) == (8, 7)
    assert lanes_below(root, np.zeros_like(heavy), 1, 2) == (2, 2)


def test_lanes_tell_of_no_gradient_and_no_small_cell():
    plain, telling = packed([0] * 21, [1] * 21), packed([10**6] * 21, [1] * 20 + [3000])
    assert not (heavy := heavy_cells(telling, 3000)).any()
    assert lanes_below(telling, heavy, 3000, 2) == lanes_below(plain, heavy, 3000, 2) == (5, 4)


def test_one_huge_gradient_keeps_the_units_fine():
    rows = 100_000
    units = Units.fitting(np.array([1e9 + rows, 1e9 + rows, 1e18 + rows]), rows)
    assert units.coarser(rows, gradients=True).scale == units.scale


@pytest.mark.parametrize("rows", [500, 8191, 8192, 30_000, 200_000])
def test_many_rows_draw_a_new_dither_for_every_tree(rows):
    keys, spec = draw(np.arange(rows, dtype=np.uint64), np.uint64(0)), BoostedTrees("binary")
    held = Units.fitting(np.full(3, float(rows)), rows).coarser(rows, gradients=True).held
    dithers = np.array([draws(keys, spec, tree, held)[1] for tree in range(18)])
    new = dithers[1:] != dithers[:-1]
    assert new.sum(axis=1).min() >= min(rows, 3900)
    assert new.sum(axis=1).max() <= max(8192, rows / 15)
    assert new.any(axis=0).all()

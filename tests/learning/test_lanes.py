"""Narrow histograms add up to what the wide ones do, even when every row is in one cell."""

import numpy as np
import pytest

from unpooled.learning.lanes import MOST_LANES, lanes_for, narrow, widen
from unpooled.learning.packing import draw, pack, unpack
from unpooled.learning.shard import Units


@pytest.mark.parametrize("cells", [1, 7, 100])
def test_lanes_add_up_over_their_whole_range(cells):
    random, counts = np.random.default_rng(cells), range(2, MOST_LANES + 1)
    lanes = np.array([(h, g) for h in counts for g in counts])
    top = (1 << 64 // lanes)[:, :, None]
    shares = random.choice([0, 1, 0.5, 0.3], (len(lanes), 2, cells))
    hessians, gradients = (shares * (top - 1)).astype(np.int64).transpose(1, 0, 2)
    gradients -= top[:, 1] // 2
    whole = ((gradients << 32) + hessians).view(np.uint64)
    own = ((gradients // 3 << 32) + hessians // 2).view(np.uint64)
    summed = narrow(own, lanes) + narrow(whole - own, lanes)
    np.testing.assert_array_equal(widen(summed, lanes, cells), whole)
    assert all(lanes_for(2 ** (64 // n) - 1) == n > lanes_for(2 ** (64 // n)) for n in counts)


@pytest.mark.parametrize("rows", [10, 100_000, 209_000, 400_000])
@pytest.mark.parametrize("size", [-1e-30, -0.63, 0.9999])
def test_all_rows_in_one_cell_overflow_no_lane(rows, size):
    size *= 2**17 / rows  # 0.9999 puts the total just under a power of two
    magnitudes = rows * np.array([abs(size), abs(size), size**2])
    units = Units.fitting(magnitudes, rows).coarser(rows, gradients=True)
    for dither in (
        draw(np.arange(rows, dtype=np.uint64), np.uint64(1)),
        ~np.zeros(rows, np.uint64),
    ):
        words = pack(np.full(rows, size), np.full(rows, abs(size)), units.scale, dither)
        cells = np.full((1, 9), words.sum())
        lanes = np.array([units.lanes(unpack(cells, units.scale)[1][0, 0])])
        np.testing.assert_array_equal(widen(narrow(cells, lanes), lanes, 9), cells)
    assert lanes[0, 0] >= 3 - (rows > 200_000)
    assert lanes[0, 1] == (3 if rows < 400_000 else 2)


def test_one_huge_gradient_keeps_the_units_fine():
    rows = 100_000
    units = Units.fitting(np.array([1e9 + rows, 1e9 + rows, 1e18 + rows]), rows)
    assert units.coarser(rows, gradients=True) == units

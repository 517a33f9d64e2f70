"""Histograms in fewer words, where their sums are likely to be small.

Each word holds the hessians, or the gradients, of several cells side by side, one in each lane.
It is the sum of its shifted lanes, so such words add up as the cells do. A weighted sum of the
cells goes with them, and shows whether a lane overflowed. The few heavy cells go whole.
"""

import functools

import numpy as np

from unpooled.arrays import Flags, Ints, Words
from unpooled.jit import kernel
from unpooled.learning.packing import draw

FEWEST_LANES, MOST_LANES = 2, 8  # The fewest hold any packed sum.


def heavy_cells(root: Words, least: int) -> Flags:
    """Those above `least` and far fuller than most, such as a common zero. At most a tenth are."""
    hessians = root & 0xFFFFFFFF
    return np.asarray(hessians > max(least, 2 * np.quantile(hessians, 0.9)))


def lanes_below(
    parent: Words, heavy: Flags, least: int, ratio: float, growth: int = 1
) -> tuple[int, int]:
    """For a child's hessians, which cannot overflow them, and for its gradients, which may.

    The silos see the lanes. So these follow from no gradient, and from no hessian under `least`.
    `ratio` is about a row's gradient over its hessian, in their units. Half of it cancels in a
    cell, which leaves a bit for the sign. A later root's cells, unlike a child's, need room for
    `growth`: a power of two, or the lanes of both together would show the hessian more finely.
    """
    hessian = growth * max(least, _largest(parent.view(np.int64), heavy))
    return _lanes_for(hessian), _lanes_for(int(ratio * hessian))


def narrow(histograms: Words, lanes: Ints, heavy: Ints) -> Words:
    """`lanes` is (histograms, 2), and `heavy` lists cells. It takes over the histograms."""
    cells = histograms.shape[1]
    words = np.zeros(_words_in(lanes, len(heavy), cells), np.int64)
    _narrow_into(words, histograms.view(np.int64), lanes, heavy, _weights(cells))
    return words.view(np.uint64)


def widen(words: Words, lanes: Ints, heavy: Ints, cells: int) -> tuple[Words, Flags]:
    """The histograms in a sum of results of `narrow`, and which of them overflowed no lane."""
    if words.shape != (_words_in(lanes, len(heavy), cells),):
        raise ValueError("the words do not match their lanes")
    histograms, whole = np.zeros((len(lanes), cells), np.int64), np.ones(len(lanes), np.bool_)
    _widen_into(histograms, whole, words.view(np.int64), lanes, heavy, _weights(cells))
    return histograms.view(np.uint64), whole


def _lanes_for(largest: int) -> int:
    return min(max(64 // max(largest.bit_length(), 1), FEWEST_LANES), MOST_LANES)


def _words_in(lanes: Ints, heavy: int, cells: int) -> int:
    return len(lanes) * heavy + sum(-(-cells // count) + 1 for count in lanes.ravel().tolist())


@functools.lru_cache(1)
def _weights(cells: int) -> Ints:
    """An overflow moves cells by 2³² at most, so it goes unseen less than once in 2³² times."""
    return draw(np.arange(cells, dtype=np.uint64), np.uint64(1)).view(np.int64)


@kernel
def _largest(cells: Ints, heavy: Flags) -> int:
    hessian = 0
    for cell in range(len(cells)):
        hessian = max(hessian, (cells[cell] & 0xFFFFFFFF) * (1 - heavy[cell]))
    return hessian


@kernel
def _narrow_into(words: Ints, histograms: Ints, lanes: Ints, heavy: Ints, weights: Ints) -> None:
    for node in range(len(lanes)):
        for place, cell in enumerate(heavy):
            words[place], histograms[node, cell] = histograms[node, cell], 0
        words = words[len(heavy) :]
        for half in range(2):
            bits, size = 64 // lanes[node, half], -(-len(weights) // lanes[node, half])
            kept, check = -1 if half else 0xFFFFFFFF, 0
            for lane in range(lanes[node, half]):
                cells, own = (
                    histograms[node, lane * size : (lane + 1) * size],
                    weights[lane * size :],
                )
                for cell in range(len(cells)):
                    value = cells[cell] >> 32 * half & kept
                    words[cell] += value << lane * bits
                    check += value * own[cell]
            words[size] = check
            words = words[size + 1 :]


@kernel
def _widen_into(
    histograms: Ints, whole: Flags, words: Ints, lanes: Ints, heavy: Ints, weights: Ints
) -> None:
    for node in range(len(lanes)):
        for place, cell in enumerate(heavy):
            histograms[node, cell] = words[place]
        words = words[len(heavy) :]
        for half in range(2):
            bits, size = 64 // lanes[node, half], -(-len(weights) // lanes[node, half])
            # Raised by half its range, no gradient borrows from the next lane.
            raised, mask, lift, check = half << bits - 1, (1 << bits) - 1, 0, 0
            for lane in range(lanes[node, half]):
                lift += raised << lane * bits
            for lane in range(lanes[node, half]):
                cells, own = (
                    histograms[node, lane * size : (lane + 1) * size],
                    weights[lane * size :],
                )
                for cell in range(len(cells)):
                    value = (words[cell] + lift >> lane * bits & mask) - raised
                    cells[cell] += value << 32 * half
                    check += value * own[cell]
            whole[node] &= check == words[size]
            words = words[size + 1 :]

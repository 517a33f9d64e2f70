"""Histograms in fewer words, where their sums are known to be small.

Each word holds the hessians, or the gradients, of several cells side by side, one in each lane.
It is the sum of its shifted lanes, so such words add up as the cells do.
"""

import numpy as np

from unpooled.arrays import Ints, Words
from unpooled.jit import kernel

MOST_LANES = 8


def lanes_for(largest: int) -> int:
    """How many numbers from 0 to `largest` fit a word."""
    return min(64 // max(largest.bit_length(), 1), MOST_LANES)


def words_in(lanes: Ints, cells: int) -> int:
    """`lanes` is (histograms, 2): for each one's hessians and gradients, from 2 to MOST_LANES."""
    return sum(-(-cells // count) for count in lanes.ravel().tolist())


def narrow(histograms: Words, lanes: Ints) -> Words:
    words = np.zeros(words_in(lanes, histograms.shape[1]), np.uint64)
    _narrow_into(words.view(np.int64), histograms.view(np.int64), lanes)
    return words


def widen(words: Words, lanes: Ints, cells: int) -> Words:
    """The packed histograms again, given the sum of any number of results of `narrow`."""
    if words.shape != (words_in(lanes, cells),):
        raise ValueError("the words do not match their lanes")
    histograms = np.zeros((len(lanes), cells), np.uint64)
    _widen_into(histograms.view(np.int64), words.view(np.int64), lanes)
    return histograms


@kernel
def _narrow_into(words: Ints, histograms: Ints, lanes: Ints) -> None:
    for node in range(len(lanes)):
        for half in range(2):
            bits, size = 64 // lanes[node, half], -(-histograms.shape[1] // lanes[node, half])
            kept = -1 if half else 0xFFFFFFFF
            for lane in range(lanes[node, half]):
                cells = histograms[node, lane * size : (lane + 1) * size]
                for cell in range(len(cells)):
                    words[cell] += (cells[cell] >> 32 * half & kept) << lane * bits
            words = words[size:]


@kernel
def _widen_into(histograms: Ints, words: Ints, lanes: Ints) -> None:
    for node in range(len(lanes)):
        for half in range(2):
            bits, size = 64 // lanes[node, half], -(-histograms.shape[1] // lanes[node, half])
            # Raised by half its range, no gradient borrows from the next lane.
            raised, mask, lift = half << bits - 1, (1 << bits) - 1, 0
            for lane in range(lanes[node, half]):
                lift += raised << lane * bits
            for lane in range(lanes[node, half]):
                cells = histograms[node, lane * size : (lane + 1) * size]
                for cell in range(len(cells)):
                    value = (words[cell] + lift >> lane * bits & mask) - raised
                    cells[cell] += value << 32 * half
            words = words[size:]

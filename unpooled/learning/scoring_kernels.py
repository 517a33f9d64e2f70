"""The kernels of `binning` and `tree`. They stand apart so that a model loads without numba."""

import numpy as np

from unpooled.arrays import Flags, Floats, Ints, Octets
from unpooled.jit import kernel


@kernel
def bin_numbers(values: Floats, edges: Floats) -> Octets:
    """`edges` is padded to 255 with NaN. Counting every eighth is vector work, and so quicker than
    halving, in which each step waits for the one before. That does the rest, without a branch.
    """
    bins, eighths = np.empty(len(values), np.uint8), edges[7::8].copy()
    for row in range(len(values)):
        passed = 0
        for edge in range(31):
            passed += eighths[edge] <= values[row]
        bins[row] = 8 * passed
    for row in range(len(values)):
        value, below = values[row], np.uint64(bins[row])
        for halvings in range(3):
            step = np.uint64(4 >> halvings)
            below += step * np.uint64(edges[below + step - np.uint64(1)] <= value)
        bins[row] = (below + np.uint64(1)) * np.uint64(value == value)
    return bins


@kernel
def turns(bins: Octets, columns: Ints, right: Flags, which: Ints, at: Ints) -> Flags:
    turns = np.empty(len(at), np.bool_)
    for row in range(len(at)):
        split = which[at[row]]
        turns[row] = split >= 0 and right[split, bins[row, columns[split]]]
    return turns


@kernel
def all_turns(bins: Octets, columns: Ints, right: Flags) -> Flags:
    turns = np.empty((len(columns), len(bins)), np.bool_)
    for start in range(0, len(bins), 512):  # rows that stay in the cache for all splits
        for split in range(len(columns)):
            column = columns[split]
            for row in range(start, min(start + 512, len(bins))):
                turns[split, row] = right[split, bins[row, column]]
    return turns

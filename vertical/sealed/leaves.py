"""Step 8: shares of a full tree's leaf values, none of which rests on too few rows."""

import numpy as np

from unpooled.arrays import Flags
from unpooled.specs.trees import BoostedTrees
from vertical.sealed.gradients import fraction_bits, leaf_limit, unpack
from vertical.shares import Pair, Share, all_of, divide, is_negative, select, weigh, widen

_DIGITS = 4
_BITS = 6 * _DIGITS  # of a leaf, between its limits
_COUNT_BITS = 31


def leaf_values(
    pair: Pair, totals: Share, real: Flags, reg_lambda: int, min_rows: int, spec: BoostedTrees
) -> Share:
    """`totals` has every node's word and count, in heap order, and `real` is false at decoys."""
    # A split is live if it is real, both children have rows enough, and its parent is live.
    enough = is_negative(pair, pair.constant(min_rows - 1) - totals[1:, 1], _COUNT_BITS)
    sound = all_of(pair, np.column_stack([enough[0::2], enough[1::2], real]))
    paths = np.maximum(np.arange(1, len(real) + 1)[:, None] >> np.arange(spec.max_depth), 1) - 1
    live = all_of(pair, sound[paths])
    # Below any other split, both children take their parent's sums.
    sums = np.column_stack(unpack(pair, totals[:, 0]))
    changes = select(pair, live, sums[1:].reshape(-1, 2, 2) - sums[: len(live), None])
    leaves = sums[:1]
    for level in range(spec.max_depth):
        leaves = (leaves[:, None] + changes[2**level - 1 : 2 ** (level + 1) - 1]).reshape(-1, 2)

    # −G / (H + λ), with zero in the middle of the quotient's range, so that it saturates both ways.
    g, h = widen(pair, leaves).T
    size, middle, limit = h + reg_lambda, 1 << _BITS - 1, leaf_limit(spec)
    bits = divide(pair, size * middle - g * round(middle / limit), size, _DIGITS)
    step = spec.learning_rate * limit / middle * 2 ** fraction_bits(spec)
    worth = pair.constant(np.rint(step * 2.0 ** np.arange(_BITS)), np.uint32)
    return np.asarray(weigh(pair, bits, worth) - worth[-1])

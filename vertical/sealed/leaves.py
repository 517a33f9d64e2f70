"""Step 8: shares of a full tree's leaf values, none of which rests on too few rows."""

import numpy as np

from unpooled.arrays import Flags
from unpooled.specs.trees import BoostedTrees
from vertical.sealed.gradients import fraction_bits, leaf_limit, unpack
from vertical.shares import Pair, Share, all_of, divide, is_negative, select, weigh, widen

_DIGITS = 4
_BITS = 6 * _DIGITS  # of a leaf, between its limits


def live_splits(pair: Pair, counts: Share, real: Flags, min_rows: int, bits: int) -> Flags:
    """Those that are no decoys, whose children have rows enough, and whose parents are live.

    `counts` has every node's, in heap order, and `real` is false at decoys.
    """
    enough = is_negative(pair, pair.constant(min_rows - 1) - counts[1:], bits)
    sound = all_of(pair, np.column_stack([enough[0::2], enough[1::2], real]))
    nodes = np.arange(1, len(real) + 1)[:, None]
    return all_of(pair, sound[np.maximum(nodes >> np.arange(len(real).bit_length()), 1) - 1])


def leaf_values(
    pair: Pair, words: Share, live: Flags, reg_lambda: int, spec: BoostedTrees
) -> Share:
    """`words` has every node's sum, in heap order."""
    # Below a split that is not live, both children take their parent's sums.
    sums = np.column_stack(unpack(pair, words))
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

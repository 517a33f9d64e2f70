"""Sums of floats that come out the same to the last bit, however the terms are ordered or grouped.

A tally holds integer sums of the mantissas, for each run of eight exponents. Tallies add mod 2⁶⁴.
"""

import numpy as np

from unpooled.arrays import Floats, Ints, Words
from unpooled.jit import kernel

_RUNS, _BLOCK = 2048 // 8, 512
_HALF = 30  # bits of a shifted mantissa in each word, which leaves room for 2³³ terms
_EXPONENTS = 8 * np.arange(_RUNS)[:, None] + [0, _HALF] - 1075


def tally(values: Floats) -> Words:
    words = np.zeros(2 * _RUNS, np.int64)
    _tally_into(words, np.ascontiguousarray(values).view(np.int64))
    return words.view(np.uint64)


def total(tallies: Words) -> Floats:
    """Of each tally along the last axis. Not finite if any term was not."""
    with np.errstate(over="ignore", invalid="ignore"):
        parts = np.ldexp(tallies.view(np.int64).astype(np.float64), _EXPONENTS.ravel())
        return np.asarray(parts.sum(axis=-1))


@kernel
def _tally_into(words: Ints, floats: Ints) -> None:
    """A pass for each run that a block holds, from the highest down: such passes use vectors."""
    for first in range(0, len(floats), _BLOCK):
        block, run = floats[first : first + _BLOCK], 0
        for place in range(len(block)):
            run = max(run, block[place] >> 55 & _RUNS - 1)
        while run >= 0:
            low, high, below = 0, 0, -1
            for place in range(len(block)):
                bits = block[place]
                exponent, sign = bits >> 52 & 0x7FF, bits >> 63
                own = exponent >> 3 if exponent else -1  # zero, or next to it, is in no run
                mantissa = (bits & (1 << 52) - 1 | 1 << 52) << (exponent & 7) if own == run else 0
                low += (mantissa & (1 << _HALF) - 1 ^ sign) - sign
                high += (mantissa >> _HALF ^ sign) - sign
                below = max(below, own if own < run else -1)
            words[2 * run] += low
            words[2 * run + 1] += high
            run = below

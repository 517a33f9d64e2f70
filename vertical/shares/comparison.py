"""Signs, and what is built on them: long division and the knockout. Nothing is opened.

A sign is CrypTFlow2's comparison (Rathee et al., ePrint 2020/1002): a gate for each digit says
whether the shares' sum carries there or passes a carry on, and a tree of gates joins the digits.
"""

from collections.abc import Callable

import numpy as np

from unpooled.arrays import Flags, Ints
from vertical.shares.arithmetic import select, weigh
from vertical.shares.gates import all_of, gate
from vertical.shares.pair import Pair, Share, bits_of

MAX_BITS = 61
DIGIT_BITS = 6  # as many as a gate with two outputs takes
_MOST_MATCHES = 4096  # so many cost about as much as a flight
_HEAT = 8  # one gate tells who beat the other seven
_TOP = (1 << DIGIT_BITS) - 1
_VALUES = np.arange(_TOP + 1, dtype=np.uint64)


def is_negative(pair: Pair, x: Share, bits: int) -> Flags:
    """The top bit of x mod 2^bits, for 2 to 61 bits. Two flights for 25 bits, and three for 61."""
    if not 2 <= bits <= MAX_BITS:
        raise ValueError("a sign takes 2 to 61 bits")
    words, count = x.astype(np.uint64).ravel(), -(-(bits - 1) // DIGIT_BITS)
    aligned = words << count * DIGIT_BITS - (bits - 1)
    digits = (aligned >> DIGIT_BITS * _VALUES[:count, None]).astype(np.uint8) & np.uint8(_TOP)
    spans = gate(pair, _digit, digits, DIGIT_BITS, 2)
    if count > 4:
        low, middle, high = (spans[at : count // 3 * 3 : 3] for at in range(3))
        joined = gate(pair, _joined, np.asarray(low | middle << 2 | high << 4, np.uint8), 6, 2)
        spans = np.concatenate([joined, spans[count // 3 * 3 :]])
    carry = spans[0] & 1
    if len(spans) > 1:
        for at, span in enumerate(spans[1:]):
            carry |= span << 1 + 2 * at
        carry = gate(pair, _carried, carry, 2 * len(spans) - 1, 1)
    top = (words >> bits - 1 & 1).astype(np.bool_)
    return np.asarray(top ^ carry.view(np.bool_)).reshape(x.shape)


def divide(pair: Pair, numerator: Share, divisor: Share, digits: int) -> Flags:
    """The 6 × `digits` bits of ⌊numerator / divisor⌋, along a new last axis, the lowest first.

    It saturates at 0 and at all ones. The divisor is not negative, and |numerator| +
    divisor × 64^digits is below 2⁶⁰. Both have 64 bits.
    """
    found: list[Flags] = []
    # Comparisons with 1 to 63 times the divisor hold up to the digit, so its bits are their XORs.
    changes = bits_of(_VALUES[1:] ^ _VALUES[:-1], DIGIT_BITS).view(np.uint8)
    for place in reversed(range(digits)):
        step = divisor[..., None] << DIGIT_BITS * place
        short = is_negative(pair, numerator[..., None] - step * _VALUES[1:], MAX_BITS)
        digit = (((short ^ pair.first).view(np.uint8) @ changes) & 1).view(np.bool_)
        found.insert(0, digit)
        if place:
            numerator = numerator - weigh(pair, digit, step << _VALUES[:DIGIT_BITS])
    return np.concatenate(found, axis=-1)


def knockout(
    pair: Pair, entrants: Share, later_wins: Callable[[Share], Flags], ranked: bool = True
) -> Share:
    """(groups, fields): the winner among each group's entrants, (groups, entrants, fields).

    `later_wins` decides matches, from the earlier entrant's first field less the later one's.
    If it follows a ranking, then once few are left, all in a heat meet at once, in fewer flights.
    """
    groups, _, fields = entrants.shape
    while (left := entrants.shape[1]) > 1:
        affordable = max(2, 1 + ranked * 2 * _MOST_MATCHES // (groups * left))
        size = left if left <= affordable else min(affordable, _HEAT)
        # An entrant that meets its own copy changes nothing.
        filled = np.minimum(np.arange(left + -left % size), left - 1)
        heats = entrants[:, filled].reshape(-1, size, fields)
        early, late = np.triu_indices(size, 1)
        beats = np.empty((len(heats), size, size), np.bool_)
        beats[:, late, early] = later_wins(heats[:, early, 0] - heats[:, late, 0])
        beats[:, early, late] = beats[:, late, early] ^ pair.first
        wins = beats[:, ~np.eye(size, dtype=np.bool_)].reshape(-1, size, size - 1)[:, 1:]
        changes = select(pair, all_of(pair, wins), heats[:, 1:] - heats[:, :1])
        winners = heats[:, 0] + changes.sum(axis=1, dtype=changes.dtype)
        entrants = winners.reshape(groups, -1, fields)
    return entrants[:, 0]


def _digit(one: Ints, other: Ints) -> Ints:
    """Its span: 1 if the sum carries there, 2 if it stops a carry, and 0 if it passes one on."""
    return np.asarray((one + other > _TOP) + 2 * (one + other < _TOP))


def _joined(one: Ints, other: Ints) -> Ints:
    """From shares of up to three spans, the lowest first, to the highest that does not pass."""
    low, middle, high = ((one ^ other) >> at & 3 for at in (0, 2, 4))
    return np.where(high, high, np.where(middle, middle, low))


def _carried(one: Ints, other: Ints) -> Ints:
    """From shares of a carry and of up to three spans above it, to the carry out of them."""
    span = _joined(one >> 1, other >> 1)
    return np.asarray(np.where(span, span, one ^ other) & 1)

"""Signs, and what is built on them: long division and the knockout. Nothing is opened.

A sign is CrypTFlow2's comparison (Rathee et al., ePrint 2020/1002): a lookup for each digit says
whether the shares' sum carries there or passes a carry on, and a tree of ANDs joins the digits.
"""

from collections.abc import Callable

import numpy as np

from unpooled.arrays import Flags, Octets, Words
from unpooled.jit import kernel
from vertical.shares.arithmetic import both, select, weigh
from vertical.shares.lookup import xor_runs
from vertical.shares.pair import Pair, Share, bits_of, random_share

MAX_BITS = 61
DIGIT_BITS = 6  # a table of one bit for each value of a digit is a word
_HEATS, _MOST_MATCHES = (3, 5, 9), 4096  # so many matches cost about as much as a flight
_TOP = (1 << DIGIT_BITS) - 1
_VALUES = np.arange(_TOP + 1, dtype=np.uint64)
# For each bit of a digit, the entries whose places have it set.
_PLACES = np.packbits(bits_of(_VALUES, DIGIT_BITS).T.copy(), bitorder="little").view(np.uint64)


def is_negative(pair: Pair, x: Share, bits: int) -> Flags:
    """The top bit of x mod 2^bits, for 2 to 61 bits. 25 bits take four flights, and 61 take six."""
    if not 2 <= bits <= MAX_BITS:
        raise ValueError("a sign takes 2 to 61 bits")
    words, count = x.astype(np.uint64).ravel(), -(-(bits - 1) // DIGIT_BITS)
    aligned = words << count * DIGIT_BITS - (bits - 1)
    digits = (aligned >> DIGIT_BITS * _VALUES[:count, None]).astype(np.uint8) & np.uint8(_TOP)
    spans = _carries(pair, digits.ravel()).reshape(count, len(words), 2)
    while len(spans) > 1:
        paired = len(spans) // 2 * 2
        low, high = spans[0:paired:2], spans[1:paired:2]
        joined = both(pair, high[..., 1], low)
        joined[..., 0] ^= high[..., 0]
        spans = np.concatenate([joined, spans[paired:]])
    top = (words >> bits - 1 & 1).astype(np.bool_)
    return np.asarray(top ^ spans[0, :, 0]).reshape(x.shape)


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
        affordable = (n for n in _HEATS if ranked and groups * left * (n - 1) <= 2 * _MOST_MATCHES)
        size = min(left, max(affordable, default=2))
        # An entrant that meets its own copy changes nothing.
        filled = np.minimum(np.arange(left + -left % size), left - 1)
        heats = entrants[:, filled].reshape(-1, size, fields)
        early, late = np.triu_indices(size, 1)
        beats = np.empty((len(heats), size, size), np.bool_)
        beats[:, late, early] = later_wins(heats[:, early, 0] - heats[:, late, 0])
        beats[:, early, late] = beats[:, late, early] ^ pair.first
        wins = beats[:, ~np.eye(size, dtype=np.bool_)].reshape(-1, size, size - 1)[:, 1:]
        while half := wins.shape[2] // 2:
            joined = both(pair, wins[..., :half], wins[..., half : 2 * half])
            wins = np.concatenate([joined, wins[..., 2 * half :]], axis=2)
        changes = select(pair, wins[..., 0], heats[:, 1:] - heats[:, :1])
        winners = heats[:, 0] + changes.sum(axis=1, dtype=changes.dtype)
        entrants = winners.reshape(groups, -1, fields)
    return entrants[:, 0]


def _carries(pair: Pair, digits: Octets) -> Flags:
    """(digits, 2): whether the two parties' digits add up to over 63, and whether to just 63."""
    if pair.first:
        shares = random_share(digits.shape, np.uint8)
        pair.send(_masked_tables(digits, shares, *pair.offer(digits.size * DIGIT_BITS), _PLACES))
        return bits_of(shares, 2)
    pads = xor_runs(pair.choose(bits_of(digits, DIGIT_BITS)), DIGIT_BITS)
    pads ^= pair.receive(pads.shape, np.uint64)[1]
    pads >>= digits[:, None]
    return (pads.astype(np.uint8) & 1).view(np.bool_)


@kernel
def _masked_tables(
    digits: Octets, shares: Octets, key_0: Words, key_1: Words, flips: Flags, places: Words
) -> Words:
    """An entry's pad is the XOR of its own bit in each of the keys that its place chooses."""
    tables = np.empty((len(digits), 2), np.uint64)
    one, none = np.uint64(1), np.uint64(0)
    for row in range(len(digits)):
        passes = one << np.uint64(_TOP - digits[row])
        carries = ~(passes | (passes - one))
        carries ^= none - np.uint64(shares[row] & 1)
        passes ^= none - np.uint64(shares[row] >> 1 & 1)
        for bit in range(DIGIT_BITS):
            at = np.uint64(row * DIGIT_BITS + bit)
            second = places[bit] ^ (none - np.uint64(flips[at]))
            carries ^= (key_0[at, 0] & ~second) | (key_1[at, 0] & second)
            passes ^= (key_0[at, 1] & ~second) | (key_1[at, 1] & second)
        tables[row, 0], tables[row, 1] = carries, passes
    return tables

"""Arithmetic mod m² on whole arrays of numbers, with no Python integer per number."""

import math
import secrets
from collections.abc import Iterable, Sequence
from itertools import product

import gmpy2
import numpy as np

from unpooled.arrays import Ints, Words
from unpooled.crypto.lanes import LIMB_BITS, LIMB_MASK, SQUARE, TILE, multiply_rows
from unpooled.crypto.limbs import join, reduce_digits, split, to_words
from unpooled.threads import on_cores

_HEADROOM_BITS = 16  # lets digits run well past m: furthest in the comb's sums of split factors
_WINDOW_BITS = 5
_MAX_TABLE_BYTES = 200 << 20
_SPLIT_ROWS = 1024  # at a time, in cache
_ENTRY_COST = 10  # in multiplications: three, and the first touch of its memory


class Ring:
    """The integers mod m², for an odd m.

    An array has one number a row: the limbs of its low base-m digit, then those of its high one.
    Every product is divided by R, so x is held as x·R, its *residue*, while it is worked on.
    """

    def __init__(self, modulus: int) -> None:
        self.modulus, self.square = modulus, modulus**2
        self.limbs = TILE * -(-(modulus.bit_length() + _HEADROOM_BITS) // (TILE * LIMB_BITS))
        self.words = -(-modulus.bit_length() // 64)
        self.radix = 1 << self.limbs * LIMB_BITS  # R
        digits = to_words([modulus, (1 - self.radix) % modulus], self.words)
        self._modulus, offset = split(digits, LIMB_BITS, self.limbs)
        inverse = np.array([-pow(modulus, -1, LIMB_MASK + 1) & LIMB_MASK], np.uint64)
        self._unit, self._one, self._r_squared = np.vsplit(
            self.numbers([1, self.radix, self.radix**2]), 3
        )
        self._constants = np.concatenate([self._modulus, offset + LIMB_MASK, *self._one, inverse])
        self.row_bytes = self._one.nbytes

    def numbers(self, integers: Iterable[int]) -> Words:
        pairs = (divmod(integer % self.square, self.modulus) for integer in integers)
        digits = to_words((digit for high, low in pairs for digit in (low, high)), self.words)
        return self.from_digits(digits.reshape(-1, 2, self.words))

    def residues(self, integers: Iterable[int]) -> Words:
        return self.numbers(integer * self.radix for integer in integers)

    def ones(self, count: int) -> Words:
        return self._one.repeat(count, axis=0)

    def from_digits(self, digits: Words) -> Words:
        """Numbers from their two digits, each as words: (count, 2, words)."""
        limbs = split(digits.reshape(-1, self.words), LIMB_BITS, self.limbs)
        return limbs.reshape(-1, 2 * self.limbs)

    def to_digits(self, values: Words) -> Words:
        """Undo `from_digits`, with both digits below m. `values` is reduced in place."""
        words = join(self.reduce(values).reshape(-1, self.limbs), LIMB_BITS, self.words)
        return words.reshape(-1, 2, self.words)

    def reduce(self, values: Words) -> Words:
        """Bring both digits below m. Overwrites `values`."""
        reduce_digits(values, self._modulus, LIMB_BITS)
        return values

    def multiply_at(
        self, values: Words, at: Ints, table: Words, picks: Ints, split: bool = False
    ) -> None:
        """In place: see `multiply_rows`, which checks no index."""
        if not all(a.flags.c_contiguous and a.shape[1] == 2 * self.limbs for a in (values, table)):
            raise ValueError("expected contiguous numbers of this ring")
        multiply_rows(values, at, table, np.ascontiguousarray(picks), self._constants, split)

    def multiply(self, values: Words, factors: Words) -> Words:
        """Row by row, or all by one factor. Overwrites `values`."""
        picks = np.broadcast_to(np.arange(len(factors)), len(values)).copy()
        self.multiply_at(values, np.arange(len(values)), factors, picks[:, None])
        return values

    def to_residues(self, values: Words) -> Words:
        """Overwrites `values`."""
        return self.multiply(values, self._r_squared)

    def from_residues(self, residues: Words) -> Words:
        """Overwrites `residues`."""
        return self.multiply(residues, self._unit)

    def products(self, table: Words, picks: Ints, split: bool = False) -> Words:
        """For each row of `picks`, the product of the residues that it names."""
        values: Words = table[picks[:, 0]]
        self.multiply_at(values, np.arange(len(values)), table, picks[:, 1:], split)
        return values

    def combine(self, digits: Sequence[Words], weights: Words) -> Words:
        """Σ digits[i]·weights[i] / R, for a few arrays of limbs no longer than one digit."""
        terms = np.zeros((len(digits), len(digits[0]), 2 * self.limbs), np.uint64)
        for term, digit, weight in zip(terms, digits, weights, strict=True):
            term[:, : digit.shape[1]] = digit
            self.multiply(term, weight[None])
        return self.reduce(terms.sum(axis=0))

    def power(self, residues: Words, exponent: int) -> Words:
        """Each to one exponent, by fixed windows: the steps do not depend on its bits."""
        count = len(residues)
        powers = [self.ones(count), residues]
        while len(powers) < 1 << _WINDOW_BITS:
            powers.append(self.multiply(powers[-1].copy(), residues))
        shifts = range(0, exponent.bit_length(), _WINDOW_BITS)[::-1]
        windows = np.array([(exponent >> shift) % len(powers) for shift in shifts])
        picks = np.full((count, len(windows), 1 + _WINDOW_BITS), SQUARE)
        picks[:, :, 0] = windows * count + np.arange(count)[:, None]
        return self.products(np.concatenate(powers), _in_turn(picks)[:, :-_WINDOW_BITS])


class RandomPowers:
    """Powers of one base to secret exponents, by Lim and Lee's comb.

    Exponents have `bits` bits, a multiple of 32, and each serves in all the rings. The tables are
    sized for about `count` powers.
    """

    def __init__(self, rings: Sequence[Ring], base: int, bits: int, count: int) -> None:
        def tables(rounds: int, teeth: int) -> int:
            return -(-bits // (rounds * teeth))

        def cost(shape: tuple[int, int]) -> tuple[bool, int]:
            rounds, teeth = shape
            entries = tables(rounds, teeth) << teeth
            too_large = entries * rings[0].row_bytes > _MAX_TABLE_BYTES
            return too_large, _ENTRY_COST * entries + count * rounds * (tables(rounds, teeth) + 1)

        self._rings, self._bits = rings, bits
        self._rounds, self._teeth = min(product((1, 2, 4, 8), range(2, 17)), key=cost)
        self._table_count = tables(self._rounds, self._teeth)
        self._tables = on_cores(lambda ring: self._tabulate(ring, base), rings)

    def draw(self, count: int) -> list[Words]:
        """By ring, the residues of `count` fresh powers."""
        shape = count, self._rounds, self._table_count
        # Random entries make a random exponent: each of its bits is one bit of one pick.
        random = np.frombuffer(secrets.token_bytes(2 * int(np.prod(shape))), np.uint16)
        entries = random.reshape(shape) >> 16 - self._teeth
        picks = np.full((count, self._rounds, self._table_count + 1), SQUARE)
        picks[:, :, :-1] = entries + (np.arange(self._table_count) << self._teeth)
        steps = _in_turn(picks)[:, :-1]
        return [
            ring.products(table, steps, split=True)
            for ring, table in zip(self._rings, self._tables, strict=True)
        ]

    def _tabulate(self, ring: Ring, base: int) -> Words:
        """Entry e of table t: the product of base^(2^(rounds·(t·teeth + i))) over e's bits i.

        The entries are split.
        """
        powers = [base]
        while len(powers) < self._bits // self._rounds:
            powers.append(int(gmpy2.powmod(powers[-1], 1 << self._rounds, ring.square)))
        factors = ring.residues(powers + [1] * self._teeth)
        rows = np.arange(self._table_count << self._teeth).reshape(self._table_count, -1)
        table = np.empty((rows.size, 2 * ring.limbs), np.uint64)
        table[rows[:, 0]] = ring.ones(1)
        for bit in range(self._teeth):
            for start in rows[:, 0]:
                table[start + (1 << bit) : start + (2 << bit)] = table[start : start + (1 << bit)]
            at = rows[:, 1 << bit : 2 << bit].flatten()
            ring.multiply_at(table, at, factors, (at[:, None] >> self._teeth) * self._teeth + bit)
        self._split(ring, table, powers)
        return table

    def _split(self, ring: Ring, table: Words, powers: list[int]) -> None:
        """From c + d·m to c·(1 + t·m), where t = d/c.

        1/c is the entry of the other bits, over the product of all that table's `powers`.
        """
        teeth, limbs = self._teeth, ring.limbs
        wholes = (math.prod(powers[at : at + teeth]) for at in range(0, len(powers), teeth))
        inverses = ring.residues(int(gmpy2.invert(whole, ring.modulus)) for whole in wholes)
        for start in range(0, len(table), _SPLIT_ROWS):
            entries = table[start : start + _SPLIT_ROWS]
            ratios, rows = np.zeros_like(entries), np.arange(len(entries))
            ratios[:, :limbs], at = entries[:, limbs:], start + rows[:, None]
            ring.multiply_at(ratios, rows, table, at ^ (1 << teeth) - 1)
            ring.multiply_at(ratios, rows, inverses, at >> teeth)
            entries[:, limbs:] = ratios[:, :limbs]


def _in_turn(picks: Ints) -> Ints:
    count, rounds, steps = picks.shape
    return picks.reshape(count, rounds * steps)

"""Sums of Paillier ciphertexts, each times its row's whole number in a column.

Numbers lie on a floating-point grid. A running product takes in the rows from the largest number
down, and is itself taken into a total at every grid point that it passes. So a row costs one
multiplication a column, and how many there are depends on the sizes alone.
"""

import math
from collections.abc import Callable

import numpy as np

from unpooled.arrays import Floats, Ints, Words
from unpooled.crypto.lanes import LANES
from unpooled.crypto.paillier import Ciphertexts, PublicKey
from unpooled.threads import CORES, on_cores

UNIT_BITS = 9  # a root mean square is about 2⁹ at most, and the grid has 2⁹ steps an octave
_RUN_ROWS = 1 << 17  # held at a time; each run passes the whole grid


def on_grid(numbers: Floats, dither: Floats | float = 0, loose: int = 0) -> Ints:
    """The nearest grid points: whole numbers of which only the top ten bits may be set.

    Each first moves by its `dither`, in steps of the grid. The `loose` largest are merely whole.
    """
    step = np.ldexp(1.0, np.maximum(np.frexp(numbers)[1] - UNIT_BITS - 1, 0))
    if loose:
        step[np.abs(numbers).argpartition(-loose)[-loose:]] = 1
    return np.asarray((np.rint(numbers / step + dither) * step).astype(np.int64))


def reach(rows: int) -> int:
    """No number of a column is further from zero."""
    return 1 << UNIT_BITS + math.ceil(math.log2(rows) / 2 + 0.01)


class EncryptedColumns:
    """Add one ciphertext a row, block by block, then take the totals and start again."""

    def __init__(self, key: PublicKey, columns: Ints, loose: int = 0) -> None:
        """`columns` is (columns, rows). The totals are those of each number plus `reach(rows)`.

        In each, up to `loose` numbers may lie above their grid point. Such a row is taken in
        again, as far from the foot of the grid, where there is a point for each whole number.
        """
        self._key, self._count, rows = key, len(columns), columns.shape[1]
        octaves = range(reach(rows).bit_length() - UNIT_BITS - 1)
        mantissas = np.arange(2 << UNIT_BITS, dtype=np.int64) + 1
        upper = np.unique([mantissas << octave for octave in octaves or [0]])
        grid = np.r_[-upper[::-1], 0, upper]
        grid = grid[np.abs(grid) <= reach(rows)]
        grid = np.r_[grid[0] : grid[1], grid[1:]]
        self._gap_bits = np.log2(np.diff(grid)).astype(np.int64)
        # Lanes must not meet in a column, so there are at least as many columns as lanes.
        self._places = np.zeros((max(self._count, LANES), rows), np.uint16)
        self._loose = np.zeros((2, len(self._places), loose), np.int64)  # rows, and their places
        for at, column in enumerate(columns):
            self._places[at] = grid.searchsorted(column, "right").clip(min=1) - 1
            rests = column - grid[self._places[at]]
            if len(off := np.flatnonzero(rests)) > loose or np.abs(column).max() > reach(rows):
                raise ValueError("a number is not on the grid")
            self._loose[:, at, : len(off)] = off, rests[off]
        # After the rows, each column has a total for each width of gap, then a running product.
        self._run = min(rows, _RUN_ROWS)
        kept = np.arange(len(self._places) * (self._gap_bits.max() + 2))
        self._kept = self._run + kept.reshape(len(self._places), -1)
        self._values = key.ring.ones(self._run + len(kept))

    def add(
        self, first_row: int, ciphertexts: Ciphertexts, done: Callable[[int], None] = lambda _: None
    ) -> None:
        """Blocks come in order, and their size divides that of a run.

        Long work is broken up by calls of `done`, with the numbers taken in since the last.
        """
        residues, start = self._key.to_residues(ciphertexts), first_row % self._run
        self._values[start : start + len(residues)] = residues
        end = first_row + len(residues)
        if end % self._run == 0 or end == self._places.shape[1]:
            rows = slice(first_row - start, end)
            # Shuffled, so that the time between two calls tells of no column in particular.
            order = np.random.default_rng().permutation(len(self._places))
            groups = np.array_split(order, len(order) // LANES)
            for first in range(0, len(groups), CORES):
                turn = groups[first : first + CORES]
                on_cores(lambda group: self._pass_grid(group, rows), turn)
                done(min(sum(map(len, turn)), self._count) * (end - rows.start))

    def take_totals(self) -> Ciphertexts:
        """One for each column. They give the numbers away until they are blinded."""
        ring, kept = self._key.ring, self._kept[: self._count]
        totals = ring.ones(self._count)
        for by_gap in kept[:, -2::-1].T:
            ring.multiply(ring.multiply(totals, totals.copy()), self._values[by_gap])
        self._values[self._run :] = ring.ones(1)
        return self._key.from_residues(totals)

    def _pass_grid(self, group: Ints, rows: slice) -> None:
        places, kept, gaps = self._places[group, rows], self._kept[group], len(self._gap_bits)
        loose, rests = self._loose[:, group]
        here = (rows.start <= loose) & (loose < rows.stop)
        # Events are the gaps, each just below the rows of its upper end, and then the rows.
        tops = np.tile(np.arange(gaps) + 1, (len(group), 1))
        heights = np.hstack([tops, places, rests * here], dtype=np.uint16, casting="unsafe")
        events = heights.argsort(axis=1, kind="stable")[:, ::-1]
        kinds = np.r_[self._gap_bits, np.full(heights.shape[1] - gaps, kept.shape[1] - 1)]
        at = kept[:, 0] + kinds[events.T]
        every = np.broadcast_to(np.arange(places.shape[1]), places.shape)
        factors = np.hstack([kept[:, -1:].repeat(gaps, axis=1), every, loose % self._run])
        picks = np.take_along_axis(factors, events, axis=1).T
        values: Words = self._values
        values[kept[:, -1]] = self._key.ring.ones(1)
        self._key.ring.multiply_at(values, at.ravel(), values, picks.reshape(-1, 1))

"""Where a column's values lie, from summed counts alone.

Floats are cut into cells by their leading bits, and each round splits the cells of interest
sixteen ways. Only totals steer it, so the outcome is the same however the rows are spread.
"""

import secrets
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from horizontal.core import Algorithm, Silos, Site
from horizontal.partitions import additive
from unpooled.arrays import Flags, Floats, Ints, Words

STEPS = Algorithm()
_BITS = 4  # a round
_MIDDLE = np.uint64(1 << 63)  # the key of zero
_INFINITY = np.array(np.inf).view(np.int64).item()


class Cells(NamedTuple):
    """The cells that hold rows, in order. One spans 2^bits keys: with 0 bits, a single value."""

    column: Ints
    start: Words
    bits: Ints
    rows: Ints

    def where(self, chosen: Flags | Ints | slice) -> Self:
        return type(self)(
            self.column[chosen], self.start[chosen], self.bits[chosen], self.rows[chosen]
        )

    def by_column(self, columns: int) -> list[Self]:
        return [self.where(span) for span in _spans(self.column, columns)]

    @property
    def low(self) -> Floats:
        return _numbers(self.start)

    @property
    def high(self) -> Floats:
        return _numbers(self.start + ((np.uint64(1) << self.bits.astype(np.uint64)) - np.uint64(1)))


Wanted = Callable[[Cells], Flags]


def survey(silos: Silos, columns: int, wanted: Wanted) -> Cells:
    """Split until no cell is `wanted`. A cell of under `min_rows` rows is never looked into.

    An earlier step has put each column's sorted values in `site.state.sorted`, which this frees.
    """
    every = np.ones(columns, np.int64)
    cells = Cells(np.arange(columns), np.zeros(columns, np.uint64), 64 * every, every)
    chosen = np.ones(columns, np.bool_)
    while chosen.any():
        parents = cells.where(chosen)
        counts, beyond = silos.sum(_count, parents.column, parents.start, parents.bits)
        joined = zip(cells.where(~chosen), _children(parents, counts, beyond == 0), strict=True)
        cells = Cells(*(np.concatenate(pair) for pair in joined))
        cells = cells.where(np.lexsort((cells.start, cells.column)))
        chosen = wanted(cells) & (cells.bits > 0) & (cells.rows >= silos.min_rows)
    silos.broadcast(_free)
    return cells


@STEPS.step
@additive
def _count(site: Site, column: Ints, start: Words, bits: Ints) -> tuple[Ints, Words]:
    """For each cell: the rows in each sixteenth, and a random word if any is past its first value.

    A count in place of that word would give away the exact values of single rows.
    """
    width = np.uint64(1) << (bits - _BITS).astype(np.uint64)
    lasts = start[:, None] + width[:, None] * np.arange(17, dtype=np.uint64) - np.uint64(1)
    lasts[:, 0] = start
    bounds, counts = _numbers(lasts), np.empty(lasts.shape, np.int64)
    for values, span in zip(site.state.sorted, _spans(column, len(site.state.sorted)), strict=True):
        before = values.searchsorted(bounds[span, :1], "left")
        counts[span] = values.searchsorted(bounds[span], "right") - before
    noise = np.frombuffer(secrets.token_bytes(8 * len(start)), np.uint64)
    return np.diff(counts[:, 1:], prepend=0), noise * (counts[:, -1] > counts[:, 0])


@STEPS.step
@additive
def _free(site: Site) -> None:
    del site.state.sorted


def _children(parents: Cells, counts: Ints, single: Flags) -> Cells:
    """A `single` parent has all its rows at its first value, which settles whole numbers early."""
    parent, place = np.nonzero(counts)
    bits = parents.bits[parent] - _BITS
    start = parents.start[parent] + (place.astype(np.uint64) << bits.astype(np.uint64))
    return Cells(parents.column[parent], start, bits * ~single[parent], counts[parent, place])


def _numbers(keys: Words) -> Floats:
    """Keys count the floats in order, with a float's own bits on either side of zero."""
    signed = np.clip((keys ^ _MIDDLE).view(np.int64), -_INFINITY, _INFINITY)
    return np.asarray(np.copysign(np.abs(signed).view(np.float64), signed))


def _spans(column: Ints, columns: int) -> list[slice]:
    ends = column.searchsorted(np.arange(columns + 1)).tolist()
    return list(map(slice, ends, ends[1:]))

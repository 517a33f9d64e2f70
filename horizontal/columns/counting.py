"""Where a column's values lie, from summed counts alone.

Floats are cut into cells by their leading bits, and each round splits the cells of interest up to
sixteen ways. Only totals steer it, so the outcome is the same however the rows are spread.
"""

import secrets
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from horizontal.core import Algorithm, Silos, Site
from horizontal.partitions import additive
from unpooled.arrays import Flags, Floats, Ints, Words
from unpooled.errors import ProtocolError

STEPS = Algorithm()
_BITS = 4  # a round, at most
_SLACK = 1.5  # for rows that lie unevenly in their cell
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
        return _numbers(self.start + _width(self.bits) - np.uint64(1))


Wanted = Callable[[Cells], Floats]  # into how many parts to split each; 1 or less for none


def survey(silos: Silos, columns: int, wanted: Wanted) -> Cells:
    """Split until no more is `wanted`. A cell of under `min_rows` rows is never looked into.

    An earlier step has put each column's sorted values in `site.state.sorted`, which this frees.
    """
    every = np.ones(columns, np.int64)
    cells = Cells(np.arange(columns), np.zeros(columns, np.uint64), 64 * every, every)
    chosen, parts = np.ones(columns, np.bool_), np.full(columns, np.inf)
    while chosen.any():
        parents = cells.where(chosen)
        # Below a narrow split all are full ones, or a common value would take a round for each bit.
        needed = np.where(parents.bits % _BITS, _BITS, np.ceil(np.log2(_SLACK * parts[chosen])))
        by = np.minimum(needed, parents.bits.clip(max=_BITS)).astype(np.int64)
        counts, beyond = silos.sum(_count, parents.column, parents.start, parents.bits, by)
        cells = _with_children(cells, chosen, by, counts, beyond == 0)
        parts = wanted(cells)
        chosen = (parts > 1) & (cells.bits > 0) & (cells.rows >= silos.min_rows)
    silos.broadcast(_free)
    return cells


@STEPS.step
@additive
def _count(site: Site, column: Ints, start: Words, bits: Ints, by: Ints) -> tuple[Ints, Words]:
    """For each cell: the rows in its 2^by parts, and a random word if any is past its first value.

    A count in place of that word would give away the exact values of single rows.
    """
    if not np.isin(by, range(_BITS + 1)).all():
        raise ProtocolError(
            "It was asked to split cells too many ways. "
            "Check that every party runs the same, unmodified version."
        )
    parent, starts = _split(start, bits, by)
    lows, highs = _numbers(start), _numbers(starts + _width(bits - by)[parent] - np.uint64(1))
    before, first, upto = np.zeros_like(column), np.zeros_like(column), np.zeros_like(parent)
    spans = (_spans(each, len(site.state.sorted)) for each in (column, column[parent]))
    for values, cells, parts in zip(site.state.sorted, *spans, strict=True):
        before[cells] = values.searchsorted(lows[cells], "left")
        first[cells] = values.searchsorted(lows[cells], "right")
        upto[parts] = values.searchsorted(highs[parts], "right")
    counts, ends = np.diff(upto, prepend=0), np.cumsum(1 << by)
    counts[ends - (1 << by)] = upto[ends - (1 << by)] - before
    noise = np.frombuffer(secrets.token_bytes(8 * len(start)), np.uint64)
    return counts, noise * (upto[ends - 1] > first)


@STEPS.step
@additive
def _free(site: Site) -> None:
    del site.state.sorted


def _with_children(cells: Cells, chosen: Flags, by: Ints, counts: Ints, single: Flags) -> Cells:
    """In their parents' places. A `single` one has all its rows at its first value, which settles
    whole numbers early.
    """
    splits, bits = np.zeros_like(cells.bits), cells.bits.copy()
    splits[chosen], bits[chosen] = by, (bits[chosen] - by) * ~single
    parent, start = _split(cells.start, cells.bits, splits)
    rows = cells.rows[parent]
    rows[chosen[parent]] = counts
    parent = parent[filled := np.flatnonzero(rows)]
    return Cells(cells.column[parent], start[filled], bits[parent], rows[filled])


def _split(start: Words, bits: Ints, by: Ints) -> tuple[Ints, Words]:
    """For each of the cells' 2^by parts, its cell and its start."""
    parts = 1 << by
    parent = np.arange(len(parts)).repeat(parts)
    place = np.arange(len(parent)) - (np.cumsum(parts) - parts)[parent]
    return parent, start[parent] + place.view(np.uint64) * _width(bits - by)[parent]


def _width(bits: Ints) -> Words:
    return np.uint64(1) << bits.view(np.uint64)


def _numbers(keys: Words) -> Floats:
    """Keys count the floats in order, with a float's own bits on either side of zero."""
    signed = np.clip((keys ^ _MIDDLE).view(np.int64), -_INFINITY, _INFINITY)
    return np.asarray(np.copysign(np.abs(signed).view(np.float64), signed))


def _spans(column: Ints, columns: int) -> list[slice]:
    ends = column.searchsorted(np.arange(columns + 1)).tolist()
    return list(map(slice, ends, ends[1:]))

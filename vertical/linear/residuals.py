"""Shares of each row's residual, weight × (mean(a + b) − label), under the true link.

The label holder has a, and the pair have shares of the partners' b. The second looks up the cell
of width ½ in which its share falls, in a table that the first makes for each row. The entry is a
start and a slope, and the place within the cell multiplies the slope. That is exact for the
identity and the exponential. For the logistic function it errs by under 0.001, without bias.
"""

import math
from typing import Any, Literal, NamedTuple

import numpy as np

from unpooled.arrays import Floats, Words
from unpooled.jit import kernel
from unpooled.specs.base import Objective
from vertical.linear.team import Team
from vertical.shares import Pair, Share, lookup, truncate, widen
from vertical.shares.pair import bits_of

MAX_SCORE = 15.0  # a partner's is clipped to this size, which leaves room for two cells
MAX_RESIDUAL = 2048.0
_CELL, _CELL_BITS = 0.5, 13
_STEP = _CELL / (1 << _CELL_BITS)

Curve = Objective | Literal["softplus"]  # an objective's mean, or log(1 + eˣ)


class Layout(NamedTuple):
    """A table's entry has the start in its `low` bits, and the slope above."""

    dtype: type[np.unsignedinteger[Any]]
    low: int
    unit_bits: int  # of a residual's fraction
    place_bits: int


NARROW = Layout(np.uint32, 18, 15, 8)  # for residuals within ±1, and slopes up to ⅛
WIDE = Layout(np.uint64, 32, 18, 13)


class Outcomes(NamedTuple):
    """What the label holder has of each row, in the units of the fit."""

    y: Floats
    weight: Floats
    offset: Floats


def partner_shares(
    team: Team, pair: Pair | None, curve: Curve, layout: Layout, scores: Floats
) -> Words | None:
    """None at a partner outside the pair."""
    own = np.rint(scores.clip(-MAX_SCORE, MAX_SCORE) / _STEP).astype(np.int32).view(np.uint32)
    share = team.shared(own)
    if pair is None:
        return None
    share = share + _dither(len(share))
    entries = lookup(pair, share >> _CELL_BITS, _table_bits(team), None, layout.dtype)
    place = ((share & (1 << _CELL_BITS) - 1) + 0.5) / (1 << _CELL_BITS)
    if curve == "poisson":
        place = np.expm1(place * _CELL) / math.expm1(_CELL)
    return _interpolate(pair, layout, entries, (place * 2**layout.place_bits).astype(layout.dtype))


def leader_shares(
    team: Team, pair: Pair, curve: Curve, layout: Layout, scores: Floats, rows: Outcomes
) -> Words:
    share = team.shared(np.zeros(len(scores), np.uint32)) - _dither(len(scores))
    bits = _table_bits(team)
    cells = np.fft.fftfreq(1 << bits) * (1 << bits) * _CELL  # in the order of two's complement
    starts = scores + rows.offset + ((share & (1 << _CELL_BITS) - 1) - 0.5) * _STEP
    link = ["regression", "poisson", "binary", "softplus"].index(curve)

    def tables(block: slice) -> Share:
        y, weight = rows.y[block], rows.weight[block]
        return _tables(link, starts[block], cells, y, weight, *layout[1:])

    entries = lookup(pair, share >> _CELL_BITS, bits, tables, layout.dtype)
    return _interpolate(pair, layout, entries, np.zeros_like(entries))


def _interpolate(pair: Pair, layout: Layout, entries: Share, place: Share) -> Words:
    """start + slope × place, where only the second party's `place` is not zero."""
    dtype, low, _, bits = layout
    slope = widen(pair, truncate(pair, entries, low), 8 * entries.itemsize - low).astype(dtype)
    if pair.first:
        doubled = slope[:, None] << np.arange(bits, dtype=dtype)
        _, terms = pair.cross(np.empty(0, np.bool_), doubled.reshape(-1, 1))
    else:
        terms, _ = pair.cross(bits_of(place, bits).ravel(), np.empty((0, 1), dtype))
    total = (entries << bits) + slope * place + terms.reshape(-1, bits).sum(axis=1, dtype=dtype)
    return widen(pair, truncate(pair, total, bits), low)


def _table_bits(team: Team) -> int:
    return 6 + math.ceil(math.log2(len(team.silos) - 1))


def _dither(rows: int) -> Share:
    """Spreads the rows over each cell, so that the errors cancel. It is no secret."""
    return np.random.default_rng(0).integers(1 << _CELL_BITS, size=rows, dtype=np.uint32)


@kernel
def _tables(
    link: int,
    starts: Floats,
    cells: Floats,
    y: Floats,
    weight: Floats,
    low: int,
    unit_bits: int,
    place_bits: int,
) -> Words:
    tables = np.empty((len(starts), len(cells)), np.uint64)
    growth, rise = np.empty(len(cells)), math.expm1(_CELL)
    for cell in range(len(cells)):
        growth[cell] = math.exp(min(max(cells[cell], -300.0), 300.0))
    unit, half_place = 2.0**unit_bits, 0.5 ** (place_bits + 1)
    for row in range(len(starts)):
        first = math.exp(min(max(starts[row] + (link >= 2) * _CELL / 2, -300.0), 300.0))
        for cell in range(len(cells)):
            power = first * growth[cell]
            if link == 0:
                start, slope = weight[row] * (starts[row] + cells[cell]), weight[row] * _CELL
            elif link == 1:
                start = min(weight[row] * power, MAX_RESIDUAL)
                slope = start * rise
            elif link == 2:  # the closest line over the cell, from the derivatives at its middle
                mean = power / (1 + power)
                slope = weight[row] * min(mean * (1 - mean), 0.2498) * _CELL
                start = weight[row] * mean + slope * ((1 - 2 * mean) * _CELL / 24 - 0.5)
            else:
                mean = power / (1 + power)
                slope = weight[row] * mean * _CELL
                start = weight[row] * math.log1p(power) + slope * ((1 - mean) * _CELL / 24 - 0.5)
            start += slope * half_place - weight[row] * y[row]
            start = min(max(start, -MAX_RESIDUAL), MAX_RESIDUAL)
            entry = (np.int64(np.rint(slope * unit)) << low) + np.int64(np.rint(start * unit))
            tables[row, cell] = np.uint64(entry)
    return tables

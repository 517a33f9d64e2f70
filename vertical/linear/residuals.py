"""Shares of each row's residual, weight × (mean(a + b) − label), under the true link.

The label holder has a, and the pair have shares of the partners' b. For each row it makes a table
of the residual at nodes ½ apart. The first partner looks up the nodes on either side of its share,
one even and one odd, and the pair interpolate between them. That is exact for the identity and
the exponential. For the logistic function it errs by up to about 0.002, without bias.
"""

import math
from typing import Any, Literal, NamedTuple

import numpy as np

from unpooled.arrays import Flags, Floats, Ints, Words
from unpooled.jit import kernel
from unpooled.learning.losses import means
from unpooled.specs.base import Objective
from vertical.linear.team import Team
from vertical.shares import Pair, Share, lookup, truncate
from vertical.shares.pair import bits_of

MAX_SCORE = 15.0  # a partner's is clipped to this size, which leaves room for two cells
MAX_RESIDUAL = 2048.0
MAX_WEIGHT = 2000  # times the mean; neighbouring nodes must differ by under half of MAX_RESIDUAL
_CELL, _CELL_BITS = 0.5, 13
_SPARE = 1 << 16  # transfers, which are made in whole blocks
_MOST_RESERVED = 1 << 21  # a reserve is kept both ways, though only one needs it
_STEP = _CELL / (1 << _CELL_BITS)

Curve = Objective | Literal["softplus"]  # an objective's mean, or log(1 + eˣ)
_CURVES: list[Curve] = ["regression", "poisson", "binary", "softplus"]


class Layout(NamedTuple):
    """The largest residual is an eighth of an entry's ring."""

    entry: type[np.unsignedinteger[Any]]
    product: type[np.unsignedinteger[Any]]  # of an entry and a place
    entry_unit_bits: int  # of an entry's fraction
    unit_bits: int  # of a residual's
    place_bits: int


NARROW = Layout(np.uint16, np.uint32, 13, 15, 8)  # for residuals within ±1
WIDE = Layout(np.uint32, np.uint64, 18, 18, 13)


class Outcomes(NamedTuple):
    """What the label holder has of each row, in the units of the fit."""

    y: Floats
    weight: Floats
    offset: Floats


def shares(
    team: Team, curve: Curve, layout: Layout, scores: Floats, rows: Outcomes | None = None
) -> Words | None:
    """None outside the pair. Without the label holder's `rows`, they are shares of the curve."""
    own = np.zeros(len(scores)) if team.leads else scores.clip(-MAX_SCORE, MAX_SCORE)
    share = team.shared(np.rint(own / _STEP).astype(np.int32).view(np.uint32))
    if (pair := team.pair) is None:
        return None
    # The dither spreads the rows over the cells, so that the errors cancel. It is no secret.
    dither = np.random.default_rng(0).integers(2 << _CELL_BITS, size=len(share), dtype=np.uint32)
    cell, within = np.divmod(share - dither if team.leads else share + dither, 1 << _CELL_BITS)
    bits = 5 + math.ceil(math.log2(len(team.silos) - 1))
    transfers = len(share) * (2 * bits + layout.place_bits) + _SPARE  # of the next step
    pair.reserve = transfers if transfers <= _MOST_RESERVED else None
    if not team.leads:
        nodes = lookup(pair, np.r_[cell + 1, cell] >> 1, bits, None, layout.entry)
        return _interpolate(pair, layout, nodes, _place(curve, layout, cell, within))

    y, weight, offset = rows or (own, own + 1, own)
    by_table = np.tile([scores + offset + (within - 0.5) * _STEP, y, weight], 2)
    first = np.r_[cell, cell + 1].astype(np.int64)
    unit = 2.0**layout.entry_unit_bits

    def tables(block: slice) -> Share:
        return _tables(_CURVES.index(curve), 1 << bits, unit, first[block], *by_table[:, block])

    nodes = lookup(pair, np.zeros_like(first), bits, tables, layout.entry)
    return _interpolate(pair, layout, nodes, np.zeros(len(scores), layout.product))


def shares_alone(
    team: Team, objective: Objective, layout: Layout, scores: Floats, rows: Outcomes | None
) -> Words | None:
    """While the partners' scores are zero, the label holder needs no lookup."""
    if team.pair is None:
        return None
    if rows is None:
        return np.zeros(len(scores), np.uint64)
    residuals = rows.weight * (means(objective, scores + rows.offset) - rows.y)
    whole = np.rint(residuals.clip(-MAX_RESIDUAL, MAX_RESIDUAL) * 2.0**layout.unit_bits)
    return np.asarray(whole.astype(np.int64).view(np.uint64))


def _place(curve: Curve, layout: Layout, cell: Share, within: Share) -> Share:
    """The even node's weight, against the odd one's."""
    upward = (within + 0.5) / (1 << _CELL_BITS)
    if curve == "poisson":
        upward = np.expm1(upward * _CELL) / math.expm1(_CELL)
    whole = 1 << layout.place_bits
    place = np.rint(np.where(cell & 1, upward, 1 - upward) * whole)
    return np.asarray(place.clip(max=whole - 1).astype(layout.product))


def _interpolate(pair: Pair, layout: Layout, nodes: Share, place: Share) -> Words:
    """odd + (even − odd) × place, where only the second party's `place` is not zero.

    Both the gap and the result must be widened, as in `widen`. The gap's wrap is left in the
    result, which has room for it, so that one flight takes both out.
    """
    even, odd = nodes.astype(layout.product).reshape(2, -1)
    bits, place_bits = 8 * nodes.itemsize, layout.place_bits
    gap, gap_top = _lifted(pair, even - odd, bits - 2, 1 << bits - 4)
    octets, no_choices = -(-(bits + place_bits) // 8), np.empty(0, np.bool_)
    if pair.first:
        doubled = gap[:, None] << np.arange(place_bits, dtype=gap.dtype)
        _, terms = pair.cross(no_choices, doubled.reshape(-1, 1), octets)
    else:
        terms, _ = pair.cross(bits_of(place, place_bits).ravel(), gap[:0, None], octets)
    total = terms.reshape(-1, place_bits).sum(axis=1, dtype=gap.dtype)
    total += (odd << place_bits) + gap * place

    shift = layout.entry_unit_bits + place_bits - layout.unit_bits
    ring = bits + place_bits - shift
    result, top = _lifted(pair, truncate(pair, total, shift).astype(np.uint64), ring, 1 << ring - 3)
    # Shares wrapped if either has its top bit set: the second's, plus the first's if that is clear.
    tops = np.r_[top, gap_top]
    sizes = np.r_[np.full_like(result, 1 << ring), place.astype(np.uint64) << bits - 2 - shift]
    if pair.first:
        wraps = pair.cross(tops, sizes[:0, None])[0].ravel()
    else:
        wraps = pair.cross(no_choices, (sizes * ~tops)[:, None])[1].ravel() + sizes * tops
    return np.asarray(result - wraps.reshape(2, -1).sum(axis=0))


def _lifted(pair: Pair, share: Share, bits: int, lift: int) -> tuple[Share, Flags]:
    """A share that may be 2^bits too large, and its top bit. −lift ≤ x < 2^(bits − 1) − lift."""
    own = pair.constant(lift, share.dtype)
    lifted = (share + own) & ((1 << bits) - 1)
    return lifted - own, lifted >> bits - 1 == 1


@kernel
def _tables(
    curve: int, size: int, unit: float, first: Ints, scores: Floats, y: Floats, weight: Floats
) -> Words:
    """Each table has every other node from its `first` on, in two's complement."""
    tables = np.empty((len(scores), size), np.uint64)
    distance, growth = np.empty(2 * size), np.empty(2 * size)
    for node in range(2 * size):
        distance[node] = ((node ^ size) - size) * _CELL
        growth[node] = math.exp(min(max(distance[node], -300.0), 300.0))
    for row in range(len(scores)):
        at_zero = math.exp(min(max(scores[row], -300.0), 300.0))
        for entry in range(size):
            at = np.uint64((first[row] + 2 * entry) & (2 * size - 1))
            power = at_zero * growth[at]
            if curve == 0:
                value = weight[row] * (scores[row] + distance[at])
            elif curve == 1:
                value = min(weight[row] * power, MAX_RESIDUAL)
            else:  # less what the chords add on average, from the second and fourth derivatives
                mean = power / (1 + power)
                slope = mean * (1 - mean)
                bulge = slope * _CELL**2 / 12
                if curve == 2:
                    bulge *= (1 - 2 * mean) * (1 - (1 - 12 * slope) * (_CELL**2 / 20))
                value = weight[row] * ((mean if curve == 2 else math.log1p(power)) - bulge)
            residual = min(max(value - weight[row] * y[row], -MAX_RESIDUAL), MAX_RESIDUAL)
            tables[row, entry] = np.uint64(np.int64(np.rint(residual * unit)))
    return tables

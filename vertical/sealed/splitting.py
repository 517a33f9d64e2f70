"""Steps 3 to 6: from shares of a level's sums to shares of each node's best split.

With S = H + 2λ, t = (H_left + λ) / S and D = G_left − tG, XGBoost's gain is D² / (S t (1 − t))
plus a constant of the node. So the best split has the largest |D| / √(t (1 − t)), and it takes two
divisions for each node and none for each candidate. The root comes from a table of t in 256ths,
which underrates a child with less than that share of its node.
"""

import secrets
from typing import NamedTuple

import numpy as np

from unpooled.arrays import Flags, Ints
from vertical.sealed.gradients import unpack
from vertical.shares import (
    Pair,
    Share,
    both,
    divide,
    is_negative,
    knockout,
    lookup_bits,
    multiply,
    random_flags,
    select,
    truncate,
    widen,
)

BARRED = 1 << 30  # taken off a left child's hessian, it makes a candidate invalid
_BLUR = 7  # low bits that a sign leaves out
_DECOY_SCORE = 1  # once rounded, no invalid candidate scores more
_MOST_AT_ONCE = 1 << 16  # candidates of all nodes: bounds the memory

_EDGE = (np.minimum(np.arange(256), 256 - np.arange(256)) + 0.5) / 256
BALANCE = np.minimum(255, np.rint(16 / np.sqrt(_EDGE * (1 - _EDGE)))).astype(np.uint8)


class Rules(NamedTuple):
    """In the label holder's unit, so the other party has zeros."""

    reg_lambda: int = 0
    least_hessian: int = 0


class Nodes(NamedTuple):
    """Shares of what a node's candidates have in common. Each has a row for each node."""

    hessian: Share
    mean: Flags  # the bits of 2¹⁶ (G / S + 256), which is positive
    inverse: Flags  # the bits of 2⁴⁰ / S


def divide_nodes(pair: Pair, totals: Share, rules: Rules) -> Nodes:
    """3. From each node's word."""
    g, h = unpack(pair, totals)
    g, size = widen(pair, np.stack([g, h + 2 * rules.reg_lambda]))
    numerators = np.stack([(g << 21) + (size << 29), pair.constant([1 << 40] * len(size))])
    mean, inverse = divide(pair, numerators, np.stack([size, size]), digits=5)
    return Nodes(h[:, None], mean[:, 5:], inverse)


def best_splits(
    pair: Pair, lefts: Share, nodes: Nodes, barred: Share, rules: Rules, candidates: Ints
) -> Share:
    """(nodes, 3): shares of the winner's owner, its place among the owner's, and 1 unless a decoy.

    `lefts` and `barred` are (nodes, candidates), silo after silo.
    """
    owners = np.repeat(np.arange(len(candidates)), candidates)
    places = np.concatenate([np.arange(count) for count in candidates])
    tags = pair.constant(np.column_stack([owners, places, np.ones_like(owners)]), np.uint32)
    winners = []
    for part in _groups(lefts):
        scores = _scores(pair, lefts[part], Nodes(*(x[part] for x in nodes)), barred[part], rules)
        # 6. The decoy goes first, since a tie goes to the earlier entrant.
        entrants = np.empty((len(scores), 1 + len(tags), 4), np.uint32)
        entrants[:, 0] = _decoys(pair, len(scores), candidates)
        # Rounded once, the scores rank the entrants the same way in every match.
        entrants[:, 1:, 0], entrants[:, 1:, 1:] = truncate(pair, scores, 6), tags
        winner = knockout(pair, entrants, lambda lead: is_negative(pair, lead, 25))
        winners.append(winner[:, 1:])
    return np.concatenate(winners)


def bar_small(
    pair: Pair, lefts: Share, totals: Share, barred: Share, min_rows: int, bits: int
) -> Share:
    """`barred`, and BARRED too where a child has under `min_rows`. The sums are counts of rows."""
    parts, most = [], pair.constant(BARRED, np.uint32)
    for nodes in _groups(lefts):
        children = np.stack([lefts[nodes], totals[nodes, None] - lefts[nodes]])
        left, right = is_negative(pair, pair.constant(min_rows - 1) - children, bits)
        parts.append(most - select(pair, both(pair, left, right), most - barred[nodes]))
    return np.concatenate(parts)


def _groups(lefts: Share) -> list[slice]:
    step = max(1, _MOST_AT_ONCE // lefts.shape[1])
    return [slice(first, first + step) for first in range(0, len(lefts), step)]


def _scores(pair: Pair, lefts: Share, nodes: Nodes, barred: Share, rules: Rules) -> Share:
    # 4. D and 256 t.
    g, h = unpack(pair, lefts)
    left = widen(pair, h + rules.reg_lambda)
    expected, part = pair.at_once(
        lambda pair: multiply(pair, nodes.mean, left, 16, np.uint32),
        lambda pair: truncate(pair, multiply(pair, nodes.inverse, left, 24, np.uint16), 8),
    )
    gap = g - expected + (left << 8).astype(np.uint32)
    # 5. The signs, and 16 / √(t (1 − t)) from a table.
    # The blur may neither fail a child that just reaches the least hessian, nor pass an empty one.
    least = max(rules.least_hessian - (1 << _BLUR), 2 << _BLUR) if pair.first else 0
    tests = truncate(pair, np.stack([gap, h - least - barred, nodes.hessian - h - least]), _BLUR)
    signs, balance = pair.at_once(
        lambda pair: is_negative(pair, tests, 32 - _BLUR),
        lambda pair: lookup_bits(pair, part.ravel(), 8, BALANCE).reshape(*part.shape, 8),
    )
    negative, heavy = signs[0], signs[1:] ^ pair.first
    # An invalid candidate's magnitude may overflow, but its balance becomes zero.
    magnitude, balance = pair.at_once(
        lambda pair: widen(pair, gap - 2 * select(pair, negative, gap)),
        lambda pair: both(pair, both(pair, heavy[0], heavy[1]), balance),
    )
    return multiply(pair, balance, magnitude, 7, np.uint32)


def _decoys(pair: Pair, nodes: int, candidates: Ints) -> Share:
    """A candidate at random, which wins where none is valid. Its owner has not drawn it."""
    owners = np.flatnonzero(candidates)
    decoys = np.zeros((nodes, len(owners), 4), np.uint32)
    decoys[..., 0] = pair.constant(_DECOY_SCORE)
    decoys[..., 1] = pair.constant(owners)
    for at, owner in enumerate(owners):
        if (owner != 0) == pair.first:
            decoys[:, at, 2] = [secrets.randbelow(int(candidates[owner])) for _ in range(nodes)]
    return knockout(pair, decoys, lambda lead: random_flags(*lead.shape), ranked=False)

"""Step 9: shares of the sum of each row's leaves. Every row is sent down every path."""

from collections.abc import Callable

import numpy as np

from unpooled.arrays import Flags, Octets
from vertical.sealed.parties import Holders, Party
from vertical.sealed.pieces import SealedTree
from vertical.shares import Pair, Share, select

MOST_TURNS = 1 << 20  # nodes × rows in one select: bounds the memory
_FEW_TURNS = 1 << 15  # about as many as the link carries during a flight


def score(
    party: Party,
    trees: list[SealedTree],
    outputs: int,
    bins: Octets,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Share:
    """(outputs, rows). Tree n adds to output n mod `outputs`. A further partner gets zeros."""
    scores = np.zeros((outputs, len(bins)), np.uint32)
    nodes = len(trees[0].owners) if trees else 1
    tree_step = max(1, MOST_TURNS // (nodes * len(bins) or 1))
    for first in range(0, len(trees), tree_step):
        group = trees[first : first + tree_step]
        owners = np.stack([tree.owners for tree in group])
        for rows in _row_blocks(len(bins), owners.size, 4 * MOST_TURNS):
            own = np.concatenate([tree.splits.all_turns(bins[rows]) for tree in group])
            if not party.in_pair:
                party.hand_over(own)
                continue
            turns = party.share_turns(owners.ravel(), own).reshape(*owners.shape, -1)
            leaves = np.stack([tree.leaves for tree in group]).astype(np.uint32)
            for number, values in enumerate(_climb(party, owners, turns, leaves), first):
                scores[number % outputs, rows] += values
        progress(first + len(group), len(trees))
    return scores


def select_rows(
    pair: Pair, turns: Flags, x: Share, holders: Holders, octets: int = 0, flights: int = 1
) -> Share:
    """`select` by (nodes, rows), in blocks of rows. Many rows take at least so many `flights`."""
    chosen, most = np.empty_like(x), min(MOST_TURNS, max(_FEW_TURNS, -(-turns.size // flights)))
    for rows in _row_blocks(turns.shape[1], len(turns), most):
        chosen[:, rows] = select(pair, turns[:, rows], x[:, rows], holders, octets)
    return chosen


def _row_blocks(rows: int, nodes: int, turns: int) -> list[slice]:
    step = -(-turns // nodes)
    return [slice(first, first + step) for first in range(0, rows, step)]


def _climb(party: Party, owners: Octets, turns: Flags, leaves: Share) -> Share:
    """(trees, rows). From the leaves up, a node's value is left + turn × (right − left)."""
    trees, _, rows = turns.shape
    values = np.broadcast_to(leaves.reshape(-1, 1), (leaves.size, rows))
    while width := len(values) // (2 * trees):
        level = slice(width - 1, 2 * width - 1)
        left, right = values[0::2], values[1::2]
        holders = party.holders_of_turns(owners[:, level].ravel())
        of_level = turns[:, level].reshape(-1, rows)
        values = left + select_rows(party.pair, of_level, right - left, holders)
    return values

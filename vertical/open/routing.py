"""Send rows down trees whose splits are partly a partner's.

The label holder learns the turn at each row's own node, and the partner learns nothing. This is
the 1-of-N transfer of Naor and Pinkas (STOC 1999), with a row's path as the index, so that every
level adds one transfer to those above it. The steps are those of docs/protocols/routing.md.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from unpooled.arrays import Flags, Ints, Record, Words
from unpooled.crypto import bits, ot
from unpooled.jit import kernel
from unpooled.wire.link import Link


class MaskedTurns(Record):
    turns: Words  # a bit for each of the partner's nodes on this level and each row


class Router:
    """The label holder's end. Making one waits for the partner to make its Guide."""

    def __init__(self, link: Link) -> None:
        self._link, self._transfers = link, ot.Receiver(link)

    def start(self, rows: int, trees: int) -> "RouterWalk":
        return RouterWalk(self._link, self._transfers, rows, trees)


class Guide:
    """The partner's end."""

    def __init__(self, link: Link) -> None:
        self._link, self._transfers = link, ot.Sender(link)

    def start(self, rows: int, trees: int) -> "GuideWalk":
        return GuideWalk(self._link, self._transfers, rows, trees)


class RouterWalk:
    def __init__(self, link: Link, transfers: ot.Receiver, rows: int, trees: int) -> None:
        self._link, self._transfers, self._keys = link, transfers, _PathKeys(rows, trees)
        self._places = np.zeros((trees, rows), np.int64)

    def level(self, nodes: Ints, owned: Ints) -> Flags:
        """Whether each row turns right, (trees, rows), where its node is one of `owned`.

        `nodes` has each row's heap index on this level, be that a split or a leaf, and -1 once
        its leaf lies above. `owned` lists the partner's nodes on this level: (tree, heap index).
        """
        level = self._keys.descend(owned)
        owner = np.full((len(nodes), 1 << level), -1)
        owner[owned[:, 0], _place(owned[:, 1], level)] = np.arange(len(owned))
        if nodes.shape != self._places.shape or not _advance(self._places, nodes, owner):
            raise ValueError("each row must go to a child of its node, or stay at its leaf")
        turns = np.zeros(nodes.shape, np.bool_)
        if not len(owned):
            return turns
        # 1. Choose one key for each turn taken so far. The partner sees only random bits.
        trees, above = self._keys.lacking()
        if len(trees):
            bit = 1 << (level - 1 - above)
            self._keys.add(self._transfers.choose(self._places[trees] & bit[:, None] != 0))
        # 3. Take off the pads. They are right only at the row's own node.
        pads = self._keys.pads()
        masked = self._link.recv(MaskedTurns, turns=pads.shape).turns
        _pick(masked ^ pads, self._places, owner, turns)
        return turns


class GuideWalk:
    def __init__(self, link: Link, transfers: ot.Sender, rows: int, trees: int) -> None:
        self._link, self._transfers, self._keys = link, transfers, _PathKeys(rows, trees)

    def level(self, owned: Ints, turns: Flags) -> None:
        """`turns` has, for each node of `owned`, whether it would send each row right."""
        self._keys.descend(owned)
        if not len(owned):
            return
        # 1. Get a key for either way that a row may have turned on each level above.
        trees, _ = self._keys.lacking()
        if len(trees):
            self._keys.add(self._transfers.offer(len(trees) * self._keys.rows))
        # 2. Send every turn, under the keys along its node's path.
        self._link.send(MaskedTurns(turns=bits.pack(turns) ^ self._keys.pads()))


class _PathKeys:
    """One party's keys, by tree, level and row. A tree gets them only once it needs them."""

    def __init__(self, rows: int, trees: int) -> None:
        self.rows, self._level = rows, -1
        self._keyed_levels = np.zeros(trees, np.int64)
        # For each batch, where it has each (tree, level) or -1, and its keys by block.
        self._batches: list[tuple[Ints, Callable[[int], Words]]] = []

    def descend(self, owned: Ints) -> int:
        self._level += 1
        self._trees, self._nodes = owned.T
        self._node_places = _place(self._nodes, self._level)
        # A node named twice would use its pad twice.
        serials = (self._trees << self._level) + self._node_places
        if np.any(serials[1:] <= serials[:-1]) or np.any(self._node_places >> self._level):
            raise ValueError("the owned nodes must be sorted, distinct and on this level")
        return self._level

    def lacking(self) -> tuple[Ints, ...]:
        """The trees and levels whose keys this level needs, and no level has needed before."""
        return np.nonzero(self._lacking())

    def add(self, keys: ot.Keys) -> None:
        lacking = self._lacking()
        slots = np.where(lacking, lacking.cumsum().reshape(lacking.shape) - 1, -1)
        self._batches.append((slots, lru_cache(maxsize=1)(keys.block)))
        self._keyed_levels[self._trees] = self._level

    def pads(self) -> Words:
        """For node j and each row, the XOR of bit j of the keys along j's path."""
        pads = np.zeros((len(self._nodes), bits.words_for(self.rows)), np.uint64)
        blocks, bit = np.divmod(_key_bit(self._nodes), ot.KEY_BITS)
        for block in np.unique(blocks).tolist():
            for slots, key_block in self._batches:
                slot, keys = slots[self._trees], key_block(block)
                node, above = np.nonzero((slot >= 0) & (blocks == block)[:, None])
                side = self._node_places[node] >> (self._level - 1 - above) & 1
                # The label holder has one key, which it tries on either side.
                first = side % len(keys) * keys.shape[1] + slot[node, above] * self.rows
                _add_bits(pads, node.copy(), keys.reshape(-1, 2), first, bit[node], self.rows)
        return pads

    def _lacking(self) -> Flags:
        lacking = np.zeros((len(self._keyed_levels), self._level), np.bool_)
        lacking[self._trees] = np.arange(self._level) >= self._keyed_levels[self._trees, None]
        return lacking


def _place(nodes: Ints, level: int) -> Ints:
    """Counted from the left of the level, so its bits are the turns that lead there."""
    return nodes + 1 - (1 << level)


def _key_bit(nodes: Ints) -> Ints:
    """No two nodes of a tree share a bit, and the first seven levels fit in one block."""
    return nodes + 1


@kernel
def _advance(places: Ints, nodes: Ints, owner: Ints) -> bool:
    """Move `places` down a level. False if a row's keys would open a node that it is not in.

    A row that has stopped goes on to the left below its leaf, where there are no nodes.
    """
    for tree in range(nodes.shape[0]):
        for row in range(nodes.shape[1]):
            node, left = nodes[tree, row], 2 * places[tree, row]
            place = left if node < 0 else node + 1 - owner.shape[1]
            if place >> 1 != left >> 1 or place >= owner.shape[1]:
                return False
            if (node < 0) & (owner[tree, place] >= 0):
                return False
            places[tree, row] = place
    return True


@kernel
def _add_bits(pads: Words, nodes: Ints, keys: Words, firsts: Ints, bit: Ints, rows: int) -> None:
    """XOR onto the pads of nodes[i] bit[i] of the keys that start at firsts[i]."""
    for i in range(len(nodes)):
        half, shift = bit[i] // 64, np.uint64(bit[i] % 64)
        for word in range(pads.shape[1]):
            source, gathered = keys[firsts[i] + 64 * word :], np.uint64(0)
            for row in range(min(64, rows - 64 * word)):
                value = source[row, 1] if half else source[row, 0]
                gathered |= (value >> shift & np.uint64(1)) << np.uint64(row)
            pads[nodes[i], word] ^= gathered


@kernel
def _pick(opened: Words, places: Ints, owner: Ints, turns: Flags) -> None:
    for tree in range(places.shape[0]):
        for row in range(places.shape[1]):
            node = owner[tree, places[tree, row]]
            turn = opened[max(node, 0), row >> 6] >> np.uint64(row & 63) & np.uint64(1)
            turns[tree, row] = (node >= 0) & (turn != 0)

"""A fitted tree. Nodes are heap indices: the root is 0, and j's children are 2j + 1 and 2j + 2.

Rows descend one level at a time, and a node with no split sends them all left. So a leaf's rows
end at its leftmost descendant, and nothing need tell a leaf from a split that was undone.
"""

from typing import Self

import numpy as np
from pydantic import model_validator

from unpooled.arrays import Flags, Floats, Ints, Octets, Record
from unpooled.learning.binning import MAX_BINS

MAX_NODES = 2**11 - 1


def level_of(nodes: Ints) -> Ints:
    return np.frexp(nodes + 1)[1].astype(np.int64) - 1


def descend(at: Ints, turns: Flags) -> None:
    """Move rows from the nodes they are `at` to the next level. True turns right."""
    at *= 2
    at += 1
    at += turns


class Splits(Record):
    """Some splits of one tree."""

    nodes: Ints
    columns: Ints
    right: Octets  # (splits, 32): bit b, counted from the low end, is set if bin b turns right

    @model_validator(mode="after")
    def _in_range(self) -> Self:
        count = self.nodes.size
        if (self.nodes.shape, self.columns.shape) != ((count,), (count,)):
            raise ValueError("the arrays differ in shape")
        # A file keeps no shape for an empty array.
        if self.right.shape != (count, MAX_BINS // 8) and (count or self.right.size):
            raise ValueError("the arrays differ in shape")
        nodes = self.nodes.tolist()  # so few that numpy would be slower
        if count and (min(*nodes, *self.columns.tolist()) < 0 or max(nodes) >= MAX_NODES):
            raise ValueError("a node or column is out of range")
        return self

    @classmethod
    def of(cls, splits: list[tuple[int, int, Flags]]) -> Self:
        """From each split's node, column, and a flag for each of the 256 bins."""
        right = np.array([split[2] for split in splits], np.bool_).reshape(-1, MAX_BINS)
        return cls(
            nodes=np.array([split[0] for split in splits], np.int64),
            columns=np.array([split[1] for split in splits], np.int64),
            right=np.packbits(right, axis=1, bitorder="little"),
        )

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        return cls(
            nodes=np.concatenate([part.nodes for part in parts]),
            columns=np.concatenate([part.columns for part in parts]),
            right=np.concatenate([part.right.reshape(-1, MAX_BINS // 8) for part in parts]),
        )

    def only(self, keep: Flags) -> "Splits":
        return Splits(nodes=self.nodes[keep], columns=self.columns[keep], right=self.right[keep])

    def on_level(self, level: int) -> "Splits":
        return self.only(level_of(self.nodes) == level)

    def on_columns(self, span: range) -> "Splits":
        """The splits on these columns, which are numbered from 0 again."""
        keep = (span.start <= self.columns) & (self.columns < span.stop)
        columns = self.columns[keep] - span.start
        return Splits(nodes=self.nodes[keep], columns=columns, right=self.right[keep])

    def turns(self, bins: Octets, at: Ints) -> Flags:
        """(rows,): each row's turn at the node it is `at`."""
        from unpooled.learning.scoring_kernels import turns

        which = np.full(MAX_NODES, -1)
        which[self.nodes] = np.arange(len(self.nodes))
        return turns(bins, self.checked_columns(bins), self.right_bins(), which, at)

    def all_turns(self, bins: Octets) -> Flags:
        """(splits, rows): the turn that each split would give each row."""
        from unpooled.learning.scoring_kernels import all_turns

        return all_turns(bins, self.checked_columns(bins), self.right_bins())

    def checked_columns(self, bins: Octets) -> Ints:
        if (self.columns >= bins.shape[1]).any():
            raise IndexError("a split is on a column that the rows lack")
        return self.columns

    def right_bins(self) -> Flags:
        """(splits, 256)"""
        flags = np.unpackbits(self.right, bitorder="little").view(np.bool_)
        return flags.reshape(-1, MAX_BINS)


class Tree(Record):
    splits: Splits
    leaves: Ints
    values: Floats  # what each leaf adds to the margin, the learning rate included
    covers: Floats | None = None  # each leaf's sum of hessians, by which SHAP weighs it
    gains: Floats | None = None  # each split's fall in the loss

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        by_leaf = {array.shape for array in (self.values, self.covers) if array is not None}
        if by_leaf != {self.leaves.shape} or self.leaves.ndim != 1 or not len(self.leaves):
            raise ValueError("the leaves' arrays differ in shape")
        if self.gains is not None and self.gains.shape != self.splits.nodes.shape:
            raise ValueError("the gains do not match the splits")
        if ((self.leaves < 0) | (self.leaves >= MAX_NODES)).any():
            raise ValueError("a leaf is out of range")
        return self

    @property
    def depth(self) -> int:
        return int(level_of(self.leaves).max())

    def values_at(self, at: Ints, level: int) -> Floats:
        """For rows that have descended to a level at or below the deepest leaf."""
        by_node = np.zeros(2 ** (level + 1))
        by_node[((self.leaves + 1) << (level - level_of(self.leaves))) - 1] = self.values
        return by_node.take(at)

    def predict(self, bins: Octets) -> Floats:
        at = np.zeros(len(bins), np.int64)
        for _ in range(self.depth):
            descend(at, self.splits.turns(bins, at))
        return self.values_at(at, self.depth)


def margins_of(start: Floats, trees: list[Tree], bins: Octets) -> Floats:
    """(outputs, rows), before any offset. Tree number n belongs to output n mod the outputs."""
    margins = np.repeat(start[:, None], len(bins), axis=1)
    for number, tree in enumerate(trees):
        margins[number % len(margins)] += tree.predict(bins)
    return margins

"""What the exports share: plain binary trees, and column names that other libraries accept."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from unpooled.arrays import Flags
from unpooled.learning.tree import Tree
from unpooled.models.ensemble import Ensemble


class Node(NamedTuple):
    cover: float
    value: float  # of a split, the mean of its leaves
    children: tuple["Node", ...] = ()  # left and right, or none
    column: int = 0
    right: Flags = np.empty(0, np.bool_)  # for each of the column's bins
    gain: float = 0.0

    @property
    def first_right(self) -> int:
        """Of a split on numbers: 0 if all go right, n if all from the n-th edge on do."""
        return int(np.count_nonzero(~self.right[1:]))

    def walk(self) -> list["Node"]:
        """Level by level, so the children of the n-th split are at 2n + 1 and 2n + 2."""
        nodes = [self]
        for node in nodes:
            nodes += node.children
        return nodes


def roots(model: Ensemble) -> Iterator[Node]:
    """The first round's leaves hold the start too, which leaves a base margin free for offsets."""
    bin_counts = [binning.bin_count for binning in model.binnings]
    for number, tree in enumerate(model.trees):
        yield _root(tree, model.start[number] if number < len(model.start) else 0.0, bin_counts)


def _root(tree: Tree, start: float, bin_counts: list[int]) -> Node:
    covers = np.ones(len(tree.leaves)) if tree.covers is None else tree.covers
    covers = np.maximum(covers, 1e-9 * (covers.sum() or 1))  # SHAP divides by them
    gains = np.ones(len(tree.splits.nodes)) if tree.gains is None else tree.gains
    leaves = {
        int(leaf): Node(float(cover), float(start + value))
        for leaf, cover, value in zip(tree.leaves, covers, tree.values, strict=True)
    }
    places = {int(node): place for place, node in enumerate(tree.splits.nodes)}
    right_bins, below_all = tree.splits.right_bins(), tree.leaves.max() + 1

    def node(number: int) -> Node:
        if (place := places.get(number)) is None:
            if number in leaves or number >= below_all:
                return leaves.get(number, Node(float(covers.min()), float(start)))
            return node(2 * number + 1)  # no split here, so all rows go left
        left, right = node(2 * number + 1), node(2 * number + 2)
        cover, column = left.cover + right.cover, int(tree.splits.columns[place])
        value = (left.cover * left.value + right.cover * right.value) / cover
        turns = right_bins[place, : bin_counts[column]]
        return Node(cover, value, (left, right), column, turns, float(gains[place]))

    return node(0)


def safe_names(names: list[str], disliked: str) -> list[str]:
    """With `_` for each character that matches `disliked`. The other names stay as they are."""
    taken, safe = set(names), []
    for name in names:
        if (spelling := re.sub(disliked, "_", name)) != name:
            while spelling in taken:
                spelling += "_"
            taken.add(spelling)
        safe.append(spelling)
    return safe

"""Grows a tree level by level, from sums alone: the rows may be here, or spread over machines.

A histogram holds no row counts, so the counts of a split's children are estimated from their
hessians and known only once it is made. A split that leaves too few rows is then undone: its
rows all go left and may split otherwise on the next level, and the estimate is corrected.
"""

import math
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from unpooled.arrays import Flags, Ints, Words
from unpooled.learning.binning import Columns
from unpooled.learning.losses import max_delta_step
from unpooled.learning.packing import Scale, unpack
from unpooled.learning.splitting import Histogram, Rules, best_gain, best_split, best_value
from unpooled.learning.tree import Splits, Tree
from unpooled.specs.trees import BoostedTrees

# After an undone split its estimate is set a little below the truth, and recovers over many trees.
_CAUTION, _MEMORY = 0.8, 0.98


class Sums(NamedTuple):
    """Exact sums over those rows of a node that the tree learns from."""

    rows: float
    gradient: float
    hessian: float
    log_hessian: float
    squared_gradient: float


class TreeRows(Protocol):
    """What the grower asks of the rows, wherever they are."""

    @property
    def columns(self) -> Columns: ...

    def start_tree(self, number: int) -> tuple[Sums, Scale]:
        """Put every row at the root, and pack its gradient."""

    def histograms(self, nodes: Ints) -> Words | list[Words]:
        """(nodes, cells): the sums of the packed gradients."""

    def foresee(self, parents: dict[int, Words]) -> None:
        """These children's histograms will be wanted after the next split, so may come with it.

        Each child is given with its parent's histogram.
        """

    def split(self, splits: Splits) -> list[tuple[Sums, Sums]]:
        """Move all rows down a level, and sum each split's children. No splits end the tree."""

    def undo(self, nodes: Ints) -> None:
        """Move the rows of these nodes' right children to their left children."""


@runtime_checkable
class SampledRows(Protocol):
    def sampled_histograms(self, nodes: Ints, columns: Ints) -> list[Words]:
        """Each is filled in for that node's row of `columns` only."""


def samples_few(cells: int, share: float) -> bool:
    """Whether both children's sampled columns cost far less than one child's every column.

    They take a second round for each level, which small histograms would not repay.
    """
    return cells >= 2048 and share <= 1 / 6


class _Node(NamedTuple):
    number: int
    sums: Sums
    rules: Rules


class _Choice(NamedTuple):
    node: _Node
    column: int
    right: Flags
    left_hessian: float
    right_hessian: float
    words: Words  # the node's histogram

    @property
    def lighter(self) -> int:
        """The child that seems to have fewer rows."""
        return 2 * self.node.number + 1 + (self.right_hessian < self.left_hessian)


class Grower:
    def __init__(self, rows: TreeRows, spec: BoostedTrees, min_rows: int) -> None:
        self._rows, self._spec, self._columns = rows, spec, rows.columns
        step = max_delta_step(spec) or math.inf
        self._rules = Rules(
            spec.reg_lambda,
            spec.reg_alpha,
            spec.gamma,
            spec.min_child_weight,
            float(max(spec.min_child_samples, min_rows)),
            lower=-step,
            upper=step,
        )
        self._min_rows = min_rows
        # By cell, what undone splits have shown the estimates of its rows to be worth.
        self.trust = np.ones(self._columns.cells)

    def grow(self, number: int) -> Tree:
        spec, rows = self._spec, self._rows
        random = np.random.default_rng([spec.seed, number])
        tree_columns = sample_columns(np.arange(self._columns.count), spec.colsample_bytree, random)
        self.trust **= _MEMORY
        sums, scale = rows.start_tree(number)
        level, summed = [_Node(0, sums, self._rules)], list(rows.histograms(np.zeros(1, np.int64)))
        few = samples_few(self._columns.cells, spec.colsample_bytree * spec.colsample_bynode)
        sampled = rows if few and isinstance(rows, SampledRows) else None
        kept: list[tuple[_Choice, float]] = []
        leaves: list[_Node] = []

        for depth in range(1, spec.max_depth + 1):
            choices = []
            samples = [sample_columns(tree_columns, spec.colsample_bynode, random) for _ in level]
            if sampled and depth > 1:
                numbers = np.array([node.number for node in level], np.int64)
                summed = sampled.sampled_histograms(numbers, np.array(samples))
            for node, words, allowed in zip(level, summed, samples, strict=True):
                if found := self._best_split(node, words, scale, allowed):
                    choices.append(_Choice(node, *found, words))
                else:
                    leaves.append(node)
            if depth < spec.max_depth and not sampled:
                rows.foresee({choice.lighter: choice.words for choice in choices})
            families = self._split(choices, scale, kept)
            level = [child for family in families for child in family if child.sums.rows]
            if depth == spec.max_depth or not choices:
                leaves += level
                break
            if not sampled:
                by_node = self._next_histograms(choices, families)
                summed = [by_node[node.number] for node in level]

        return Tree(
            splits=_as_splits([choice for choice, _ in kept]),
            leaves=np.array([leaf.number for leaf in leaves], np.int64),
            values=np.array([spec.learning_rate * self._value(leaf) for leaf in leaves]),
            covers=np.array([leaf.sums.hessian for leaf in leaves], np.float64),
            gains=np.array([gain for _, gain in kept]),
        )

    def _best_split(
        self, node: _Node, words: Words, scale: Scale, allowed: Ints
    ) -> tuple[int, Flags, float, float] | None:
        if node.sums.rows < 2 * node.rules.min_rows:
            return None
        return best_split(self._histogram(node, words, scale), self._columns, allowed, node.rules)

    def _histogram(self, node: _Node, words: Words, scale: Scale) -> Histogram:
        rows, gradient, hessian, log_hessian, squares = node.sums
        # One huge weight can make up the mean, but hardly moves the geometric mean.
        per_row = min(hessian / rows, 2 * math.exp(log_hessian / rows))
        noise = max(squares - gradient**2 / rows, 0.0) / hessian
        return Histogram(words, scale, self.trust, 1 / per_row, noise)

    def _split(
        self, choices: list[_Choice], scale: Scale, kept: list[tuple[_Choice, float]]
    ) -> list[tuple[_Node, _Node]]:
        """Each choice's children. Those that stand are added to `kept`, with their gains."""
        families, undone = [], []
        for choice, sums in zip(choices, self._rows.split(_as_splits(choices)), strict=True):
            node, (left, right) = choice.node, sums
            if min(left.rows, right.rows) >= node.rules.min_rows:
                gains = [best_gain(s.gradient, s.hessian, node.rules) for s in (*sums, node.sums)]
                kept.append((choice, max(gains[0] + gains[1] - gains[2], 0.0)))
                rules = _bounded(node.rules, left, right, self._columns.monotone[choice.column])
            else:
                undone.append(node.number)
                self._distrust(choice, scale, left, right)
                left, right, rules = node.sums, Sums(0, 0, 0, 0, 0), (node.rules, node.rules)
            first = 2 * node.number + 1
            families.append((_Node(first, left, rules[0]), _Node(first + 1, right, rules[1])))
        if undone:
            self._rows.undo(np.array(undone, np.int64))
        return families

    def _distrust(self, choice: _Choice, scale: Scale, left: Sums, right: Sums) -> None:
        """Scale the small child's estimate down to the truth, so that it is not chosen again."""
        bins = choice.right[: self._columns.bin_counts[choice.column]] == (right.rows < left.rows)
        cells = self._columns.first_cells[choice.column] + np.flatnonzero(bins)
        per_hessian = self._histogram(choice.node, choice.words, scale).rows_per_hessian
        estimates = unpack(choice.words[cells], scale)[1] * self.trust[cells] * per_hessian
        truth = min(left.rows, right.rows)
        self.trust[cells[estimates > 0]] *= _CAUTION * truth / max(estimates.sum(), truth)

    def _next_histograms(
        self, choices: list[_Choice], families: list[tuple[_Node, _Node]]
    ) -> dict[int, Words]:
        """One histogram for each split, undone or not: the larger child's is what is left over."""
        by_size = [
            (right, left)
            if choice.lighter == right.number or not right.sums.rows
            else (left, right)
            for choice, (left, right) in zip(choices, families, strict=True)
        ]
        summed = self._rows.histograms(np.array([small.number for small, _ in by_size], np.int64))
        by_node = {}
        for choice, (small, large), words in zip(choices, by_size, summed, strict=True):
            by_node[large.number] = np.subtract(choice.words, words, out=choice.words)
            by_node[small.number] = words
        return by_node

    def _value(self, leaf: _Node) -> float:
        if leaf.sums.rows < self._min_rows:  # a root, where subsampling drew very few rows
            return 0.0
        return best_value(leaf.sums.gradient, leaf.sums.hessian, leaf.rules)


def _bounded(rules: Rules, left: Sums, right: Sums, monotone: int) -> tuple[Rules, Rules]:
    """Below a monotone split, all leaves stay on their side of the middle of its two values."""
    if not monotone:
        return rules, rules
    middle = sum(best_value(side.gradient, side.hessian, rules) for side in (left, right)) / 2
    below, above = rules._replace(upper=middle), rules._replace(lower=middle)
    return (below, above) if monotone > 0 else (above, below)


def _as_splits(choices: list[_Choice]) -> Splits:
    return Splits.of([(choice.node.number, choice.column, choice.right) for choice in choices])


def sample_columns(columns: Ints, share: float, random: np.random.Generator) -> Ints:
    if share == 1:
        return columns
    return np.sort(random.permutation(columns)[: max(1, int(share * len(columns)))])

"""Rows in this process's memory, as the grower and the boosting loop ask for them."""

from typing import NamedTuple

import numpy as np

from unpooled.arrays import Flags, Floats, Ints, Octets, Words
from unpooled.jit import kernel
from unpooled.learning.binning import Columns
from unpooled.learning.grower import Sums
from unpooled.learning.losses import loss_of, means, start_of
from unpooled.learning.packing import Scale, draws, pack
from unpooled.learning.tree import MAX_NODES, Splits, Tree, descend
from unpooled.specs.trees import BoostedTrees
from unpooled.threads import CORES, on_cores

_ROWS_PER_THREAD = 50_000  # fewer are summed sooner than a thread wakes


class Labels(NamedTuple):
    """All that is known of the rows besides their bins. The training rows come first."""

    y: Floats
    weight: Floats
    offset: Floats
    keys: Words  # fix each row's sampling and rounding, whatever the order of the rows
    classes: int
    training: int  # how many rows; the rest are the holdout

    def training_weight(self, spec: BoostedTrees) -> Floats:
        return (self.weight * np.where(self.y == 1, spec.scale_pos_weight, 1))[: self.training]


class LocalRows:
    """Holdout rows descend every tree beside the training rows, and enter no sum."""

    def __init__(self, bins: Octets, columns: Columns, labels: Labels, spec: BoostedTrees) -> None:
        self.columns = self._own_columns = columns
        self._bins, self._labels, self._spec = bins, labels, spec
        self._loss = loss_of(spec, labels.classes)
        self._train = slice(labels.training)
        self._y = labels.y[self._train]
        self._weight = labels.training_weight(spec)

    def start(self) -> Floats:
        start = start_of(self._loss, self._y, self._weight, self._labels.offset[self._train])
        self._margins = start[:, None] + self._labels.offset
        return start

    def start_tree(self, number: int) -> tuple[Sums, Scale]:
        output = number % len(self._margins)
        if output == 0:
            self._round = self._loss.gradients(self._y, self._margins[:, self._train])
        sampled, dither = draws(self._labels.keys[self._train], self._spec, number)
        weight = self._weight * sampled
        gradients, hessians = (part[output] * weight for part in self._round)
        scale = Scale.fitting(np.abs(gradients).sum(), hessians.sum(), len(weight))
        self._words = pack(gradients, hessians, scale, dither)

        counted = hessians > 0
        logs = np.log(np.where(counted, hessians, 1))
        self._exact = np.column_stack([counted, gradients, hessians, logs, gradients**2])  # Sums
        self._at, self._level = np.zeros(len(self._bins), np.int64), 0
        return Sums(*self._node_sums()[0]), scale

    def histograms(self, nodes: Ints) -> Words:
        slots = np.full(MAX_NODES, -1)
        slots[nodes] = np.arange(len(nodes))
        columns, rows = self._own_columns, self._labels.training
        first_cells = columns.first_cells.astype(np.uint64)
        threads = min(CORES, 1 + rows // _ROWS_PER_THREAD)

        def add_up(thread: int) -> Words:
            part = slice(rows * thread // threads, rows * (thread + 1) // threads)
            sums = np.zeros((len(nodes), columns.cells), np.uint64)
            _add_words(
                self._bins[part], first_cells, self._words[part], self._at[part], slots, sums
            )
            return sums

        total: Words = np.sum(on_cores(add_up, range(threads)), axis=0)
        return total

    def foresee(self, parents: dict[int, Words]) -> None:
        pass

    def split(self, splits: Splits) -> list[tuple[Sums, Sums]]:
        if not len(splits.nodes):
            return []
        descend(self._at, self._turns(splits))
        self._level += 1
        sums = self._node_sums()
        return [(Sums(*sums[2 * node + 1]), Sums(*sums[2 * node + 2])) for node in splits.nodes]

    def undo(self, nodes: Ints) -> None:
        moved = np.arange(MAX_NODES)
        moved[2 * nodes + 2] -= 1
        self._at = moved.take(self._at)

    def finish_tree(self, number: int, tree: Tree) -> None:
        self._margins[number % len(self._margins)] += tree.values_at(self._at, self._level)

    def losses(self) -> dict[str, float]:
        labels = self._labels
        losses = self._loss.of_rows(labels.y, self._margins)
        parts = {"train": self._train, "holdout": slice(labels.training, None)}
        return {
            name: float(np.average(losses[part], weights=labels.weight[part]))
            for name, part in parts.items()
            if len(losses[part])
        }

    def keep_round(self) -> None:
        self._kept = self._margins[:, self._labels.training :].copy()

    def holdout_means(self) -> Floats:
        """(outputs, holdout rows): what the model that boosting gave predicts for them."""
        return means(self._spec.objective, self._kept)

    def _turns(self, splits: Splits) -> Flags:
        return splits.turns(self._bins, self._at)

    def _node_sums(self) -> list[list[float]]:
        sums = np.zeros((2 ** (self._level + 1), len(Sums._fields)))
        _add_exact(self._exact, self._at, sums)
        by_node: list[list[float]] = sums.tolist()
        return by_node


@kernel
def _add_exact(values: Floats, at: Ints, sums: Floats) -> None:
    for row in range(len(values)):
        node = np.uint64(at[row])
        for field in range(values.shape[1]):
            sums[node, field] += values[row, field]


@kernel
def _add_words(
    bins: Octets, first_cells: Words, words: Words, at: Ints, slots: Ints, sums: Words
) -> None:
    """Add each row's word to its bins in its node's slot of `sums`, if the node has one."""
    for row in range(len(bins)):
        slot, word = slots[at[row]], words[row]
        if slot >= 0 and word:
            for column in range(len(first_cells)):
                sums[slot, first_cells[column] + bins[row, column]] += word

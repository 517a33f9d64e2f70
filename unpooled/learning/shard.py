"""Some of the training rows. All that they give is integers, which add up over any shards to
exactly what the rows would give together.
"""

import math
from collections.abc import Iterable
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from unpooled.arrays import Flags, Floats, Ints, Octets, Words
from unpooled.jit import kernel
from unpooled.learning.binning import Columns
from unpooled.learning.grower import Sums
from unpooled.learning.losses import Loss
from unpooled.learning.packing import Scale, draw, draws, pack
from unpooled.learning.partition import Partition, Places, prefetch
from unpooled.learning.totals import tally
from unpooled.learning.tree import MAX_NODES, Splits, Tree
from unpooled.specs.trees import BoostedTrees

_BLOCK = 1 << 15  # rows whose temporary arrays stay in the cache
_FINER = 2**30  # than a packed gradient, a node's own sums are
_LOG_BITS = 20
_AHEAD = 128  # rows that are fetched from memory before their turn
_UNITS_A_ROW = 4
_NEW_DITHERS, _MOST_HELD = 4096, 4
_SIDES = np.array([1, 2])


class Units(NamedTuple):
    """What 1 stands for in a tree's sums."""

    fine: Scale  # the finest at which a packed word holds all rows
    square: float  # for squared gradients
    scale: Scale  # of the packed words
    held: Annotated[int, Field(ge=0, le=_MOST_HELD)] = 0  # as in `draws`

    @classmethod
    def fitting(cls, magnitudes: Floats, rows: int) -> "Units":
        """From the totals of one output's `Shard.renew`."""
        absolute, hessian, squares = magnitudes.tolist()
        square = math.ldexp(1, max(math.frexp(squares)[1] - 61, -1000))
        fine = Scale.fitting(absolute, hessian, rows)
        return cls(fine, square, fine)

    def coarser(self, rows: int, gradients: bool) -> "Units":
        """With a few units for an average row's hessian, and gradient if asked, so sums are short.

        Rounding then adds a few percent to the variance that sampling gives a sum. As few rows
        come to hold most of the gradient, the units go back to the finest.

        While a row keeps its dither, its word seldom changes. The driver sees how two roots differ,
        so many rows must draw a new one for each tree.
        """
        gradient, hessian = self.fine
        uneven = rows * (self.square / gradient / gradient) / 2  # about mean(g²) / mean(|g|)²
        wanted = _UNITS_A_ROW * rows * max(1, uneven / 4)
        if gradients:
            gradient *= 2 ** (31 - int(min(max(2 * wanted, 2**19), 2**30)).bit_length())
        hessian *= 2 ** (32 - int(min(max(wanted, 2**16), 2**31)).bit_length())
        held = min(_MOST_HELD, (rows // (2 * _NEW_DITHERS)).bit_length())
        return self._replace(scale=Scale(gradient, hessian), held=held)

    @property
    def ratio(self) -> float:
        """All packed gradients' sizes over all packed hessians, to within a factor of two."""
        return self.fine.gradient / self.scale.gradient * self.scale.hessian / self.fine.hessian / 2

    def sums(self, words: Words) -> list[Sums]:
        """Of each node, whose words lie along the last axis."""
        gradient_unit, hessian_unit = self.fine.gradient / _FINER, self.fine.hessian / _FINER
        return [
            Sums(
                rows,
                gradient * gradient_unit,
                hessian * hessian_unit,
                (logs / 2**_LOG_BITS - 1023 * rows) * math.log(2),
                squares * self.square,
            )
            for rows, gradient, hessian, logs, squares in words.view(np.int64)
            .reshape(-1, 5)
            .tolist()
        ]


class Scored:
    """Rows with their margins. Held-out rows need no more."""

    def __init__(self, bins: Octets, y: Floats, weight: Floats, offset: Floats, loss: Loss) -> None:
        self._bins, self._y, self._weight, self._offset, self._loss = bins, y, weight, offset, loss
        self._blocks = [slice(first, first + _BLOCK) for first in range(0, len(y) or 1, _BLOCK)]

    def start(self, start: Floats) -> None:
        self._margins = start[:, None] + self._offset

    def add_tree(self, number: int, tree: Tree) -> None:
        self._margins[number % len(self._margins)] += tree.predict(self._bins)

    def weight(self) -> Words:
        return tally(self._weight)

    def loss(self) -> Words:
        return add(
            tally(self._loss.of_rows(self._y[rows], self._margins[:, rows]) * self._weight[rows])
            for rows in self._blocks
        )


class Shard(Scored):
    def __init__(
        self,
        bins: Octets,
        y: Floats,
        weight: Floats,
        offset: Floats,
        loss: Loss,
        columns: Columns,
        spec: BoostedTrees,
    ) -> None:
        super().__init__(bins, y, weight, offset, loss)
        self._spec, self._partition = spec, Partition(bins, columns.bin_counts)
        self._sums = np.zeros((2 * MAX_NODES + 1, len(Sums._fields)), np.uint64)  # by node
        self._pull = weight * np.where(y == 1, spec.scale_pos_weight, 1)
        self._keys = _keys(bins)
        for values in (y, weight, offset):
            self._keys = draw(self._keys ^ (values + 0.0).view(np.uint64), np.uint64(0))
        self._common: Flags | bool = False

    def start_terms(self) -> Words:
        """Tallies of the weights, and of each weighted term."""
        terms = self._loss.start_terms(self._y, self._offset)
        return np.array([tally(self._pull), *(tally(term * self._pull) for term in terms)])

    def count_keys(self, buckets: int) -> Words:
        return np.bincount(self._buckets(buckets), minlength=buckets).view(np.uint64)

    def mark_common(self, crowded: Flags) -> None:
        """Identical rows share a key, so sampling would take or leave them all together.

        Those in crowded buckets are always taken instead, at the weight that they would expect.
        """
        self._common = crowded[self._buckets(len(crowded))]

    def start(self, start: Floats) -> None:
        super().start(start)
        self._round = np.empty((len(start), 2, len(self._y)))

    def renew(self) -> Words:
        """Gradients for the next round. Gives (outputs, 3) tallies: of |g|, h and g²."""

        def of_block(rows: slice) -> Words:
            with np.errstate(over="ignore", invalid="ignore"):
                for part, values in enumerate(
                    self._loss.gradients(self._y[rows], self._margins[:, rows])
                ):
                    np.multiply(values, self._pull[rows], out=self._round[:, part, rows])
                pairs = self._round[:, :, rows]
                return np.array([[tally(np.abs(g)), tally(h), tally(g * g)] for g, h in pairs])

        return add(map(of_block, self._blocks))

    def start_tree(self, number: int, units: Units) -> tuple[Words, Words]:
        """The root's sums and its histogram."""
        sampled, dither = draws(self._keys, self._spec, number, units.held)
        pair = self._round[number % len(self._round)]
        if sampled is not True:
            pair = pair * np.where(self._common, self._spec.subsample, sampled)
        self._pair, self._units = pair, units
        root = self._partition.restart(pack(pair[0], pair[1], units.scale, dither))
        self._sum(np.zeros(1, np.int64))
        return np.array(self._sums[0]), root

    def split(self, splits: Splits) -> Words:
        """(splits, 2, sums): of each one's children."""
        self._partition.split(splits)
        children = 2 * splits.nodes[:, None] + _SIDES
        self._sum(children[:, 0].copy())
        return np.asarray(self._sums[children])

    def undo(self, nodes: Ints) -> None:
        self._partition.undo(nodes)
        self._sums[2 * nodes + 1] = self._sums[nodes]

    def histograms(self, nodes: Ints) -> Words:
        return self._partition.histograms(nodes)

    def sampled_histograms(self, nodes: Ints, columns: Ints) -> Words:
        return self._partition.sampled_histograms(nodes, columns)

    def finish_tree(self, number: int, tree: Tree) -> None:
        self._partition.add_leaves(tree, self._margins[number % len(self._margins)])

    def _buckets(self, buckets: int) -> Ints:
        return (self._keys % np.uint64(buckets)).view(np.int64)

    def _sum(self, nodes: Ints) -> None:
        partition, pair = self._partition, self._pair
        rows, units = (partition.order, partition.spans), (*self._units.fine, self._units.square)
        _sum_into(self._sums.view(np.int64), nodes, *rows, pair, pair[1].view(np.int64), *units)


def add(parts: Iterable[Words]) -> Words:
    """The sum of one or more arrays, of which it takes over the first."""
    first, *others = parts
    for other in others:
        first += other
    return first


@kernel
def _keys(bins: Octets) -> Words:
    """A hash of each row's bins: FNV-1a."""
    keys = np.empty(len(bins), np.uint64)
    for row in range(len(bins)):
        key = np.uint64(0xCBF29CE484222325)
        for column in range(bins.shape[1]):
            key = (key ^ np.uint64(bins[row, column])) * np.uint64(0x100000001B3)
        keys[row] = key
    return keys


@kernel
def _sum_into(
    sums: Ints,
    nodes: Ints,
    order: Places,
    spans: Ints,
    pair: Floats,
    hessian_bits: Ints,
    gradient_unit: float,
    hessian_unit: float,
    square_unit: float,
) -> None:
    """The fields of Sums, for the root, or for left children and their siblings.

    A float's leading bits are its logarithm, to within 6%.
    """
    per_gradient, per_hessian = _FINER / gradient_unit, _FINER / hessian_unit
    per_square, gradients, hessians = 1 / square_unit, pair[0], pair[1]
    for left in nodes:
        small = left
        if left and spans[left + 1, 1] - spans[left + 1, 0] < spans[left, 1] - spans[left, 0]:
            small += 1
        count = gradient = hessian = logs = squares = 0
        rows = order[spans[small, 0] : spans[small, 1]]
        for place in range(len(rows)):
            row, coming = rows[place], rows[np.uint64(min(place + _AHEAD, len(rows) - 1))]
            prefetch(gradients, coming)
            prefetch(hessians, coming)
            g, h = gradients[row], hessians[row]
            count += h > 0
            gradient += int(np.rint(g * per_gradient))
            hessian += math.ceil(h * per_hessian)
            logs += hessian_bits[row] >> 52 - _LOG_BITS
            squares += int(g * g * per_square)
        for field, value in enumerate((count, gradient, hessian, logs, squares)):
            sums[small, field] = value
            if left:
                sums[2 * left + 1 - small, field] = sums[left // 2, field] - value

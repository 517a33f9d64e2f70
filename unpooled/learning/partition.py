"""Rows grouped by the node they are at, so that a sum over a node visits no other row."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from unpooled.arrays import Flags, Floats, Ints, Octets, Words
from unpooled.jit import kernel
from unpooled.learning.tree import MAX_NODES, Splits, Tree

Places = NDArray[np.uint32]
_AHEAD = 32  # rows that are fetched from memory before their turn
_COLUMNS, _ROWS = 20, 2048  # at a time, so that the cells being added to stay in the first cache
_STRIDE = 256 + 8  # between columns' cells. A power of two would crowd a few of the cache's sets


class Partition:
    """Every bin must be below its column's count. Node n has the rows order[slice(*spans[n])]."""

    def __init__(self, bins: Octets, bin_counts: Ints) -> None:
        self._bins, self._by_column, self._bin_counts = bins, bins.T.copy(), bin_counts
        self._scratch = np.empty(len(bins), np.uint32)
        self._cells = np.zeros(len(bin_counts) * _STRIDE, np.uint64)
        self._words = np.zeros(len(bins), np.uint64)
        self._root = np.zeros(bin_counts.sum(), np.uint64)
        self.restart(self._words)

    def restart(self, words: Words) -> Words:
        """Put all rows at the root with these words, and give its histogram.

        Where it is less work, that is the last root's and the sum of what has changed.
        """
        if words.shape != self._words.shape:
            raise ValueError("the words do not match the rows")
        self.order = np.arange(len(self._bins), dtype=np.uint32)
        self.spans = np.zeros((2 * MAX_NODES + 1, 2), np.int64)
        self.spans[0, 1] = len(self._bins)
        change, self._words = words - self._words, words
        if np.count_nonzero(change) >= np.count_nonzero(words):
            change, self._root[:] = words, 0
        span = np.array([[0, _list_nonzero(change, self._scratch)]])
        self._root += self._summed(self._scratch, span, change)[0]
        return self._root.copy()

    def split(self, splits: Splits) -> None:
        turns = splits.nodes, splits.checked_columns(self._bins), splits.right_bins()
        _divide(self.order, self.spans, *turns, self._by_column, self._scratch)

    def undo(self, nodes: Ints) -> None:
        self.spans[2 * nodes + 1], self.spans[2 * nodes + 2] = self.spans[nodes], 0

    def histograms(self, nodes: Ints) -> Words:
        return self._summed(self.order, self.spans[nodes], self._words)

    def sampled_histograms(self, nodes: Ints, columns: Ints) -> Words:
        """Node after node, the cells of its own row of `columns`."""
        counts = self._bin_counts[columns]
        found, spans = np.zeros(counts.sum(), np.uint64), self.spans[nodes]
        _sum_sampled(found, self.order, spans, columns, counts, self._by_column, self._words)
        return found

    def add_leaves(self, tree: Tree, margins: Floats) -> None:
        _add_values(self.order, self.spans[tree.leaves], tree.values, margins)

    def _summed(self, order: Places, spans: Ints, words: Words) -> Words:
        found = np.empty((len(spans), len(self._root)), np.uint64)
        _sum_words(found, order, spans, self._bins.ravel(), self._bin_counts, words, self._cells)
        return found


def _typed_prefetch(_: Any, array: Any, place: Any) -> Any:
    """Ask for array[place] ahead of need. A node's rows lie too far apart for the CPU to guess."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        data = context.make_array(array)(context, builder, values[0]).data
        byte, flag = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [byte, flag, flag, flag])
        at = builder.bitcast(builder.gep(data, [values[1]]), byte)
        prefetch = builder.module.declare_intrinsic("llvm.prefetch", [byte], kind)
        builder.call(prefetch, [at, flag(0), flag(3), flag(1)])  # to read, soon, as data

    return types.void(array, place), emit


prefetch: Any = intrinsic(_typed_prefetch)


@kernel
def _list_nonzero(words: Words, rows: Places) -> int:
    count = 0
    for row in range(len(words)):
        rows[np.uint64(count)] = row
        count += words[row] != 0
    return count


@kernel
def _divide(
    order: Places,
    spans: Ints,
    nodes: Ints,
    columns: Ints,
    rights: Flags,
    by_column: Octets,
    scratch: Places,
) -> None:
    """Move each node's rows that turn left to its front, in order and without a branch."""
    for split in range(len(nodes)):
        node, bins, right = nodes[split], by_column[columns[split]], rights[split]
        start, end = spans[node, 0], spans[node, 1]
        rows = order[start:end]
        others = np.uint64(0)
        for place in range(len(rows)):
            row = rows[place]
            rows[np.uint64(place) - others] = scratch[others] = row
            others += np.uint64(right[bins[row]])
        rest = rows[len(rows) - np.int64(others) :]
        for place in range(len(rest)):
            rest[place] = scratch[place]
        spans[2 * node + 1, 0], spans[2 * node + 2, 1] = start, end
        spans[2 * node + 1, 1] = spans[2 * node + 2, 0] = end - len(rest)


@kernel
def _sum_words(
    found: Words,
    order: Places,
    spans: Ints,
    bins: Octets,
    bin_counts: Ints,
    words: Words,
    cells: Words,
) -> None:
    """`bins` is flat, row after row. `cells` is scratch space that is found and left at zero.

    Unsigned indices spare numba's check for negative ones.
    """
    width = len(bin_counts)
    for node in range(len(spans)):
        rows = order[spans[node, 0] : spans[node, 1]]
        for start in range(0, len(rows), _ROWS):
            for first in range(0, width, _COLUMNS):
                count, block = min(_COLUMNS, width - first), cells[first * _STRIDE :]
                for place in range(start, min(start + _ROWS, len(rows))):
                    coming = rows[np.uint64(min(place + _AHEAD, len(rows) - 1))]
                    prefetch(words, coming)
                    prefetch(bins, coming * width + first)
                    prefetch(bins, coming * width + min(first + 3 * _COLUMNS, width) - 1)
                    row = rows[np.uint64(place)]
                    word, at = words[row], row * width + first
                    if word and count == _COLUMNS:  # a known length, so that it is unrolled
                        for step in range(_COLUMNS):
                            block[np.uint64(step * _STRIDE) + bins[np.uint64(at + step)]] += word
                    elif word:
                        for step in range(count):
                            block[np.uint64(step * _STRIDE) + bins[np.uint64(at + step)]] += word
        rest = found[node]
        for column in range(width):
            own = cells[column * _STRIDE :]
            for bin_ in range(bin_counts[column]):
                rest[bin_], own[bin_] = own[bin_], 0
            rest = rest[bin_counts[column] :]


@kernel
def _sum_sampled(
    found: Words,
    order: Places,
    spans: Ints,
    columns: Ints,
    counts: Ints,
    by_column: Octets,
    words: Words,
) -> None:
    for node in range(len(spans)):
        rows = order[spans[node, 0] : spans[node, 1]]
        for place in range(columns.shape[1]):
            bins = by_column[columns[node, place]]
            for row in rows:
                found[bins[row]] += words[row]
            found = found[counts[node, place] :]


@kernel
def _add_values(order: Places, spans: Ints, values: Floats, margins: Floats) -> None:
    for leaf in range(len(values)):
        for row in order[spans[leaf, 0] : spans[leaf, 1]]:
            margins[row] += values[leaf]

"""The silos' rows, as the grower and the boosting loop ask for them. See docs/trees.md.

Each method is a step over every silo's shards. Only integers are summed, so the trees are the
same however the rows are spread.
"""

import math
from collections.abc import Callable
from itertools import compress
from typing import Annotated, TypeVar

import numpy as np
from pydantic import Field

from horizontal.columns import schema
from horizontal.core import Algorithm, Silos, Site
from horizontal.partitions import additive
from unpooled.arrays import Flags, Floats, Ints, Octets, Words
from unpooled.errors import DataError, ProtocolError
from unpooled.learning.binning import MAX_BINS, Binning, Columns
from unpooled.learning.grower import Sums
from unpooled.learning.lanes import (
    FEWEST_LANES,
    MOST_LANES,
    heavy_cells,
    lanes_below,
    narrow,
    widen,
)
from unpooled.learning.losses import loss_of
from unpooled.learning.packing import Scale
from unpooled.learning.shard import Scored, Shard, Units, add
from unpooled.learning.totals import total
from unpooled.learning.tree import Splits, Tree
from unpooled.models.trees import bin_table
from unpooled.specs.trees import BoostedTrees
from unpooled.tables import Table
from unpooled.threads import CORES, on_cores

STEPS = Algorithm()
R = TypeVar("R")
_ROWS_PER_SHARD = 100_000  # fewer are summed sooner than another histogram is added
_WORDS_PER_SUM = 1 << 22
_ROWS_PER_BUCKET, _MAX_BUCKETS = 4, 1 << 16
_NARROWING = 0.995  # of the margin at each sum. An overflow doubles it, so one sum in 140 has one
_MANY_CELLS = 4096  # in a histogram. With fewer, bytes cost less than rounds do


class SiloRows:
    """With `boosting` off, the margins stay at their start, as a forest needs."""

    def __init__(
        self,
        silos: Silos,
        agreed: schema.Agreed,
        binnings: list[Binning],
        columns: Columns,
        spec: BoostedTrees,
        boosting: bool,
    ) -> None:
        self.columns, self._silos, self._rows = columns, silos, agreed.rows
        self._spec, self._lanes = spec, dict[int, tuple[int, int]]()
        self._margin = 1.0  # in the gradients' lanes
        self._heavy = np.zeros(0, np.bool_)  # by cell, from the first root on
        self._guess: tuple[Units, Words, Words] | None = None  # and the next root's sums, if so
        self._boosting, self._batch = boosting, max(1, _WORDS_PER_SUM // columns.cells)
        # 2. Bin the rows, and find the start from the labels' sums.
        terms, weights = map(total, silos.sum(_bin, binnings, spec))
        if spec.objective == "poisson" and not terms[1]:
            label = silos.data.label
            raise DataError(f"The label {label!r} is zero in every row: nothing to learn.")
        self._weights = weights[weights > 0]  # of the training rows, and of any held out
        self._start = loss_of(spec, len(agreed.schema.classes)).start(terms[1:] / terms[0])
        if spec.subsample < 1:
            self._mark_common()
        silos.broadcast(_start, self._start)
        self._renew(None)

    def start(self) -> Floats:
        return self._start

    @property
    def hessian_per_row(self) -> float:
        """The least of any output's."""
        return float(self._magnitudes[:, 1].min() / self._rows)

    def replay(self, trees: list[Tree]) -> None:
        """Bring the margins to where an earlier attempt had them."""
        if self._boosting:
            self._silos.broadcast(_replay, trees)
            self._renew(None)

    def start_tree(self, number: int) -> tuple[Sums, Scale]:
        # 4. Pack the gradients at one scale, and sum the root.
        self._units, guess, self._guess = self._fitting(number), self._guess, None
        if guess and guess[0] == self._units:
            _, sums, root = guess
        else:
            sums, root = self._silos.sum(_start_tree, number, self._units)
        self._ready = {0: root}
        (whole,) = self._units.sums(sums)
        per_row = whole.hessian / self._units.scale.hessian / max(whole.rows, 1)
        self._least = math.ceil(self._silos.min_rows * per_row)  # the hessian of so many rows
        if not len(self._heavy):
            self._heavy = heavy_cells(root, self._least)
            self._silos.broadcast(_mark_heavy, self._heavy)
        if not number % len(self._start):  # The next round's first root will be much like it.
            self._root_lanes = np.array([self._lanes_below(root, growth=2)])
        return whole, self._units.scale

    def foresee(self, parents: dict[int, Words]) -> None:
        self._lanes = {node: self._lanes_below(words) for node, words in parents.items()}

    def split(self, splits: Splits) -> list[tuple[Sums, Sums]]:
        # 5. Split a level. The next level's histograms come in the same sum.
        if not len(splits.nodes):
            return []
        self._ready = {}
        children = self._units.sums(self._sum_level(splits, list(self._lanes)[: self._batch]))
        return list(zip(children[::2], children[1::2], strict=True))

    def undo(self, nodes: Ints) -> None:
        self._silos.broadcast(_undo, nodes)
        for node in nodes.tolist():
            self._ready[2 * node + 2] = np.zeros(self.columns.cells, np.uint64)

    def histograms(self, nodes: Ints) -> list[Words]:
        while wanted := [node for node in nodes.tolist() if node not in self._ready]:
            self._sum_level(Splits.of([]), wanted[: self._batch])
        self._lanes = {}
        return [self._ready[node] for node in nodes.tolist()]

    def sampled_histograms(self, nodes: Ints, columns: Ints) -> list[Words]:
        histograms, batch = [], _sampled_batch(columns)
        for first in range(0, len(nodes), batch):
            some = slice(first, first + batch)
            words = self._silos.sum(_sampled, nodes[some], columns[some])
            for sample in columns[some]:
                counts = self.columns.bin_counts[sample]
                gaps = self.columns.first_cells[sample] - counts.cumsum() + counts
                cells = gaps.repeat(counts) + np.arange(counts.sum())
                histograms.append(np.zeros(self.columns.cells, np.uint64))
                histograms[-1][cells], words = words[: len(cells)], words[len(cells) :]
        return histograms

    def finish_tree(self, number: int, tree: Tree) -> None:
        # 6. Every silo adds the tree to its margins.
        if not self._boosting:
            return
        if (number + 1) % len(self._start):
            self._silos.broadcast(_finish_tree, number, tree)
        else:
            self._renew(tree, number)

    def losses(self) -> dict[str, float]:
        names = ("train", "holdout") if self._boosting else ()
        return dict(zip(names, self._losses.tolist(), strict=False))

    def keep_round(self) -> None:
        pass

    def _sum_level(self, splits: Splits, nodes: list[int]) -> Words:
        """The sums of the splits' children. The nodes' histograms are ready afterwards, but for
        any that overflowed. Those have the fewest lanes when they are asked for again.
        """
        counts = [self._lanes.pop(node, (FEWEST_LANES, FEWEST_LANES)) for node in nodes]
        lanes = np.array(counts, np.int64).reshape(-1, 2)
        sums, words = self._silos.sum(_split, splits, np.array(nodes, np.int64), lanes)
        found, whole = self._widen(words, lanes)
        self._ready |= compress(zip(nodes, found, strict=True), whole)
        return sums

    def _lanes_below(self, parent: Words, growth: int = 1) -> tuple[int, int]:
        ratio = self._units.ratio * self._margin
        return lanes_below(parent, self._heavy, self._least, ratio, growth)

    def _widen(self, words: Words, lanes: Ints) -> tuple[Words, Flags]:
        found, whole = widen(words, lanes, np.flatnonzero(self._heavy), self.columns.cells)
        whole |= (lanes == FEWEST_LANES).all(axis=1)
        self._margin = max(1, self._margin * (_NARROWING if whole.all() else 2))
        return found, whole

    def _renew(self, tree: Tree | None, number: int = 0) -> None:
        # 3. Sum the losses, and the sizes of the next round's gradients.
        spec = self._spec
        last = spec.n_estimators * len(self._start) - 1
        if tree and number < last and not spec.early_stopping_rounds:
            # Another tree is sure to follow, and units seldom change: start it in the same sum.
            units, lanes = self._fitting(number + 1), self._root_lanes
            losses, magnitudes, sums, words = self._silos.sum(
                _renew_and_start, number, tree, units, lanes
            )
            (root,), (whole,) = self._widen(words, lanes)
            self._guess = (units, sums, root) if whole else None
        else:
            losses, magnitudes = self._silos.sum(_renew, number, tree)
        self._losses = total(losses)[: len(self._weights)] / self._weights
        self._magnitudes = total(magnitudes)

    def _fitting(self, number: int) -> Units:
        units = Units.fitting(self._magnitudes[number % len(self._start)], self._rows)
        classes = self._spec.objective in ("binary", "multiclass")
        # Elsewhere some rows' values may be far below the average, and matter. Hessians of 1 lose
        # nothing.
        ones = self._spec.objective == "regression" and not self._silos.data.weight
        if self.columns.cells >= _MANY_CELLS and (classes or ones):
            return units.coarser(self._rows, gradients=classes)
        return units

    def _mark_common(self) -> None:
        """A bucket that holds far more rows than chance would put there holds identical ones."""
        buckets = min(1 + self._rows // _ROWS_PER_BUCKET, _MAX_BUCKETS)
        counts = self._silos.sum(_count_keys, buckets)
        usual = np.median(counts)
        self._silos.broadcast(_mark_common, counts > usual + 5 * np.sqrt(usual) + 4)


@STEPS.step
@additive
def _bin(site: Site, binnings: list[Binning], spec: BoostedTrees) -> tuple[Words, Words]:
    state, table = site.state, site.table
    levels = [None if each.levels is None else len(each.levels) for each in state.schema.variables]
    if levels != [binning.levels for binning in binnings]:
        raise _out_of_step()
    state.columns = columns = Columns.of(binnings, [0] * len(binnings))
    loss = loss_of(spec, len(state.schema.classes))

    def arrays(rows: Table) -> tuple[Octets, Floats, Floats, Floats]:
        y, weight, offset, _ = schema.read_target(site, rows, spec.objective)
        return bin_table(rows, state.schema, binnings), y, weight, offset

    def shard(rows: Ints) -> Shard:
        return Shard(*arrays(table.take(rows)), loss, columns, spec)

    count = max(1, min(CORES, table.rows // _ROWS_PER_SHARD))
    state.shards = on_cores(shard, np.array_split(np.arange(table.rows), count))
    state.held = Scored(*arrays(site.held), loss)
    weights = _added(site, Shard.weight), state.held.weight()
    return _added(site, Shard.start_terms), np.array(weights)


@STEPS.step
@additive
def _count_keys(site: Site, buckets: Annotated[int, Field(ge=1, le=_MAX_BUCKETS)]) -> Words:
    return _added(site, lambda shard: shard.count_keys(buckets))


@STEPS.step
@additive
def _mark_common(site: Site, crowded: Flags) -> None:
    _each(site, lambda shard: shard.mark_common(crowded))


@STEPS.step
@additive
def _start(site: Site, start: Floats) -> None:
    for rows in (*site.state.shards, site.state.held):
        rows.start(start)


@STEPS.step
@additive
def _replay(site: Site, trees: list[Tree]) -> None:
    def replay(rows: Scored) -> None:
        for number, tree in enumerate(trees):
            rows.add_tree(number, tree)

    on_cores(replay, [*site.state.shards, site.state.held])


@STEPS.step
@additive
def _renew(site: Site, number: int, tree: Tree | None) -> tuple[Words, Words]:
    """`tree` is the last of the round before, which saves a message."""
    if tree:
        _finish_tree(site, number, tree)
    losses, magnitudes = zip(*_each(site, lambda shard: (shard.loss(), shard.renew())), strict=True)
    return np.array([add(losses), site.state.held.loss()]), add(magnitudes)


@STEPS.step
@additive
def _start_tree(site: Site, number: int, units: Units) -> tuple[Words, Words]:
    return _pair(site, lambda shard: shard.start_tree(number, units))


@STEPS.step
@additive
def _renew_and_start(
    site: Site, number: int, tree: Tree, units: Units, lanes: Ints
) -> tuple[Words, Words, Words, Words]:
    losses, magnitudes = _renew(site, number, tree)
    sums, root = _start_tree(site, number + 1, units)
    return losses, magnitudes, sums, _narrowed(site, root[None], lanes)


@STEPS.step
@additive
def _mark_heavy(site: Site, heavy: Flags) -> None:
    site.state.heavy = heavy


@STEPS.step
@additive
def _split(site: Site, splits: Splits, nodes: Ints, lanes: Ints) -> tuple[Words, Words]:
    columns = site.state.columns
    if (
        (splits.columns >= columns.count).any()
        or nodes.ndim != 1
        or len(nodes) > max(1, _WORDS_PER_SUM // columns.cells)
    ):
        raise _out_of_step()
    sums, histograms = _pair(site, lambda shard: (shard.split(splits), shard.histograms(nodes)))
    return sums, _narrowed(site, histograms, lanes)


def _narrowed(site: Site, histograms: Words, lanes: Ints) -> Words:
    if (
        site.state.heavy.shape != histograms.shape[1:]
        or lanes.shape != (len(histograms), 2)
        or not all(FEWEST_LANES <= count <= MOST_LANES for count in lanes.flat)
    ):
        raise _out_of_step()
    return narrow(histograms, lanes, np.flatnonzero(site.state.heavy))


@STEPS.step
@additive
def _sampled(site: Site, nodes: Ints, columns: Ints) -> Words:
    if (
        (nodes.ndim, columns.ndim) != (1, 2)
        or not (columns.size and len(nodes) == len(columns) <= _sampled_batch(columns))
        or not 0 <= columns.min() <= columns.max() < site.state.columns.count
    ):
        raise _out_of_step()
    return _added(site, lambda shard: shard.sampled_histograms(nodes, columns))


def _sampled_batch(columns: Ints) -> int:
    return max(1, _WORDS_PER_SUM // (MAX_BINS * columns[0].size))


@STEPS.step
@additive
def _undo(site: Site, nodes: Ints) -> None:
    for shard in site.state.shards:
        shard.undo(nodes)


@STEPS.step
@additive
def _finish_tree(site: Site, number: int, tree: Tree) -> None:
    _each(site, lambda shard: shard.finish_tree(number, tree))
    if site.held.rows:
        site.state.held.add_tree(number, tree)


def _each(site: Site, work: Callable[[Shard], R]) -> list[R]:
    shards = site.state.shards
    return on_cores(work, shards) if len(shards) > 1 else [work(shards[0])]


def _added(site: Site, work: Callable[[Shard], Words]) -> Words:
    return add(_each(site, work))


def _pair(site: Site, work: Callable[[Shard], tuple[Words, Words]]) -> tuple[Words, Words]:
    sums, histograms = zip(*_each(site, work), strict=True)
    return add(sums), add(histograms)


def _out_of_step() -> ProtocolError:
    return ProtocolError(
        "It was asked for sums that do not suit its columns. "
        "Check that every party runs the same, unmodified version."
    )

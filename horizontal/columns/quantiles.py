"""Quantiles and bin edges of numeric columns, over the training rows of all silos."""

from collections.abc import Sequence

import numpy as np

from horizontal.columns import counting
from horizontal.columns.counting import Cells
from horizontal.core import Algorithm, Silos, Site
from horizontal.partitions import additive
from unpooled.arrays import Floats, Ints
from unpooled.learning.binning import MAX_BINS, bin_starts
from unpooled.threads import on_cores

STEPS = Algorithm(counting.STEPS)
_CELLS_A_BIN = 3  # at least, so an edge is within a third of a bin of the pooled one


def bin_edges(silos: Silos, names: Sequence[str], max_bin: int) -> list[Floats]:
    """Each column's `Binning.edges`. No bin holds fewer than `min_rows` rows."""
    bins = min(max_bin, MAX_BINS - 1)

    def parts(cells: Cells) -> Floats:
        rows = np.bincount(cells.column, cells.rows)[cells.column]
        common = (cells.bits == 0) & (cells.rows * bins > rows)  # such a value takes one bin
        shared = np.bincount(cells.column, cells.rows * ~common)[cells.column]
        return np.asarray(cells.rows * (bins * _CELLS_A_BIN) / np.maximum(shared, 1))

    edges = []
    for cells in _survey(silos, names, parts):
        starts = bin_starts(cells.rows, bins)
        edges.append(cells.low[well_filled(cells.rows, starts, silos.min_rows)])
    return edges


def well_filled(counts: Ints, starts: Ints, min_rows: int) -> Ints:
    """Those of the cells at which bins start that leave at least `min_rows` in every bin."""
    kept, last, rows = [], 0, int(counts.sum())
    befores = (np.cumsum(counts) - counts)[starts]
    for start, before in zip(starts.tolist(), befores.tolist(), strict=True):
        if last + min_rows <= before <= rows - min_rows:
            kept.append(start)
            last = before
    return np.array(kept, np.int64)


def quantiles(silos: Silos, names: Sequence[str], shares: Sequence[float]) -> Floats:
    """(columns, shares). Exact at a value that `min_rows` rows share. NaN with too few rows.

    Elsewhere they are interpolated between fixed ranks that are `min_rows` or more apart, and as
    far from either end, so that no choice of shares lists the rows' own values.
    """
    least = silos.min_rows

    def holds_a_rank(cells: Cells) -> Floats:
        flags = []
        for column in cells.by_column(len(names)):
            ranks = _ranks(int(column.rows.sum()), shares, least)
            places = np.cumsum(column.rows).searchsorted([np.floor(ranks), np.ceil(ranks)], "right")
            flags.append(np.isin(np.arange(len(column.rows)), places))
        return np.where(np.concatenate(flags), np.inf, 1)

    found = np.full((len(names), len(shares)), np.nan)
    for row, cells in zip(found, _survey(silos, names, holds_a_rank), strict=True):
        if (ranks := _ranks(int(cells.rows.sum()), shares, least)).size:
            common = (cells.bits == 0) & (cells.rows >= least)
            ends = np.cumsum(cells.rows)[common]
            known = np.unique(np.r_[ranks[1], ranks[2], ends - cells.rows[common], ends - 1])
            row[:] = np.interp(ranks[0], known, _at(cells, known))
    return found


def _ranks(rows: int, shares: Sequence[float], min_rows: int) -> Floats:
    """(3, shares): each one's rank, and the fixed ranks below and above it. Empty if too few."""
    first, last = min_rows - 1, rows - min_rows
    if last < first:
        return np.empty((3, 0))
    wanted = np.clip((rows - 1) * np.array(shares), first, last)
    steps = max((last - first) // min_rows, 1)
    width = max(last - first, 1) / steps
    step = np.minimum((wanted - first) // width, steps - 1)
    fixed = np.minimum(np.rint(first + width * np.array([step, step + 1])), last)
    return np.array([np.clip(wanted, *fixed), *fixed])


def _at(cells: Cells, ranks: Floats) -> Floats:
    """As if each cell's rows were spread evenly over it."""
    ends = np.cumsum(cells.rows)
    places = ends.searchsorted(ranks, "right")
    found = cells.where(places)
    return np.asarray(
        found.high - (found.high - found.low) * (ends[places] - ranks - 0.5) / found.rows
    )


def _survey(silos: Silos, names: Sequence[str], wanted: counting.Wanted) -> list[Cells]:
    silos.broadcast(_sort, list(names))
    return counting.survey(silos, len(names), wanted).by_column(len(names))


@STEPS.step
@additive
def _sort(site: Site, names: list[str]) -> None:
    def sort(place: int) -> Floats:
        values: Floats = block[place]
        values[:] = site.table.numbers(names[place])
        values.sort()
        return values[: values.searchsorted(np.nan)]

    block = np.empty((len(names), site.table.rows))  # one array gets huge pages, and few faults
    site.state.sorted = on_cores(sort, range(len(names)))

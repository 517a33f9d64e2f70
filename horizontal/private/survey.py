"""Where each column's values lie, from noisy counts.

1. A column without bounds is counted by order of magnitude. The filled ones give its bounds.
2. Every column is counted by level, or in equal ranges between its bounds.
3. Where found bounds turn out far too wide, they are narrowed and 2 is repeated.
"""

import datetime
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from horizontal.core import Algorithm, Site
from horizontal.private import clipping, noise, rows
from horizontal.private.noise import Purse
from unpooled.arrays import Floats, Ints, Record
from unpooled.errors import DataError
from unpooled.models.schema import Schema, Variable
from unpooled.specs.base import Objective
from unpooled.specs.privacy import Privacy
from unpooled.tables.cells import day_number, fold

STEPS = Algorithm(rows.STEPS)
CLEAR = 5  # deviations, which noise alone passes in one cell of three million
_RANGES = 32
_PASSES = 3
_STRAYS = "cells like 1,234 or 5 kg or 1/2/2024"
_POWERS = 4.0 ** np.arange(-10, 26)
_MAGNITUDES = np.r_[-_POWERS[::-1], _POWERS]


class Axis(Record):
    """Cell 0 holds the missing values, and each edge starts a cell after the first of the rest."""

    column: int
    edges: Floats
    strays: bool = False  # get a last cell of their own, and are otherwise missing

    @property
    def size(self) -> int:
        return len(self.edges) + 2 + self.strays


@dataclass(eq=False)
class Column:
    place: int
    variable: Variable
    low: float
    high: float
    counts: Floats  # with noise, so some are negative; even until they are counted
    missing: float = 0
    strays: float = 0
    deviation: float = 0  # of each count
    only_zeros: bool = False  # showed above the noise, so its bounds are a guess

    def grid(self, ranges: int = _RANGES) -> Floats:
        """The ends of its ranges. A level's code is the middle of one."""
        if (levels := self.variable.levels) is not None:
            return np.arange(-0.5, len(levels), dtype=np.float64)
        return np.linspace(self.low, self.high, ranges + 1, dtype=np.float64)

    def axis(self, ranges: int = _RANGES) -> Axis:
        return Axis(column=self.place, edges=self.grid(ranges)[1:-1])

    @property
    def shares(self) -> Floats:
        """Of the present rows, by cell. Equal cuts take out what the noise put in empty cells."""
        falling, total = np.sort(self.counts)[::-1], max(self.counts.sum(), self.deviation)
        cut = ((falling.cumsum() - total) / np.arange(1, len(falling) + 1)).max()
        return np.asarray(np.maximum(self.counts - cut, 0) / total)

    def moments(self) -> tuple[float, float]:
        """A number's rough mean and spread."""
        grid, shares = self.grid(len(self.counts)), self.shares
        middles = (grid[1:] + grid[:-1]) / 2
        mean = float(shares @ middles)
        return mean, math.sqrt(shares @ (middles - mean) ** 2 + (grid[1] - grid[0]) ** 2 / 12)


@dataclass
class Survey:
    purse: Purse
    columns: list[Column]  # with an objective, the label is last
    rows: int

    @property
    def schema(self) -> Schema:
        return rows.schema_of([column.variable for column in self.columns])

    def start(self, objective: Objective) -> Floats:
        """Each output's margin for the label's rough mean."""
        label = self.columns[-1]
        if label.variable.levels is None:
            mean = label.moments()[0]
            return np.array([math.log(max(mean, 1e-6)) if objective == "poisson" else mean])
        logs = np.log(label.shares + 0.01)
        return np.asarray(logs if objective == "multiclass" else logs[1:] - logs[0])

    def reach(self, objective: Objective) -> float:
        """The longest residual that counts in full."""
        label = self.columns[-1]
        if objective == "regression":
            return 3 * label.moments()[1]
        if objective == "poisson":
            return max(2, 3 * label.moments()[1])
        return math.sqrt(2) if objective == "multiclass" else 1

    def facts(self, held_rows: int = 0) -> dict[str, Any]:
        """The fields of a HorizontalResult."""
        silos, privacy = self.purse.silos, self.purse.privacy
        given = set(map(fold, privacy.bounds))
        found = {
            column.variable.name: (float(column.low), float(column.high))
            for column in self.columns
            if column.variable.levels is None and fold(column.variable.name) not in given
            if not column.only_zeros
        }
        return {
            "data": silos.data,
            "silos": silos.job.silos,
            "rows": self.rows,
            "held_rows": held_rows,
            "dropped_rows": 0,
            "min_rows": silos.min_rows,
            "privacy": privacy.model_copy(update={"bounds": privacy.bounds | found}),
        }


def survey(purse: Purse, objective: Objective | None, share: float) -> Survey:
    """Each pass over all columns takes that share. With the silo as the unit, there is none."""
    purse.silos.job.progress("surveying the columns", 0, 1)
    variables = rows.agree(purse.silos, purse.privacy, objective)
    columns = [_column(place, each, purse.privacy) for place, each in enumerate(variables)]
    unbounded = [c for c in columns if c.variable.levels is None and math.isnan(c.low)]
    if purse.privacy.unit == "silo":
        _refuse(unbounded, 'have neither bounds nor levels, which unit="silo" needs')
        return Survey(purse, columns, 0)

    def count(chosen: list[Column], edges: Callable[[Column], Floats]) -> None:
        spent = share * len(chosen) / len(columns)
        asked = [[Axis(column=each.place, edges=edges(each), strays=True)] for each in chosen]
        for column, counts in zip(chosen, tables(purse, spent, asked, True), strict=True):
            column.missing, column.counts, column.strays = counts[0], counts[1:-1], counts[-1]
            column.deviation = purse.deviation(spent) * math.sqrt(len(chosen))

    count(unbounded, lambda _: _MAGNITUDES)
    _refuse(
        [column for column in unbounded if not _bound(column)],
        f"hold text, dates or {_STRAYS}, or too few numbers to show above the noise",
    )
    if objective and columns[-1].only_zeros:
        _refuse(columns[-1:], "hold too few numbers but zero to show above the noise")
    wide = columns
    for left in reversed(range(_PASSES)):
        count(wide, lambda column: column.axis().edges)
        wide = [column for column in wide if left and column in unbounded and _narrow(column)]
    if strays := [c.variable.name for c in columns if c.strays > (CLEAR + 1) * c.deviation]:
        raise DataError(
            f"The columns {strays} hold {_STRAYS}, which a private job cannot read. Have them "
            "written like 1234.5 or 2024-01-31, or name the columns in exclude=."
        )
    _refuse([c for c in columns if _is_empty(c)], "hold next to nothing that fits the spec")
    if objective and (label := columns[-1]).missing > (CLEAR + 1) * label.deviation:
        raise DataError(
            f"In about {label.missing:,.0f} rows the label {label.variable.name!r} is missing, or "
            f"is not {label.variable.levels or 'a number'}. Check Privacy(levels=), or remove them."
        )
    totals = [column.missing + column.counts.sum() for column in columns]
    weights = [1 / (len(column.counts) + 1) for column in columns]
    return Survey(purse, columns, max(1, round(np.average(totals, weights=weights))))


def tables(purse: Purse, share: float, asked: list[list[Axis]], survey: bool) -> list[Floats]:
    """Rows by the cells of each list of axes."""
    if not asked:
        return []
    shapes = [[axis.size for axis in axes] for axes in asked]
    counts = purse.sum(_count, share, asked, survey) * math.sqrt(len(asked))
    pieces = np.split(counts, np.cumsum([math.prod(shape) for shape in shapes])[:-1])
    return [piece.reshape(shape) for piece, shape in zip(pieces, shapes, strict=True)]


def _cells(site: Site, axis: Axis) -> Ints:
    values, strays = site.state.values[axis.column], site.state.strays[axis.column] & axis.strays
    # In edges that are out of order, one row's search would depend on the last one's.
    ranges = 1 + np.sort(axis.edges).searchsorted(values, "right")
    return np.asarray(np.where(np.isnan(values), strays * (axis.size - 1), ranges))


@STEPS.step
def _count(site: Site, share: float, asked: list[list[Axis]], survey: bool) -> Ints:
    counts = []
    for axes in asked:
        shape = [axis.size for axis in axes]
        cells = np.ravel_multi_index([_cells(site, axis) for axis in axes], shape)
        counts.append(
            clipping.by_cell(np.ones((1, len(cells))), cells, math.prod(shape), len(asked))
        )
    return noise.release(site, share, np.hstack(counts)[0], survey=survey)


def _column(place: int, variable: Variable, privacy: Privacy) -> Column:
    bounds = {fold(name): ends for name, ends in privacy.bounds.items()}
    ends = bounds.get(fold(variable.name), (math.nan, math.nan))
    low, high = (day_number(end) if isinstance(end, datetime.date) else end for end in ends)
    return Column(place, variable, low, high, np.ones(len(variable.levels or [0])))


def extent(deviations: Floats) -> int:
    """How many cells reach to the last that is clearly filled, and any after it that likely are."""
    end = int(np.flatnonzero(deviations > CLEAR).max(initial=-1)) + 1
    while 0 < end < len(deviations) and deviations[end] > 2:
        end += 1
    return end


def _bound(column: Column) -> bool:
    counts = column.counts[1:-1] / column.deviation
    if not (end := extent(counts)):
        return False
    ends = _MAGNITUDES[[len(counts) - extent(counts[::-1]), end]]
    column.low, column.high = np.where(np.abs(ends) == _POWERS[0], 0, ends)
    if column.low == column.high:
        column.high, column.only_zeros = 1, True
    return True


def _narrow(column: Column) -> bool:
    """If half the ranges hold all the rows with room to spare, as far as noise lets one tell."""
    grid, counts = column.grid(), column.counts / column.deviation
    if not len(filled := np.flatnonzero(counts > CLEAR)):
        return False
    room = 1 + (filled[-1] - filled[0] + 1) // 3
    first, end = max(filled[0] - room, 0), min(filled[-1] + 1 + room, _RANGES)
    outside = counts.sum() - counts[first:end].sum()
    # Beside a single range at zero, noise may hide the few large values of a mostly empty column.
    only_zero = len(filled) == 1 and grid[filled[0]] <= 0 <= grid[filled[0] + 1]
    if only_zero or end - first > _RANGES / 2 or outside > 2 * math.sqrt(_RANGES):
        return False
    column.low, column.high = grid[first], grid[end]
    return True


def _is_empty(column: Column) -> bool:
    unseen = 3 * column.deviation * math.sqrt(len(column.counts))
    return bool(column.counts.sum() < unseen < column.missing / 10)


def _refuse(columns: list[Column], fault: str) -> None:
    if columns:
        raise DataError(
            f"The columns {[column.variable.name for column in columns]} {fault}. Give each its "
            "levels or bounds, as in Privacy(levels={'sex': ['f', 'm']}, bounds={'age': (0, 99)}), "
            "or name it in exclude=."
        )

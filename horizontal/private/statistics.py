"""Private statistics. A value beyond its column's bounds counts as the bound."""

import math
from dataclasses import replace

import numpy as np

from horizontal.core import Algorithm, Silos, Site
from horizontal.private import clipping, noise, survey
from horizontal.private.noise import Purse
from horizontal.private.survey import Axis
from unpooled.arrays import Floats, Ints
from unpooled.errors import SpecError
from unpooled.models.description import MAX_CORRELATED, Column, Cross, Description
from unpooled.specs.base import suggestion
from unpooled.tables.cells import fold
from unpooled.tasks.horizontal import DescribePrivately

ALGORITHM = Algorithm(survey.STEPS)
_SURVEY_SHARE = 0.15
_DOUBLINGS = 12  # of a column's range, in which rows beyond its bounds are counted


@ALGORITHM.driver
def describe(silos: Silos, task: DescribePrivately) -> Description:
    spec, purse = task.spec, Purse(silos, task.privacy)
    found = survey.survey(purse, None, _SURVEY_SHARE)
    by_name = {fold(column.variable.name): column for column in found.columns}
    for name in (name for pair in spec.cross for name in pair if fold(name) not in by_name):
        raise SpecError(f"cross= names {name!r}, which is no column.{suggestion(name, by_name)}")
    pairs = [[by_name[fold(name)] for name in pair] for pair in spec.cross]
    numbers = [column for column in found.columns if column.variable.levels is None]
    correlated = numbers if len(numbers) <= MAX_CORRELATED else []

    # The moments get twice as much as the histograms, quantiles, tails or correlations.
    share = purse.left / (1 + 4 * bool(numbers) + bool(correlated))
    asked = [[column] for column in found.columns] + pairs
    axes = [[column.axis(spec.bins) for column in columns] for columns in asked]
    counts = [np.maximum(table, 0).round() for table in survey.tables(purse, share, axes, False)]
    quantiles = _quantiles(purse, share, numbers, spec.quantiles)
    edges = {column: column.axis(spec.bins).edges.tolist() for column in numbers}
    means, spreads, mean_noise, std_noise, clipped = np.full((5, len(found.columns)), np.nan)
    pearson = np.empty((0, 0))
    if numbers:
        at = [column.place for column in numbers]
        clipped[at] = _widen(purse, share, numbers)
        means[at], spreads[at], mean_noise[at], std_noise[at] = _moments(purse, 2 * share, numbers)
        if correlated:  # A spread that noise made tiny would mute all other columns.
            units = np.hypot(spreads[at], std_noise[at])
            pearson = _correlations(purse.sum(_products, share, at, means[at], units))

    def described(column: survey.Column) -> Column:
        levels, histogram = column.variable.levels, counts[column.place]
        unknown = np.nan if levels or column.only_zeros else 1
        limits = {
            "mean_noise": mean_noise[column.place],
            "std_noise": std_noise[column.place],
            "low": column.low,
            "high": column.high,
            "clipped": clipped[column.place],
        }
        return Column(
            name=column.variable.name,
            kind=column.variable.kind,
            count=max(0, found.rows - int(histogram[0])),
            mean=means[column.place] * unknown,
            variance=spreads[column.place] ** 2 * unknown,
            quantiles=(quantiles.get(column, np.array(spec.quantiles)) * unknown).tolist(),
            edges=edges.get(column, []),
            levels=levels or [],
            histogram=histogram[1:].tolist(),
            limits={name: value * unknown for name, value in limits.items()},
        )

    return Description(
        **found.facts(),
        spec=spec,
        columns=[described(column) for column in found.columns],
        correlated=[each.variable.name for each in numbers] if correlated == numbers else None,
        pearson=pearson,
        crosses=[
            Cross(names=(a.variable.name, b.variable.name), counts=np.roll(table, -1, (0, 1)))
            for (a, b), table in zip(pairs, counts[len(found.columns) :], strict=True)
        ],
    )


def _quantiles(
    purse: Purse, share: float, columns: list[survey.Column], wanted: tuple[float, ...]
) -> dict[survey.Column, Floats]:
    """From counts in ranges that the survey says are evenly filled, and in a sliver at zero."""
    grids = []
    for column in columns:
        grid, sliver = column.grid(), _sliver(column)
        even = np.interp(np.linspace(0, 1, 25)[1:-1], np.r_[0, column.shares.cumsum()], grid)
        grids.append(np.unique(np.r_[grid[::4], even, np.clip([0, sliver], *grid[[0, -1]])]))
    axes = [[Axis(column=c.place, edges=g[1:-1])] for c, g in zip(columns, grids, strict=True)]
    found = {}
    for column, grid, counts in zip(
        columns, grids, survey.tables(purse, share, axes, False), strict=True
    ):
        shares = replace(column, counts=counts[1:]).shares
        values = np.interp(wanted, np.r_[0, shares.cumsum()], grid)
        found[column] = np.where((values >= 0) & (values <= _sliver(column)), 0, values)
    return found


def _sliver(column: survey.Column) -> float:
    return 1e-9 * (column.high - column.low)


def _ranges(columns: list[survey.Column]) -> tuple[list[int], Floats, Floats]:
    """Their places, middles and half widths."""
    low, high = np.array([(column.low, column.high) for column in columns], np.float64).T
    return [column.place for column in columns], (low + high) / 2, (high - low) / 2


def _widen(purse: Purse, share: float, columns: list[survey.Column]) -> list[int]:
    """Move found bounds out over the tails, and say how many rows still show beyond the bounds."""
    places, middles, halves = _ranges(columns)
    deviation, given = purse.deviation(share), set(map(fold, purse.privacy.bounds))
    tails, clipped = purse.sum(_tails, share, places, middles, halves) / deviation, []
    for column, half, sides in zip(columns, halves, tails, strict=True):
        if not column.only_zeros and fold(column.variable.name) not in given:
            below, above = map(survey.extent, sides)
            column.low -= half * (2**below - 1)
            column.high += half * (2**above - 1)
            sides[0, :below] = sides[1, :above] = 0
        clipped.append(round(deviation * sides[sides > survey.CLEAR - 1].sum()))
    return clipped


def _moments(purse: Purse, share: float, columns: list[survey.Column]) -> tuple[Floats, ...]:
    """Means, spreads, and about how far noise moves each."""
    places, middle, half = _ranges(columns)
    rows, first, second = purse.sum(_powers, share, places, middle, half)
    rows = np.maximum(rows, purse.deviation(share))
    mean = np.clip(first / rows, -1, 1)
    variance = np.clip((second / rows + 1) / 2 - mean**2, 1e-6, 1)
    spread, blur = np.sqrt(variance), purse.deviation(share) / rows
    wider = np.sqrt(variance + blur * (0.5 + 2 * np.abs(mean)))
    return (
        middle + half * mean,
        half * spread,
        half * blur * np.hypot(1, mean),
        half * (wider - spread),
    )


def _correlations(products: Floats) -> Floats:
    roots = np.sqrt(np.maximum(np.diag(products), 1e-9))
    pearson = np.clip((products + products.T) / 2 / np.outer(roots, roots), -1, 1)
    np.fill_diagonal(pearson, 1)
    return np.asarray(pearson)


@ALGORITHM.step
def _tails(site: Site, share: float, places: list[int], middle: Floats, half: Floats) -> Ints:
    """(columns, 2, doublings). A row's unit goes only to the columns in which it is far out,
    usually one, so a tail shows here that the survey missed.
    """
    z = (site.state.values[places] - middle.reshape(-1, 1)) / half.reshape(-1, 1)
    far = np.abs(z) > 1 + 1e-9
    cells = (2.0 ** np.arange(1, _DOUBLINGS)).searchsorted(np.abs(z)) + _DOUBLINGS * (z > 0)
    weights = clipping.whole(1.0 * far)
    counts = [np.bincount(*each, 2 * _DOUBLINGS) for each in zip(cells, weights, strict=True)]
    return noise.release(site, share, np.array(counts, np.int64).reshape(-1, 2, _DOUBLINGS))


@ALGORITHM.step
def _powers(site: Site, share: float, places: list[int], middle: Floats, half: Floats) -> Ints:
    sums = []
    for place, centre, reach in zip(places, middle, half, strict=True):
        values = site.state.values[place]
        z = np.clip((values[~np.isnan(values)] - centre) / reach, -1, 1)
        powers = np.array([np.ones_like(z), z, 2 * z**2 - 1]) / math.sqrt(3)
        sums.append(clipping.by_cell(powers, np.zeros(len(z), np.int64), 1, len(places)))
    return noise.release(site, share, np.hstack(sums))


@ALGORITHM.step
def _products(site: Site, share: float, places: list[int], means: Floats, spreads: Floats) -> Ints:
    """A row that is over twice as far out as is usual counts for less."""
    z = (site.state.values[places] - means.reshape(-1, 1)) / spreads.reshape(-1, 1)
    factor = clipping.factor(z / (2 * math.sqrt(len(places))))
    return noise.release(site, share, clipping.products(factor, factor))

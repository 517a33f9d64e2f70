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
from unpooled.specs import suggestion
from unpooled.tables.cells import fold
from unpooled.tasks import DescribePrivately

ALGORITHM = Algorithm(survey.STEPS)
_SURVEY_SHARE = 0.15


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

    # The moments get twice as much as the histograms, the quantiles or the correlations.
    share = purse.left / (1 + 3 * bool(numbers) + bool(correlated))
    asked = [[column] for column in found.columns] + pairs
    axes = [[column.axis(spec.bins) for column in columns] for columns in asked]
    counts = [np.maximum(table, 0).round() for table in survey.tables(purse, share, axes, False)]
    quantiles = _quantiles(purse, share, numbers, spec.quantiles)
    means, spreads = np.full((2, len(found.columns)), np.nan)
    pearson = np.empty((0, 0))
    if numbers:
        places = [column.place for column in numbers]
        low, high = np.array([(column.low, column.high) for column in numbers]).T
        means[places], spreads[places] = _moments(purse, 2 * share, places, low, high)
        if correlated:
            products = purse.sum(_products, share, places, means[places], spreads[places])
            pearson = _correlations(products)

    def described(column: survey.Column) -> Column:
        levels, histogram = column.variable.levels, counts[column.place]
        unknown = np.nan if levels or column.only_zeros else 1
        return Column(
            name=column.variable.name,
            kind=column.variable.kind,
            count=max(0, found.rows - int(histogram[0])),
            mean=means[column.place] * unknown,
            variance=spreads[column.place] ** 2 * unknown,
            quantiles=(quantiles.get(column, np.array(spec.quantiles)) * unknown).tolist(),
            edges=[] if levels else column.axis(spec.bins).edges.tolist(),
            levels=levels or [],
            histogram=histogram[1:].tolist(),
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
        grid, sliver = column.grid(), 1e-9 * (column.high - column.low)
        even = np.interp(np.linspace(0, 1, 25)[1:-1], np.r_[0, column.shares.cumsum()], grid)
        grids.append(np.unique(np.r_[grid[::4], even, np.clip([0, sliver], *grid[[0, -1]])]))
    axes = [[Axis(column=c.place, edges=g[1:-1])] for c, g in zip(columns, grids, strict=True)]
    found = {}
    for column, grid, counts in zip(
        columns, grids, survey.tables(purse, share, axes, False), strict=True
    ):
        shares = replace(column, counts=counts[1:]).shares
        found[column] = np.interp(wanted, np.r_[0, shares.cumsum()], grid)
    return found


def _moments(
    purse: Purse, share: float, places: list[int], low: Floats, high: Floats
) -> tuple[Floats, Floats]:
    middle, half = (low + high) / 2, (high - low) / 2
    rows, first, second = purse.sum(_powers, share, places, middle.tolist(), half.tolist())
    rows = np.maximum(rows, purse.deviation(share))
    mean = np.clip(first / rows, -1, 1)
    variance = np.clip((second / rows + 1) / 2 - mean**2, 1e-6, 1)
    return middle + half * mean, half * np.sqrt(variance)


def _correlations(products: Floats) -> Floats:
    roots = np.sqrt(np.maximum(np.diag(products), 1e-9))
    pearson = np.clip((products + products.T) / 2 / np.outer(roots, roots), -1, 1)
    np.fill_diagonal(pearson, 1)
    return np.asarray(pearson)


@ALGORITHM.step
def _powers(
    site: Site, share: float, places: list[int], middle: list[float], half: list[float]
) -> Ints:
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

"""The means and spreads of numeric columns, and which columns hardly vary."""

from collections.abc import Callable
from itertools import compress
from typing import NamedTuple

import numpy as np

from horizontal.columns import quantiles
from horizontal.columns.schema import Agreed
from horizontal.core import Algorithm, Silos, Site
from horizontal.partitions import additive
from unpooled.arrays import Flags, Floats, Ints
from unpooled.errors import DataError
from unpooled.tables import Table

STEPS = Algorithm(quantiles.STEPS)
_BLOCK_CELLS = 1 << 21
_LEAST_SCALE = 1e-30  # leaves a sum of floats nine digits


class Moments(NamedTuple):
    """Of the numeric columns that have at least `min_rows` values."""

    names: list[str]
    mean: Floats
    scale: Floats  # the mean distance from the mean: unlike a square, it is always in range
    varies: Flags  # some value parts it into two sides of `min_rows` rows or more
    above: Floats  # the share of its values that exceed the mean


def moments(silos: Silos, agreed: Agreed) -> Moments:
    numeric = [variable.name for variable in agreed.schema.variables if variable.levels is None]
    names = [name for name in numeric if agreed.present[name] >= silos.min_rows]
    rows = np.array([agreed.present[name] for name in names])
    mean = silos.sum(_totals, names) / rows
    distance, above = silos.sum(_distances, names, mean)
    varies = np.minimum(above, rows - above) >= silos.min_rows
    if doubtful := [name for name, sure in zip(names, varies, strict=True) if not sure]:
        varies[~varies] = [len(edges) > 0 for edges in quantiles.bin_edges(silos, doubtful, 32)]
    for name in compress(names, varies & (distance < rows * _LEAST_SCALE)):
        raise DataError(f"Column {name!r} varies by under {_LEAST_SCALE:.0e}. Rescale it.")
    return Moments(names, mean, np.where(distance > 0, distance / rows, 1), varies, above / rows)


def blocks(table: Table, columns: int) -> list[Table]:
    """The rows in pieces, so that an array of that many columns stays small."""
    size = _BLOCK_CELLS // max(columns, 1)
    starts = range(0, table.rows if columns else 0, size)
    return [table.take(np.arange(start, min(start + size, table.rows))) for start in starts]


def together(table: Table, count: int, flags: Callable[[Table], list[Flags]]) -> Ints:
    """For each pair of `count` flags, the rows that have both."""
    pairs = np.zeros((count, count), np.int64)
    for block in blocks(table, count):
        ones = np.array(flags(block), np.float32)  # exact within a block
        pairs += (ones @ ones.T).astype(np.int64)
    return pairs


@STEPS.step
@additive
def shared_gaps(site: Site, places: list[int]) -> Ints:
    """For each pair of these variables, the rows in which both are missing or rare."""
    variables = [site.state.schema.variables[place] for place in places]
    return together(
        site.table, len(places), lambda rows: [np.isnan(each.values(rows)) for each in variables]
    )


@STEPS.step
@additive
def powers(site: Site, names: list[str], mean: Floats, scale: Floats) -> Floats:
    """(2, columns): the sums of the standardised values, and of their squares."""
    sums = np.empty((2, len(names)))
    for place, name in enumerate(names):
        scaled = (site.table.numbers(name) - mean[place]) / scale[place]
        sums[:, place] = np.nansum(scaled), np.nansum(scaled**2)
    return sums


@STEPS.step
@additive
def _totals(site: Site, names: list[str]) -> Floats:
    return np.array([np.nansum(site.table.numbers(name)) for name in names])


@STEPS.step
@additive
def _distances(site: Site, names: list[str], means: Floats) -> tuple[Floats, Ints]:
    distance, above = np.empty(len(names)), np.empty(len(names), np.int64)
    for place, name in enumerate(names):
        centred = site.table.numbers(name) - means[place]
        distance[place], above[place] = np.nansum(np.abs(centred)), np.count_nonzero(centred > 0)
    return distance, above

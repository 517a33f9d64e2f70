"""Descriptive statistics of the pooled rows. None rests on fewer than `min_rows` of them."""

import math

import numpy as np

from horizontal import small_cells
from horizontal.columns import moments, quantiles, schema, usable_rows
from horizontal.columns.schema import Agreed
from horizontal.core import Algorithm, Silos, Site
from horizontal.partitions import additive
from unpooled.arrays import Flags, Floats, Ints
from unpooled.errors import SpecError
from unpooled.models.description import MAX_CORRELATED, Column, Cross, Description
from unpooled.models.schema import Variable
from unpooled.specs.base import suggestion
from unpooled.specs.summaries import Statistics
from unpooled.tables import Table
from unpooled.tables.cells import fold
from unpooled.tasks.horizontal import Describe

ALGORITHM = Algorithm(schema.STEPS, moments.STEPS, quantiles.STEPS)
MAX_CROSS_CELLS = 10_000


@ALGORITHM.driver
def describe(silos: Silos, task: Describe) -> Description:
    agreed = schema.agree_schema(silos, None)
    pairs = _pairs(task.spec, agreed.schema.names)
    found = moments.moments(silos, agreed)
    numeric = _numeric(silos, agreed, task.spec, found)
    columns = {
        variable.name: _column(silos, agreed, task.spec, variable).model_copy(
            update=numeric.get(variable.name)
        )
        for variable in agreed.schema.variables
    }
    columns = {name: _hide_few_gaps(silos, agreed.rows, each) for name, each in columns.items()}
    crosses = [_cross(silos, agreed.rows, columns[one], columns[other]) for one, other in pairs]

    names = [name for name, varies in zip(found.names, found.varies, strict=True) if varies]
    pearson = np.empty((0, 0))
    if len(names) <= MAX_CORRELATED:
        mean, scale, above = (each[found.varies] for each in (found.mean, found.scale, found.above))
        pearson = _pearson(silos, names, mean, scale, above)
        for cross in crosses:  # it would narrow down the withheld cells
            if np.isnan(cross.counts).any() and set(cross.names) <= set(names):
                one, other = map(names.index, cross.names)
                pearson[one, other] = pearson[other, one] = np.nan
    return Description(
        **agreed.facts(silos),
        spec=task.spec,
        columns=list(columns.values()),
        correlated=names if len(names) <= MAX_CORRELATED else None,
        pearson=pearson,
        crosses=crosses,
    )


def _pairs(spec: Statistics, names: list[str]) -> list[list[str]]:
    """Each pair once and in one order, since two patterns of withheld cells fill each other in."""
    by_folded = {fold(name): name for name in names}
    pairs = sorted({tuple(sorted(map(fold, pair))) for pair in spec.cross})
    for pair in pairs:
        for name in set(pair) - set(by_folded):
            raise SpecError(f"cross= names {name!r}, which is no column.{suggestion(name, names)}")
        if pair[0] == pair[1]:
            raise SpecError(f"cross= pairs {pair[0]!r} with itself. Use its histogram.")
    return [[by_folded[name] for name in pair] for pair in pairs]


def _column(silos: Silos, agreed: Agreed, spec: Statistics, variable: Variable) -> Column:
    """All that the schema already tells."""
    levels = dict(zip(variable.levels or [], agreed.level_rows.get(variable.name, []), strict=True))
    count = max(agreed.present[variable.name], sum(levels.values()))  # "NA" may be a level
    if levels and 0 < count - sum(levels.values()) < silos.min_rows:
        del levels[min(levels, key=levels.__getitem__)]  # or the rare ones' count would show
    other = count - sum(levels.values())
    return Column(
        name=variable.name,
        kind=variable.kind,
        count=None if 0 < count < silos.min_rows else count,
        mean=math.nan,
        variance=math.nan,
        quantiles=[math.nan] * len(spec.quantiles),
        edges=[],
        levels=list(levels),
        histogram=[*levels.values(), *([other] if other >= silos.min_rows else [])],
    )


def _hide_few_gaps(silos: Silos, rows: int, column: Column) -> Column:
    """Withhold the count, and the smallest bin, without which the others do not add up to it."""
    if not column.count or not 0 < rows - column.count < silos.min_rows:
        return column
    histogram = column.histogram.copy()
    histogram[histogram.index(min(filter(None, histogram)))] = None
    return column.model_copy(update={"count": None, "histogram": histogram})


def _numeric(
    silos: Silos, agreed: Agreed, spec: Statistics, found: moments.Moments
) -> dict[str, dict[str, object]]:
    names, mean, scale, varies, _ = found
    rows = np.array([agreed.present[name] for name in names])
    first, second = silos.sum(moments.powers, names, mean, scale)
    variance = np.maximum(second - first**2 / rows, 0) / np.maximum(rows - 1, 1) * scale**2
    ranked = quantiles.quantiles(silos, names, [0.001, 0.999, *spec.quantiles])
    grids = [_round_edges(low, high, spec.bins) for low, high in ranked[:, :2]]
    ends = np.cumsum([len(grid) + 1 for grid in grids], dtype=np.int64)
    counted = np.split(silos.sum(_histograms, names, grids), ends)

    described: dict[str, dict[str, object]] = {}
    for place, name in enumerate(names):
        counts = counted[place]
        starts = quantiles.well_filled(counts, np.flatnonzero(counts[1:]) + 1, silos.min_rows)
        # Where all but a few rows share one value, the mean tells theirs.
        few_differ = not varies[place] and variance[place] > (1e-14 * mean[place]) ** 2
        described[name] = {
            "mean": math.nan if few_differ else float(mean[place]),
            "variance": math.nan if few_differ else float(variance[place] * varies[place]),
            "quantiles": ranked[place, 2:].tolist(),
            "edges": grids[place][starts - 1].tolist(),
            "histogram": np.add.reduceat(counts, np.r_[0, starts]).tolist(),
        }
    return described


def _round_edges(low: float, high: float, bins: int) -> Floats:
    """About as many even steps of 1, 2 or 5 times a power of ten."""
    if not high > low:
        return np.empty(0)
    power = math.floor(math.log10(width := (high - low) / bins))
    step = next(step for step in (1, 2, 5, 10) if step * 10.0**power >= width / 1.5)
    first, last = (round(end / (step * 10.0**power)) for end in (low, high))
    return np.unique([float(f"{step * number}e{power}") for number in range(first, last + 1)])


def _pearson(silos: Silos, names: list[str], mean: Floats, scale: Floats, above: Floats) -> Floats:
    rows, (sums, squares, products) = silos.sum(_products, names, mean, scale)
    with np.errstate(all="ignore"):
        spread = squares - sums**2 / rows
        spread[spread < 1e-12 * squares] = np.nan
        pearson = (products - sums * sums.T / rows) / np.sqrt(spread * spread.T)

    # The correlation of two flags gives their whole table away. Of all columns with the same
    # scale and share above the mean, one of two values has the least variance.
    flags = np.flatnonzero(np.diag(squares / rows) * 4 * above * (1 - above) < 1 + 1e-6)
    cells = silos.sum(_flag_tables, [names[place] for place in flags], mean[flags])
    small = ((cells > 0) & (cells < silos.min_rows)).reshape(len(flags), 2, len(flags), 2)
    withheld = rows < silos.min_rows
    withheld[np.ix_(flags, flags)] |= small.any(axis=(1, 3))
    return np.where(withheld, np.nan, np.clip(pearson, -1, 1))


def _cross(silos: Silos, rows: int, down: Column, across: Column) -> Cross:
    shape = [len(each.histogram) + (each.count != rows) for each in (down, across)]
    if math.prod(shape) > MAX_CROSS_CELLS:
        raise SpecError(
            f"{down.name!r} by {across.name!r} has {math.prod(shape):,} cells: "
            f"the limit is {MAX_CROSS_CELLS:,}. Cross columns with fewer levels."
        )
    counts = silos.sum(_cross_counts, down, across)[: shape[0], : shape[1]]
    hidden = small_cells.withheld(counts, silos.min_rows)
    for lines, column in ((hidden, down), (hidden.T, across)):
        if None in column.histogram:  # or its cells would add up to it
            lines[column.histogram.index(None)] = True
    return Cross(names=(down.name, across.name), counts=np.where(hidden, np.nan, counts))


@ALGORITHM.step
@additive
def _histograms(site: Site, names: list[str], edges: list[Floats]) -> Ints:
    counts = [np.empty(0, np.int64)]
    for name, own in zip(names, edges, strict=True):
        values = site.table.numbers(name)
        bins = own.searchsorted(values[~np.isnan(values)], "right")
        counts.append(np.bincount(bins, minlength=len(own) + 1))
    return np.concatenate(counts)


@ALGORITHM.step
@additive
def _products(site: Site, names: list[str], mean: Floats, scale: Floats) -> tuple[Ints, Floats]:
    """For each pair x, y, over the rows that have both: their count, and Σx, Σx² and Σxy."""
    sums = np.zeros((4, len(names), len(names)))
    for block in moments.blocks(site.table, len(names)):
        x = (np.array([block.numbers(name) for name in names]) - mean[:, None]) / scale[:, None]
        present, x = 1.0 - np.isnan(x), np.nan_to_num(x)
        sums += present @ present.T, x @ present.T, x**2 @ present.T, x @ x.T
    return sums[0].astype(np.int64), sums[1:]


@ALGORITHM.step
@additive
def _flag_tables(site: Site, names: list[str], mean: Floats) -> Ints:
    def sides(rows: Table) -> list[Flags]:
        columns = zip(map(rows.numbers, names), mean, strict=True)
        return [side for values, at in columns for side in (values <= at, values > at)]

    return moments.together(site.table, 2 * len(names), sides)


@ALGORITHM.step
@additive
def _cross_counts(site: Site, down: Column, across: Column) -> Ints:
    shape = len(down.histogram) + 1, len(across.histogram) + 1
    cells = np.ravel_multi_index((_bins(site, down), _bins(site, across)), shape)
    return np.bincount(cells, minlength=math.prod(shape)).reshape(shape)


def _bins(site: Site, column: Column) -> Ints:
    """Each row's bin of the column's histogram, or one past the last where it is missing."""
    gaps, missing = usable_rows.gaps(site, column.name), len(column.histogram)
    if column.kind == "category":
        codes = Variable(name=column.name, kind="category", levels=column.levels).values(site.table)
        unnamed = np.where(gaps, missing, len(column.levels))
        return np.where(np.isnan(codes), unnamed, codes).astype(np.int64)
    bins = np.searchsorted(column.edges, site.table.numbers(column.name), "right")
    return np.where(gaps, missing, bins)

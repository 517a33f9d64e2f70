"""Pearson's r between the columns of different silos, by the cross products of least squares.

The steps are those of docs/protocols/screening.md.
"""

from collections.abc import Callable

import numpy as np

from unpooled.arrays import Floats, Record
from unpooled.errors import DataError
from unpooled.models.screening import Correlations
from unpooled.tables import Feature, Table
from unpooled.wire.codec import malformed
from vertical.linear.design import MAX_CELLS, MAX_ROWS, MAX_TERMS, rows_to_hide, singled_out
from vertical.linear.own import LeadingTerms
from vertical.linear.products import Sizes, cross_products
from vertical.linear.team import Team

_DIGITS = 4


class NumberColumns(Record):
    names: list[str]
    blanked: bool


class Widths(Record):
    columns: list[int]  # in the team's order


def correlate(
    team: Team,
    table: Table,
    features: list[Feature],
    min_rows: int,
    key_bits: tuple[int, int],
    progress: Callable[[int, int], None],
) -> Correlations | None:
    """`key_bits` has the job's size of key, and the least that this silo allows."""
    # 1. Standardise the columns of numbers, and name them to the label holder.
    names = [feature.name for feature in features if feature.levels is None]
    if team.leads:
        for link in team.partners:
            link.send(LeadingTerms(count=min(len(names), MAX_TERMS)))
    else:
        min_rows = rows_to_hide(team.leader.recv(LeadingTerms).count, table.rows, min_rows)
    own, columns = _standardised(table, names, min_rows)
    if team.leads:
        named = [own, *(link.recv(NumberColumns) for link in team.partners)]
        widths = [len(each.names) for each in named]
        for link in team.partners:
            link.send(Widths(columns=widths))
    else:
        team.leader.send(own)
        widths = team.leader.recv(Widths).columns
    if len(widths) != len(team.silos) or not all(0 < width <= MAX_TERMS for width in widths):
        raise malformed("A silo", Widths, "a number of columns is out of range")
    # 2. Open the mean products to the label holder.
    products = cross_products(team, Sizes(widths, *key_bits), columns, progress, rough=True)
    if not team.leads:
        return None
    silos = np.repeat(team.silos, widths)
    return Correlations(
        columns=[(s, name) for s, n in zip(team.silos, named, strict=True) for name in n.names],
        values=np.where(silos[:, None] == silos, np.nan, products.round(_DIGITS).clip(-1, 1)),
        blanked=[silo for silo, each in zip(team.silos, named, strict=True) if each.blanked],
    )


def _standardised(table: Table, names: list[str], min_rows: int) -> tuple[NumberColumns, Floats]:
    """A missing value counts as the mean. So does all of a row that the columns single out.

    Some combination of the correlations would otherwise be that row's values at another silo.
    """
    if len(names) > MAX_TERMS or table.rows > MAX_ROWS or len(names) * table.rows > MAX_CELLS:
        raise DataError(
            f"Correlations take {MAX_TERMS:,} columns a silo, {MAX_ROWS:,} rows, and "
            f"{MAX_CELLS:,} of their product. Exclude columns, or use fewer rows."
        )
    numbers = {name: table.numbers(name) for name in names}
    blanked = np.zeros(table.rows, np.bool_)
    while numbers := {name: x for name, x in numbers.items() if _varies(x, min_rows)}:
        # Twice, since a mean's rounding can be as large as the spread, and overflow a product.
        centred = (x - np.nanmean(x) for x in numbers.values())
        columns = np.nan_to_num([x - np.nanmean(x) for x in centred])
        columns /= columns.std(axis=1, keepdims=True)
        variances, directions = np.linalg.eigh(columns @ columns.T)
        real = variances > 1e-10 * table.rows
        basis = (directions[:, real] / np.sqrt(variances[real])).T @ columns
        exposed = singled_out(np.vstack([basis, np.full(table.rows, table.rows**-0.5)]), min_rows)
        if not exposed.any():
            return NumberColumns(names=list(numbers), blanked=bool(blanked.any())), columns
        if blanked[exposed].all() or (blanked | exposed).sum() > max(min_rows, table.rows / 5):
            raise DataError(
                "It has so many columns for so few rows that their correlations would tell of "
                "single rows. Exclude columns, or use more rows."
            )
        blanked |= exposed
        for values in numbers.values():
            values[exposed] = np.nan
    raise DataError(
        "It has no column of numbers that varies in enough rows. Categories have no correlation: "
        "see their weight of evidence."
    )


def _varies(values: Floats, min_rows: int) -> bool:
    counts = np.unique(values[~np.isnan(values)], return_counts=True)[1]
    return bool(counts.sum() - counts.max(initial=0) >= min_rows)

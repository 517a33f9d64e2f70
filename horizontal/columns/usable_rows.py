"""Which rows train. Those without weight, and if asked those with gaps, are set aside.

The rest are counted only once flags have shown that enough silos hold them.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from horizontal import partitions
from horizontal.columns import column_kinds, exposure
from horizontal.core import Algorithm, Silos, Site
from horizontal.partitions import whole_silo
from horizontal.sums import roster
from unpooled.arrays import Flags, Floats, Ints
from unpooled.errors import DataError
from unpooled.models.schema import Kind
from unpooled.tables import Table
from unpooled.tables.cells import level
from unpooled.tables.target import read_weights

STEPS = Algorithm(column_kinds.STEPS, exposure.STEPS)
MAX_VALUE = 1e30  # leaves room for sums over rows


class Counts(NamedTuple):
    rows: int  # that train
    held_rows: int
    dropped_rows: int


def choose_rows(
    silos: Silos, names: list[str], kinds: list[Kind], blanks: Flags, complete: bool
) -> Counts:
    active, holding, training = silos.sum(
        _choose_rows, names, kinds, blanks, complete, silos.enough_rows
    )
    if silos.data.holdout is not None and not (holding and training):
        raise DataError(
            f"holdout= picks {'all' if holding else 'none'} of the rows. "
            "Choose another share or date."
        )
    if active < silos.min_silos:
        raise DataError(
            f"Only {active} silos have {silos.enough_rows} or more rows left to use, and their "
            f"policies ask for {silos.min_silos}. Hold out fewer rows, check the weights, or "
            "exclude the columns with many gaps."
        )
    rows, held, dropped, flags = silos.sum(_count_rows, silos.enough_rows)
    exposure.check(silos, names, flags)
    return Counts(rows, held, dropped)


def in_range(table: Table, name: str) -> Floats:
    values = table.numbers(name)
    fault = f"a value beyond ±{MAX_VALUE:.0e}"
    table.refuse(np.abs(values) > MAX_VALUE, name, fault, "Rescale it, or empty those cells.")
    return values


def gaps(site: Site, name: str) -> Flags:
    """The training rows with no value. A rare level is no gap."""
    return np.isnan(_cells(site, name))


def _cells(site: Site, name: str) -> Floats:
    """Numbers, or places among the silo's own levels. NaN in the gaps."""
    if (blanks := site.state.blanks.get(name)) is None:
        return in_range(site.table, name)
    words, places = site.table.levels(name)
    return np.array([np.nan if word in blanks else at for at, word in enumerate(words)])[places]


@STEPS.step
@whole_silo
def _choose_rows(
    site: Site, names: list[str], kinds: list[Kind], blanks: Flags, complete: bool, enough: int
) -> tuple[bool, bool, bool]:
    words = column_kinds.accept(site, names, kinds, blanks)
    outlines = partitions.each(site, partial(_keep_rows, names, words, complete))
    site.state.outlines = list(map(exposure.joined, zip(*outlines, strict=True)))
    rows, held, dropped = partitions.total(site, _rows)
    return rows >= enough, held > 0, rows + dropped > 0


def _keep_rows(
    names: list[str], blanks: dict[str, set[str]], complete: bool, site: Site
) -> list[exposure.Outline]:
    table, site.state.blanks = site.table, blanks
    kept = (
        read_weights(table, site.data) > 0 if site.state.weighted else np.ones(table.rows, np.bool_)
    )
    for name in names if complete else ():
        kept &= ~gaps(site, name)
    if not kept.all():
        site.table = table.take(np.flatnonzero(kept))
    site.state.dropped = table.rows - site.table.rows
    return [_outline(site, name) for name in names]


def _rows(site: Site) -> tuple[int, int, int]:
    return site.table.rows, site.held.rows, site.state.dropped


def _outline(site: Site, name: str) -> exposure.Outline:
    cells, constant = _cells(site, name), None
    missing = np.count_nonzero(np.isnan(cells))
    if missing < len(cells) and (least := float(np.nanmin(cells))) == np.nanmax(cells):
        is_category = name in site.state.blanks
        constant = site.table.levels(name)[0][int(least)] if is_category else level(least)
    return exposure.Outline(len(cells) - int(missing), int(missing), constant)


@STEPS.step
@whole_silo
def _count_rows(site: Site, enough: int) -> tuple[int, int, int, Ints]:
    counts = partitions.total(site, _rows)
    roster.remember_part(site.job, site.data, counts[0] > 0)
    return *counts, exposure.flags(site.state.outlines, enough)

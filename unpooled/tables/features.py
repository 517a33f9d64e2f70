"""Which columns a model may learn from, and as what."""

import re
from collections.abc import Iterable

import numpy as np

from unpooled.arrays import Floats
from unpooled.errors import DataError
from unpooled.specs.data import Data, Vertical
from unpooled.tables.cells import MANY, MISSING, fold, missing_levels
from unpooled.tables.column import Column
from unpooled.tables.table import Feature as Feature
from unpooled.tables.table import Table

MAX_LEVELS = 255
_MOST_NAMED = 10

_SAVED_INDEX = re.compile(r"unnamed: 0(\.\d+)?|__index_level_\d+__", re.IGNORECASE)
_UNNAMED = re.compile(r"unnamed: \d+", re.IGNORECASE)
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|key|no|nr|number)\W*$|^id[\W_])|[a-z]I[dD]$")


def feature_names(table: Table, data: Data) -> list[str]:
    """Every column that has no other role, in an order that does not depend on the file's."""
    roles = [data.label, data.weight, data.offset, *data.exclude]
    roles += data.id_columns if isinstance(data, Vertical) else ()
    roles.append(data.holdout[0] if isinstance(data.holdout, tuple) else None)
    names = []
    for name in set(table.names) - table.header.select(roles):
        if _SAVED_INDEX.fullmatch(name):
            continue
        if not _UNNAMED.fullmatch(name):
            names.append(name)
        elif not MISSING.issuperset(table.column(name).levels[0]):
            raise DataError(
                f"Column {table.header.places[name] + 1} has values but no name. Keep one header "
                f"row that names every column, or add {name!r} to exclude=."
            )
    return sorted(names, key=lambda name: (fold(name), name))


def learn_features(
    table: Table, names: Iterable[str], categorical: Iterable[str] = (), min_rows: int = 10
) -> list[Feature]:
    """Levels come from this table's rows; a column's type, from all rows of its source."""
    codes = table.header.select(categorical)
    features, ids = [], []
    for name in names:
        column = table.column(name)
        declared = column.name in codes
        typed = None if declared or column.is_text else column.quantities
        if typed is None:
            looks_like_id = not declared and _mostly_distinct(column)
        else:
            looks_like_id = typed.kind == "number" and _serial_numbers(name, typed.values)
        if looks_like_id:
            ids.append(repr(name))
            continue
        levels = None if typed else _common_levels(table, name, min_rows)
        features.append(Feature(name=name, levels=levels))
    if ids:
        raise DataError(
            f"Column {ids[0]} looks like an id or free text, from which a model learns "
            "nothing that holds for new rows. Name it in exclude=."
            + f" The same goes for {', '.join(ids[1:_MOST_NAMED])}."
            * (len(ids) > 1)
        )
    return features


def _common_levels(table: Table, name: str, min_rows: int) -> list[str]:
    levels, places = table.levels(name)
    counts = np.bincount(places, minlength=len(levels))
    missing = missing_levels(set(levels))
    counts[[level in missing for level in levels]] = 0
    commonest = np.argsort(-counts, kind="stable")[:MAX_LEVELS]
    return sorted(levels[place] for place in commonest if counts[place] >= max(min_rows, 1))


def _mostly_distinct(column: Column) -> bool:
    levels, places = column.levels
    counts = np.bincount(places)[[level not in MISSING for level in levels]]
    return bool(len(counts) > max(MANY, counts.sum() / 2))


def _serial_numbers(name: str, values: Floats) -> bool:
    """Whole numbers that are named like an id, or never repeat where measurements would."""
    if (values[:100] != np.floor(values[:100]))[np.isfinite(values[:100])].any():
        return False
    values = np.sort(values[np.isfinite(values)])
    if len(values) <= MANY or (values != np.floor(values)).any():
        return False
    distinct = 1 + np.count_nonzero(np.diff(values))
    if _ID_NAME.search(name):
        return bool(distinct > max(MANY, len(values) / 2))
    lowest, highest = (f"{value:.0f}" for value in values[[0, -1]])
    unix_times = len(highest) in (10, 13, 16, 19) and lowest[0] == highest[0] == "1"
    account_numbers = len(lowest) == len(highest) >= 9 and values[0] > 0 and not unix_times
    repeats_by_chance = len(values) ** 2 / (2 * (values[-1] - values[0] + 1))
    return bool(distinct == len(values) and (account_numbers or repeats_by_chance > MANY))

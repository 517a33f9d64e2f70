"""Which rows are kept out of training, whatever their order and whoever holds them."""

import contextlib
import zlib
from collections.abc import Iterable

import numpy as np

from unpooled.arrays import Flags, Floats, Words
from unpooled.errors import DataError
from unpooled.specs.data import Data, Vertical
from unpooled.tables.cells import NO_NUMBER, day_number, fold
from unpooled.tables.features import feature_names
from unpooled.tables.ids import IdKey
from unpooled.tables.table import Table


def held_out(table: Table, data: Data, seed: int) -> Flags:
    if data.holdout is None:
        return np.zeros(table.rows, np.bool_)
    if isinstance(data.holdout, tuple):
        name, first_day = data.holdout
        typed = table.column(name).quantities
        if typed is None or typed.kind != "date":
            raise DataError(f"The holdout column {name!r} must hold dates, like 2024-01-31.")
        return table.complete(name, "date") >= day_number(first_day)
    from unpooled.learning.packing import draw  # numba is slow to import, and analysts need none

    if isinstance(data, Vertical):
        keys = id_keys(table, IdKey.of(data))
    else:
        keys = np.zeros(table.rows, np.uint64)
        roles = table.header.select([data.label, data.weight, data.offset])
        codes = table.header.select(data.categorical)
        for name in [*feature_names(table, data), *roles]:
            as_levels = name in codes or name == table.find(data.label or "")
            keys += draw(_cell_keys(table, name, as_levels), _checksums([fold(name)])[0])
    return draw(keys, np.uint64(seed)) < data.holdout * 2.0**64


def id_keys(table: Table, key: IdKey) -> Words:
    """A word for each row, from which its draws are made."""
    return _checksums(table.ids(key).to_pylist())


def _cell_keys(table: Table, name: str, as_levels: bool) -> Words:
    """Zero where missing. The same number has the same key in a column of numbers or of words."""
    if not as_levels and table.column(name).quantities is not None:
        return _number_keys(table.numbers(name))
    levels, places = table.levels(name)
    keys = _checksums(levels)
    for place, word in enumerate(levels):
        with contextlib.suppress(ValueError):
            keys[place] = 0 if word in NO_NUMBER else _number_keys(np.array([float(word)]))[0]
    return keys[places]


def _number_keys(numbers: Floats) -> Words:
    return np.where(np.isnan(numbers), 0, ~(numbers + 0.0).view(np.uint64))  # -0.0 + 0.0 is 0.0


def _checksums(words: Iterable[str]) -> Words:
    """Not a secret, and a collision only puts two rows on the same side."""
    return np.fromiter(map(zlib.crc32, map(str.encode, words)), np.uint64)

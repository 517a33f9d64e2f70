"""Sums of whole numbers that one row moves by at most UNIT, in length, whatever its cells hold.

Rows are rounded before they are added, so that the sums are exact up to 2²⁹ rows.
"""

import math

import numpy as np

from unpooled.arrays import Floats, Ints

UNIT = 2**24
_ROOT = math.isqrt(UNIT)
_HUGE = 1e100
_INSIDE = 1 - 1e-9  # covers the rounding of a length


def whole(vectors: Floats, unit: float = UNIT) -> Floats:
    """Each column cut to a length of at most 1, in whole multiples of 1/unit. NaN counts as 0."""
    vectors = np.where(np.isnan(vectors), 0, np.clip(vectors, -_HUGE, _HUGE))
    lengths = np.sqrt(np.square(vectors).sum(axis=0))
    return np.asarray(np.trunc(vectors * (unit * _INSIDE / np.maximum(lengths, 1))))


def by_cell(vectors: Floats, cells: Ints, size: int, tables: int = 1) -> Ints:
    """(entries, size): each row's vector goes to its cell. That many `tables` share the UNIT."""
    entries = whole(vectors, UNIT / math.sqrt(tables))
    return np.array([np.bincount(cells, entry, size) for entry in entries], np.int64)


def factor(vectors: Floats) -> Floats:
    """For `products`."""
    return whole(vectors, _ROOT)


def products(left: Floats, right: Floats) -> Ints:
    """Of two `factor`s, the sum of each row's outer product."""
    return np.asarray(left @ right.T).astype(np.int64)

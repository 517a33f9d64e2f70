"""Cuckoo hashing into three tables, with no stash: each item gets a bin to itself."""

import numpy as np

from unpooled.arrays import Ints, Octets, Words
from unpooled.errors import DataError
from unpooled.jit import kernel

TABLES = 3
EMPTY = -1
NO_FIT = (
    "The ids did not fit their hash tables, which befalls distinct ids in under one job of a "
    "trillion. Run the job again."
)


def table_size(items: int) -> int:
    """Enough bins, in whole words of 64, that the items fit but for a chance under 2⁻⁴⁰.

    A union bound, which the tests work out, needs 4/3 bins an item, and more for small sets.
    """
    return 64 * (4 * items // (3 * TABLES * 64) + 4)


def candidates(hashes: Words, size: int) -> Ints:
    """From a random word for each item and table, the item's bin in that table."""
    return (hashes % np.uint64(size)).view(np.int64)


def place(bins: Ints, size: int) -> Ints:
    """The item in each bin, or EMPTY: (TABLES, size). `bins` holds each item's candidates."""
    items = np.full((TABLES, size), EMPTY)
    if not _insert(bins, items, np.zeros(items.shape, np.uint8)):
        raise DataError(NO_FIT)
    return items


@kernel
def _insert(bins: Ints, items: Ints, distances: Octets) -> bool:
    """Local search (Khosla, ESA 2013): `distances` bounds from below the moves to a free bin.

    It gives up only on an item that no chain of under 255 moves can make room for.
    """
    for new in range(len(bins)):
        item = new
        while item != EMPTY:
            table, nearest, next_nearest = 0, 255, 255
            for other in range(TABLES):
                distance = distances[other, bins[item, other]]
                next_nearest = min(next_nearest, max(nearest, distance))
                table, nearest = other if distance < nearest else table, min(nearest, distance)
            if nearest == 255:
                return False
            slot = bins[item, table]
            distances[table, slot] = min(next_nearest + 1, 255)
            evicted = items[table, slot] if nearest else EMPTY
            items[table, slot], item = item, evicted
    return True

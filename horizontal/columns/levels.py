"""The common levels of columns, without anyone learning a rare one or who holds which.

1. Silos count their rows by the leading bits of each level's tag. The driver splits the ranges
   that hold `min_rows` rows, down to the last bit.
2. Each silo sends its count times the letters of those levels. The total, divided by the known
   count, spells the level.
"""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from horizontal.columns.tags import tags
from horizontal.core import Algorithm, Silos, Site
from horizontal.partitions import each, whole_silo
from unpooled.arrays import Ints
from unpooled.errors import DataError, StoppedError
from unpooled.tables.cells import NO_NUMBER
from unpooled.tables.column import Column
from unpooled.tables.features import MAX_LEVELS

STEPS = Algorithm()
_MOST = MAX_LEVELS + len(NO_NUMBER)  # some may turn out to mean missing
_KEY_BITS = 48  # of a tag, below its column's number
_WAYS = 16
_SHORT = 16  # bytes; longer levels take another round
_MOST_LETTERS = 1 << 25


class _Held(NamedTuple):
    """A silo's levels, in the order of their keys."""

    keys: Ints
    rows: Ints
    words: list[bytes]


def common_levels(
    silos: Silos, names: Sequence[str], as_written: Sequence[str] = ()
) -> list[dict[str, int]]:
    """Rows by level, commonest first, for `names`; then by exact spelling, for `as_written`."""
    found: list[dict[str, int]] = [{} for _ in (*names, *as_written)]
    if not found:
        return []
    silos.broadcast(_tag, list(names), list(as_written))
    keys, rows = _common_keys(silos, len(found))
    columns = keys >> _KEY_BITS
    least = [np.sort(rows[columns == column])[-_MOST:][:1].sum() for column in range(len(found))]
    kept = rows >= np.array(least)[columns]
    words = _spell(silos, keys[kept], rows[kept], np.full(kept.sum(), _SHORT))
    for fewer, word, column in sorted(zip(-rows[kept], words, columns[kept], strict=True)):
        found[column][word] = -int(fewer)
    return found


def _common_keys(silos: Silos, columns: int) -> tuple[Ints, Ints]:
    """1. With their rows.

    A sum that showed early that a range holds one level would save rounds. But a silo that
    colludes with the driver could subtract its own part from it, and find a rare level's tag.
    """
    start, width = np.arange(columns) << _KEY_BITS, 1 << _KEY_BITS
    while True:
        width //= _WAYS
        counts = silos.sum(_count, start, width)
        cell, part = np.nonzero(counts >= silos.min_rows)
        start = start[cell] + part * width
        if width == 1 or not len(start):
            return start, counts[cell, part]


def _spell(silos: Silos, keys: Ints, rows: Ints, room: Ints) -> list[str]:
    """2. With so much `room` for each level, or else again with enough."""
    lengths, letters = silos.sum(_letters, keys, room)
    if ((lengths := _divide(lengths, rows)) > room).any():
        return _spell(silos, keys, rows, lengths)
    words = np.split(_divide(letters, rows.repeat(room)).astype(np.uint8), room.cumsum())
    return [word[:length].tobytes().decode() for word, length in zip(words, lengths, strict=False)]


def _divide(totals: Ints, counts: Ints) -> Ints:
    if (totals % counts).any():
        raise StoppedError("Two levels drew the same random tag. Run the job again.")
    return totals // counts


@STEPS.step
@whole_silo
def _tag(site: Site, names: list[str], as_written: list[str]) -> None:
    held = Counter[tuple[int, str]]()
    for found in each(site, partial(_count_levels, names, as_written)):
        for number, counts in enumerate(found):
            held.update({(number, level): count for level, count in counts.items()})
    tagged = tags(site, [f"{number} {level}" for number, level in held]).view(np.int64)
    columns = np.array([number for number, _ in held], np.int64)
    keys = columns << _KEY_BITS | tagged % (1 << _KEY_BITS)
    order, words = keys.argsort(), [level.encode() for _, level in held]
    rows = np.fromiter(held.values(), np.int64)[order]
    site.state.levels = _Held(keys[order], rows, [words[at] for at in order])


def _count_levels(names: list[str], as_written: list[str], part: Site) -> list[dict[str, int]]:
    def counted(levels: list[str], places: Ints) -> dict[str, int]:
        counts = zip(levels, np.bincount(places).tolist(), strict=False)
        return {level: count for level, count in counts if count}

    def spelt(column: Column) -> dict[str, int]:
        if isinstance(column.content, np.ndarray):
            return {}
        return counted(column.distinct[0].to_pylist(), part.table.pick(column.distinct[1]))

    found = [counted(*part.table.levels(name)) for name in names]
    return found + [spelt(part.table.column(name)) for name in as_written]


@STEPS.step
@whole_silo
def _count(site: Site, start: Ints, width: int) -> Ints:
    """From each start, the rows in sixteen ranges of that width."""
    held: _Held = site.state.levels
    bounds = held.keys.searchsorted(start[:, None] + np.arange(_WAYS + 1) * width)
    return np.diff(np.append(0, held.rows.cumsum())[bounds])


@STEPS.step
@whole_silo
def _letters(site: Site, keys: Ints, room: Ints) -> tuple[Ints, Ints]:
    """The length and the first letters of its level of each key, times that level's rows."""
    if np.abs(room, dtype=np.float64).sum() > _MOST_LETTERS:
        raise DataError(
            f"The common levels of all columns hold over {_MOST_LETTERS:,} bytes of text. "
            "Exclude the columns of long texts."
        )
    held: _Held = site.state.levels
    first, beyond = held.keys.searchsorted([keys, keys + 1])
    words = [held.words[at] if at < to else b"" for at, to in zip(first, beyond, strict=True)]
    rows = np.append(held.rows, 0)[np.where(first < beyond, first, -1)]
    padded = b"".join(word.ljust(size)[:size] for word, size in zip(words, room, strict=True))
    lengths = np.fromiter(map(len, words), np.int64)
    return rows * lengths, rows.repeat(room) * np.frombuffer(padded, np.uint8)

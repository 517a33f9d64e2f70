"""The common levels of columns, without anyone learning a rare one or who holds which.

1. Silos count their rows by each level's tag, and the driver narrows down on the common tags.
2. Each silo sends its count times the letters of those levels. The total, divided by the known
   count, spells the level.
"""

from collections import Counter
from collections.abc import Sequence
from functools import partial

import numpy as np

from horizontal.columns import counting
from horizontal.columns.tags import tags
from horizontal.core import Algorithm, Silos, Site
from horizontal.partitions import each, whole_silo
from unpooled.arrays import Floats, Ints
from unpooled.errors import StoppedError
from unpooled.tables.cells import NO_NUMBER
from unpooled.tables.column import Column
from unpooled.tables.features import MAX_LEVELS

STEPS = Algorithm(counting.STEPS)
_MOST = MAX_LEVELS + len(NO_NUMBER)  # some may turn out to mean missing


def common_levels(
    silos: Silos, names: Sequence[str], as_written: Sequence[str] = ()
) -> list[dict[str, int]]:
    """Rows by level, commonest first, for `names`; then by exact spelling, for `as_written`."""
    columns = len(names) + len(as_written)
    if not columns:
        return []
    silos.broadcast(_tag, list(names), list(as_written))
    cells = counting.survey(silos, columns, lambda cells: cells.rows > 0)
    cells = cells.where(cells.rows >= silos.min_rows)
    least = [np.sort(part.rows)[-_MOST:][:1].sum() for part in cells.by_column(columns)]
    cells = cells.where(cells.rows >= np.array(least)[cells.column])

    lengths = _divide(silos.sum(_lengths, cells.low), cells.rows)
    letters = _divide(silos.sum(_letters, cells.low, lengths), np.repeat(cells.rows, lengths))
    words = np.split(letters.astype(np.uint8), np.cumsum(lengths))[:-1]
    spelt = [word.tobytes().decode() for word in words]
    found: list[dict[str, int]] = [{} for _ in range(columns)]
    for fewer, word, column in sorted(zip(-cells.rows, spelt, cells.column, strict=True)):
        found[column][word] = -int(fewer)
    return found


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
    tagged = tags(site, [f"{number} {level}" for number, level in held])
    tag_of = dict(zip(held, tagged.tolist(), strict=True))
    site.state.levels = {tag_of[key]: (key[1].encode(), count) for key, count in held.items()}

    def sort(part: Site) -> None:
        part.state.sorted = []
        for number, counts in enumerate(vars(part.state).pop("level_counts")):
            own = np.array([tag_of[number, level] for level in counts])
            order = own.argsort()
            part.state.sorted.append(own[order].repeat(np.fromiter(counts.values(), int)[order]))

    each(site, sort)


def _count_levels(names: list[str], as_written: list[str], part: Site) -> list[dict[str, int]]:
    def counted(levels: list[str], places: Ints) -> dict[str, int]:
        counts = zip(levels, np.bincount(places).tolist(), strict=False)
        return {level: count for level, count in counts if count}

    def spelt(column: Column) -> dict[str, int]:
        if isinstance(column.content, np.ndarray):
            return {}
        return counted(column.distinct[0].to_pylist(), part.table.pick(column.distinct[1]))

    found = [counted(*part.table.levels(name)) for name in names]
    found += [spelt(part.table.column(name)) for name in as_written]
    part.state.level_counts = found
    return found


@STEPS.step
@whole_silo
def _lengths(site: Site, common: Floats) -> Ints:
    held = [site.state.levels.get(tag, (b"", 0)) for tag in common]
    return np.array([count * len(word) for word, count in held], np.int64)


@STEPS.step
@whole_silo
def _letters(site: Site, common: Floats, lengths: Ints) -> Ints:
    held = [site.state.levels.get(tag, (b"", 0)) for tag in common]
    padded = (word.ljust(size)[:size] for (word, _), size in zip(held, lengths, strict=True))
    counts = np.array([count for _, count in held], np.int64)
    return np.asarray(np.frombuffer(b"".join(padded), np.uint8) * np.repeat(counts, lengths))

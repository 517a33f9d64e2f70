"""A silo's rows, in its own process or in parts on the workers of its cluster.

An algorithm goes to the cluster only if each of its steps is marked `@additive` or `@whole_silo`.
Any other gets the whole table in the silo's process. See docs/cluster.md.
"""

import operator
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial, reduce, wraps
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar, cast

import numpy as np
import pyarrow as pa

from horizontal.core import Algorithm, Site
from unpooled import cluster, kept
from unpooled.arrays import Floats, Ints
from unpooled.errors import DataError
from unpooled.job import Job
from unpooled.source import Source, digest_of, unchanged
from unpooled.specs.data import Horizontal
from unpooled.tables import Table, held_out, read
from unpooled.tables.arrow import Texts, take
from unpooled.tables.cells import Marks, Quantities
from unpooled.tables.column import Column
from unpooled.tables.folders import Share
from unpooled.tables.sources import shares_of
from unpooled.tables.table import Header
from unpooled.threads import side_by_side

R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])

_marked: set[Callable[..., Any]] = set()


@dataclass
class _Part:
    """A worker's Site. Its job has only `me`, `silos` and `policy`: no links and no files."""

    job: Any
    data: Horizontal
    table: Table
    held: Table = field(init=False)
    state: SimpleNamespace = field(default_factory=SimpleNamespace)

    require = Site.require


@dataclass
class _Parts:
    """Stands where a Site's tables would be."""

    residents: list[cluster.Resident[Any]]

    def each(self, work: Callable[[Any], R]) -> list[R]:
        return side_by_side(lambda part: part.run(work), self.residents)


def additive(step: F) -> F:
    """Marks a step that runs on each part, and whose results add up to what all rows would give.

    So it has no flag, threshold, rounding or noise of the whole silo, and uses no link or file.
    """

    @wraps(step)
    def on_parts(site: Site, /, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(site.table, _Parts):
            return step(site, *args, **kwargs)
        return total(site, lambda part: on_parts(part, *args, **kwargs))

    return whole_silo(cast(F, on_parts))


def whole_silo(step: F) -> F:
    """Marks a step that runs once, and reaches rows and their state only by `each` or `total`."""
    _marked.add(step)
    return step


def each(site: Site, work: Callable[[Site], R]) -> list[R]:
    """By part. With no cluster, the site is its own one part. `work` must not refer to `site`."""
    return site.table.each(work) if isinstance(site.table, _Parts) else [work(site)]


def total(site: Site, work: Callable[[Site], R]) -> R:
    """Over the parts, of None, a number, an array or a tuple of those."""

    def add(one: Any, other: Any) -> Any:
        if isinstance(one, tuple):
            return tuple(map(operator.add, one, other))
        return None if one is None else one + other

    with np.errstate(all="ignore"):
        return reduce(add, each(site, work))


def unmarked(algorithm: Algorithm) -> list[str]:
    return [name for name, step in algorithm.steps.items() if step.function not in _marked]


def open_rows(job: Job, data: Horizontal, seed: int, algorithm: Algorithm) -> tuple[Table, Table]:
    """A Site's `table` and `held`."""
    source = job.source(data.dataset)
    if unmarked(algorithm) or not Path(source).is_dir() or not cluster.workers():
        return _hold_out(kept.table(source), data, seed)
    columns = getattr(source, "columns", None)
    known = SimpleNamespace(me=job.me, silos=job.silos, policy=job.policy)
    with unchanged(source):
        loaders = [
            partial(_load, known, data, share, columns, list(map(digest_of, share.rows)))
            for share in shares_of(Path(source).absolute(), cluster.workers())
        ]
    parts = _Parts(cluster.settle(loaders))
    for name in sorted(set().union(*parts.each(_text_columns))):
        _type_alike(parts, name)

    def hold_out(part: _Part) -> None:
        part.table, part.held = _hold_out(part.table, data, seed)

    parts.each(hold_out)
    return cast(Table, parts), cast(Table, parts)


def for_typing(site: Site, name: str, as_levels: bool) -> Table:
    """A table in which that column has the type and levels that it has over all of the silo's rows.

    From a cluster, only the column's different cells and their counts are fetched.
    """
    if not isinstance(site.table, _Parts):
        return site.table
    column = _joined(name, site.table.each(partial(_cells, name, as_levels)))
    return Table(Header([name]), {name: column}, len(column.content))


def _hold_out(table: Table, data: Horizontal, seed: int) -> tuple[Table, Table]:
    held = held_out(table, data, seed)
    training = table.take(np.flatnonzero(~held)) if held.any() else table
    return training, table.take(np.flatnonzero(held))


def _load(
    job: Any, data: Horizontal, share: Share, columns: tuple[str, ...] | None, digests: list[str]
) -> _Part:
    with ExitStack() as reading:
        for file, digest in zip(share.rows, digests, strict=True):
            try:
                reading.enter_context(unchanged(Source(file, None, digest)))
            except DataError as error:
                raise DataError(
                    f"{share.folder.name} differs between the silo and a worker of its cluster. "
                    "Its operator must give them the same files, at the same path.",
                    detail=f"{file}: {error}",
                ) from None
        return _Part(job, data, read(Source(share.folder, columns), share=share))


def _text_columns(part: _Part) -> set[str]:
    data, header = part.data, part.table.header
    day = data.holdout[0] if isinstance(data.holdout, tuple) else None
    unused = header.select(data.exclude) - header.select(
        [data.label, data.weight, data.offset, day]
    )
    columns = part.table.columns.items()
    return {name for name, each in columns if not isinstance(each.content, np.ndarray)} - unused


def _type_alike(parts: _Parts, name: str) -> None:
    """Whether text means numbers or dates, and which, is decided over all parts."""
    cells = parts.each(partial(_cells, name, True))
    column, counts = _joined(name, cells), [count for _, count in cells]
    try:
        typed = column.quantities
    except DataError as error:  # it counts only if the job wants the column's numbers
        parts.each(partial(_adopt, name, error))
        return
    ends = np.cumsum(np.concatenate(counts))
    lasts = np.split(ends - 1, np.cumsum(list(map(len, counts)))[:-1])
    for part, last in zip(parts.residents, lasts, strict=True):
        part.run(partial(_adopt, name, typed and typed._replace(values=typed.values[last])))


def _adopt(name: str, typed: Quantities | DataError | None, part: _Part) -> None:
    """`typed` has a value for each of the part's different cells."""
    column = part.table.columns[name]
    if isinstance(typed, DataError):
        part.table.columns[name] = replace(column, fault=typed)
    else:
        column.quantities = typed and typed._replace(values=typed.values[column.distinct[1]])


def _cells(name: str, as_levels: bool, part: _Part) -> tuple[Floats | Texts, Ints]:
    """The different ones, and their counts. One fraction shows that numbers are no ids."""
    column = part.table.column(name)
    if not isinstance(numbers := column.content, np.ndarray):
        return column.distinct[0], np.bincount(column.distinct[1])
    fractions = numbers[numbers > np.floor(numbers)]
    return np.unique(
        numbers if as_levels or not len(fractions) else fractions[:1], return_counts=True
    )


def _joined(name: str, cells: list[tuple[Floats | Texts, Ints]]) -> Column:
    different, counts = zip(*cells, strict=True)
    if len({isinstance(part, np.ndarray) for part in different}) > 1:
        raise DataError(
            f"Column {name!r} has whole numbers beyond 2⁵³ in only some files. "
            "Save it as text, or name it in exclude=."
        )
    places = np.repeat(np.arange(sum(map(len, counts))), np.concatenate(counts))
    if isinstance(different[0], np.ndarray):
        return Column(name, np.concatenate(different)[places], Marks(), False)
    return Column(name, take(pa.concat_arrays(different), places), Marks(), False)

"""Which rows a scoring job scores, for any vertical model: the ids, the alignment and the cap."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
import pyarrow.compute as pc
from nacl.exceptions import CryptoError

from unpooled import kept
from unpooled.arrays import Floats, Ints
from unpooled.chosen_ids import IdRows, unpack
from unpooled.errors import PolicyError, SpecError
from unpooled.job import Job
from unpooled.tables import IdKey, Table
from unpooled.tables.arrow import take, to_numpy
from unpooled.tables.ids import clean
from unpooled.tasks.vertical import Score, Scores
from unpooled.threads import side_by_side
from unpooled.wire.link import Link
from vertical.matching import alignment

R = TypeVar("R")

_PARTS, _MOST_PATHS = 4, 1 << 18


def label_holder(
    job: Job,
    task: Score,
    partners: list[str],
    key: IdKey,
    columns: list[str],
    *,
    offset: str | None,
    outputs: int,
    means: Callable[[list[Link], Table, Floats], Floats],
) -> Scores:
    """`means` gets the matched rows and their offsets, and gives (outputs, rows).

    Like a partner's `serve`, it is not called if none of some chosen ids is matched.
    """
    links = links_to(job, partners)
    table = _table(job, task, key, [*columns, offset] if offset else columns)
    if task.ids is None:
        ids, places = _spellings(table, key), np.arange(table.rows)
    else:
        # The analyst has the ids. Without them, a copied request tells its copier of none.
        ids, (table, places) = [], _choose(table, key, _open(job, task.ids, key))
    job.progress("aligning", 0, 1)
    rows = alignment.label_holder(links, table.ids(key), min_rows=_least(task)).rows
    check_cap(job, len(rows))
    values = np.full((table.rows + 1, outputs), np.nan)
    if len(rows):
        table, offsets = table.take(rows), np.zeros(len(rows))
        if offset:
            offsets = table.numbers(offset)
            table.refuse(np.isnan(offsets), offset, "a missing offset", "Fill those rows.")
        values[rows] = means(links, table, offsets).T
    return Scores(ids=ids, values=values[places])


def partner(
    job: Job,
    task: Score,
    leader: str,
    key: IdKey,
    columns: list[str],
    serve: Callable[[Link, Table], object],
) -> None:
    (link,) = links_to(job, [leader])
    table = _table(job, task, key, columns)
    rows = alignment.partner(link, table.ids(key), min_rows=_least(task))
    check_cap(job, len(rows))
    if len(rows):
        serve(link, table.take(rows))


def in_parts(
    links: list[Link], rows: int, trees: int, score: Callable[[list[Link], slice], R]
) -> list[R]:
    """Many rows go in parts, on lanes of their own, so that one sends while another waits."""
    if rows * trees <= _MOST_PATHS or rows < _PARTS:
        return [score(links, slice(0, rows))]

    def part(number: int) -> R:
        lanes = [link.lane(f"part-{number}") for link in links]
        return score(lanes, slice(rows * number // _PARTS, rows * (number + 1) // _PARTS))

    return side_by_side(part, range(_PARTS))


def progress_of(job: Job, part: slice) -> Callable[[int, int], None]:
    """The first part speaks for all."""
    return lambda done, total: None if part.start else job.progress("scoring", done, total)


def links_to(job: Job, silos: list[str]) -> list[Link]:
    """To the others among a model's silos, which must all be in the job."""
    if absent := sorted(set(silos) - set(job.silos)):
        raise SpecError(f"The model needs {' and '.join(absent)} too: use the silos that fit it.")
    return [job.links.to(silo) for silo in silos if silo != job.me]


def _open(job: Job, sealed: bytes, key: IdKey) -> IdRows:
    try:
        return unpack(job.unseal(sealed), key.columns)
    except CryptoError:
        raise PolicyError(
            "The chosen ids are not sealed to its key. Compare the analyst's pin with it."
        ) from None


def _spellings(table: Table, key: IdKey) -> list[str] | IdRows:
    spelt: list[list[str]] = [table.column(name).id_cells.to_pylist() for name in key.columns]
    return spelt[0] if len(spelt) == 1 else list(zip(*spelt, strict=True))


def _choose(table: Table, key: IdKey, asked: IdRows) -> tuple[Table, Ints]:
    """The rows asked for, each once, and each id's place among them, or the place after them."""
    wanted = key.join(list(map(clean, key.columns, zip(*asked, strict=True))))
    own = table.ids(key)
    rows = np.flatnonzero(to_numpy(pc.is_in(own, wanted)))
    place_of = {text: place for place, text in enumerate(take(own, rows).to_pylist())}
    return table.take(rows), np.array([place_of.get(x, len(rows)) for x in wanted.to_pylist()])


def _table(job: Job, task: Score, key: IdKey, columns: list[str]) -> Table:
    return kept.table(job.source(task.dataset), key.columns, [*key.columns, *columns])


def _least(task: Score) -> int:
    """Whole tables with no id in common are a mistake. For chosen ids that is an answer."""
    return 1 if task.ids is None else 0


def check_cap(job: Job, rows: int) -> None:
    if rows > job.policy.max_rows_scored:
        raise PolicyError(
            f"Its policy lets a job score {job.policy.max_rows_scored:,} rows, and this one has "
            "more. Choose fewer, as with ids=, or ask its operator to raise `max_rows_scored`."
        )

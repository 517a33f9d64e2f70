"""Products of one silo's columns with another's vectors, by private sums.

Whoever opens such a sum first adds noise, far too small to move a fit. Otherwise its low bits could
give away one row: where a column is ±512 in all others, the sum mod 512 rests on that row alone.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import numpy as np

from unpooled.arrays import Floats, Ints, Record, Words
from unpooled.crypto.encrypted_columns import UNIT_BITS, on_grid, reach
from unpooled.threads import in_background, side_by_side
from unpooled.wire.link import Link
from vertical.linear.team import Team
from vertical.packed_products import Layout, of_columns, of_vectors
from vertical.private_sums import BinHolder, VectorHolder, column_holder, vector_holder
from vertical.shares import open_to, opened, random_share

_UNIT = 2.0**UNIT_BITS
_VECTOR_BITS, _ROUGH_BITS = 22, 10
_ROUGH_ROWS = 1 << 15  # from here, rounding and noise move a mean product by about 10⁻⁵
_LOOSE_ROWS = 4096  # the largest numbers, whose errors would be too few to cancel
_PROGRESS_LANE = "multiplied"
_CHUNK_BYTES = 1 << 16  # the relay passes on whole chunks, and each step waits for the last


class Sizes(NamedTuple):
    widths: list[int]  # columns, in the team's order
    key_bits: int
    min_key_bits: int


class Multiplied(Record):
    """A partner's work since its last such message, which fails to leave if the job has ended."""

    count: int


class Gradients:
    """Xᵀr for each silo's own columns X, from the pair's shares of r."""

    def __init__(
        self, vectors: VectorHolder | None, owners: list[Link], sums: dict[Link, BinHolder]
    ) -> None:
        self._vectors, self._owners, self._sums = vectors, owners, sums

    def of(self, columns: Ints, share: Words | None) -> Floats:
        """In the unit of the shares, which only the pair have."""

        def serve() -> None:
            if self._vectors and share is not None:
                for link, sums in zip(self._owners, self._vectors.shares(share[None]), strict=True):
                    open_to(link, "gradient", _blurred(sums[0], reach(len(share))))

        serving = in_background(serve)  # two long sends would wait for each other
        own = np.zeros(len(columns), np.uint64)
        if share is not None:
            own = np.einsum("cr,r->c", columns.view(np.uint64), share)
        for link, sums in self._sums.items():
            own = opened([link], "gradient", own + sums.shares(1)[0])
        serving.result()
        return np.asarray(own.view(np.int64) / _UNIT)


def rounded(columns: Floats) -> Ints:
    return np.array([on_grid(column * _UNIT) for column in columns])


@contextmanager
def gradients(team: Team, sizes: Sizes, columns: Ints, steps: int) -> Iterator[Gradients]:
    with ExitStack() as stack:
        vectors, owners, sums = None, [], {}
        others = [place for place in range(len(team.silos)) if place != team.place]
        if team.place < 2:
            owners = [_lane(team, place, team.place) for place in others]
            for link in owners:
                link.chunk_bytes = _CHUNK_BYTES
            cells = [sizes.widths[place] for place in others]
            vectors = stack.enter_context(
                vector_holder(
                    owners,
                    rows=columns.shape[1],
                    cells=cells,
                    vectors=steps,
                    key_bits=sizes.key_bits,
                    columns=True,
                )
            )
        for link in (_lane(team, place, place) for place in others if place < 2):
            sums[link] = stack.enter_context(
                column_holder(link, columns, vectors=steps, min_key_bits=sizes.min_key_bits)
            )
        yield Gradients(vectors, owners, sums)
        # All lanes end in one flight, and not each after the last has been answered.
        if vectors:
            vectors.batches.stop()
        for holder in sums.values():
            holder.end_lane()


def cross_products(
    team: Team,
    sizes: Sizes,
    columns: Floats,
    progress: Callable[[int, int], None],
    *,
    rough: bool = False,
) -> Floats:
    """At the label holder, the mean product of each column with each of another silo.

    Each column has mean 0, and a root mean square of up to 1. Earlier silos' columns are the
    vectors. A later one's are taken twice: on the grid, and then what that left over. If `rough`,
    and over many rows, both are rounded at random and taken once, as the errors then cancel.
    """
    widths, rows, me = sizes.widths, columns.shape[1], team.place
    once = rough and rows >= _ROUGH_ROWS
    layout = Layout(rows, _ROUGH_BITS, 1, _LOOSE_ROWS) if once else Layout(rows, _VECTOR_BITS, 2)
    ends = np.cumsum(widths)
    spans = [slice(end - width, end) for end, width in zip(ends, widths, strict=True)]
    share, random = np.zeros((ends[-1], ends[-1]), np.uint64), np.random.default_rng()

    def dither() -> Floats | float:
        return random.random(rows) - 0.5 if once else 0

    def as_columns() -> None:
        digits = np.empty((layout.digits * len(columns), rows), np.int64)
        for at, column in enumerate(columns):
            for digit in digits[at :: len(columns)]:
                digit[:] = on_grid(column * _UNIT, dither(), layout.loose)
                column = column * _UNIT - digit
        lane = team.leader.lane(_PROGRESS_LANE)
        for early in range(me):
            share[spans[early], spans[me]] = of_columns(
                _lane(team, early, early),
                layout,
                digits,
                widths[early],
                sizes.min_key_bits,
                lambda count: lane.send(Multiplied(count=count)),
            )

    def as_vectors() -> None:
        scale, later = 2.0**layout.vector_bits, range(me + 1, len(widths))
        vectors = np.array([np.rint(c * scale + dither()).astype(np.int64) for c in columns])
        links = [_lane(team, late, me) for late in later]
        found = of_vectors(links, layout, vectors, widths[me + 1 :], sizes.key_bits)
        share[spans[me], ends[me] :] = np.hstack(found)

    spare = 64 - layout.bits  # shares are opened in the top of a word, which gives them a sign
    if not team.leads:
        as_columns()
        if me + 1 < len(widths):
            as_vectors()
        for held in (share[: spans[me].start, spans[me]], share[spans[me], ends[me] :]):
            held[:] = _blurred(held, layout.vector_reach)
        open_to(team.leader, "cross products", share << spare)
        return np.empty(0)
    duties: list[Callable[[], None]] = [as_vectors, lambda: _follow(team, sizes, layout, progress)]
    side_by_side(lambda duty: duty(), duties)
    whole = opened(team.partners, "cross products", share << spare).view(np.int64) >> spare
    silo = np.repeat(np.arange(len(widths)), widths)
    upper = np.where(silo[:, None] < silo, whole, 0) / layout.unit
    return np.asarray(upper + upper.T)


def _follow(team: Team, sizes: Sizes, layout: Layout, progress: Callable[[int, int], None]) -> None:
    """Report the partners' work in hundredths, until it is all done."""
    due = [
        sum(layout.multiplications(sizes.key_bits, early, width) for early in sizes.widths[:late])
        for late, width in enumerate(sizes.widths)
    ]
    total, telling = sum(due), threading.Lock()

    def follow(place: int) -> None:
        while due[place] > 0:
            count = team.link(place).lane(_PROGRESS_LANE).recv(Multiplied).count
            with telling:
                due[place] -= min(max(count, 1), due[place])
                progress(100 * (total - sum(due)) // total, 100)

    progress(0, 100)
    side_by_side(follow, range(1, len(due)))


def _lane(team: Team, peer: int, vector_holder: int) -> Link:
    return team.link(peer).lane(f"vectors-{vector_holder}")


def _blurred(share: Words, size: int) -> Words:
    """`size` is a power of two, and no smaller than any factor that the receiver has in the sum."""
    return (
        share + (random_share(share.shape, np.uint64) & np.uint64(2 * size - 1)) - np.uint64(size)
    )

"""Products of one silo's columns with another's vectors, by private sums.

Whoever opens such a sum first adds noise, far too small to move a fit. Otherwise its low bits could
give away one row: where a column is ±512 in all others, the sum mod 512 rests on that row alone.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import numpy as np

from unpooled.arrays import Floats, Ints, Words
from unpooled.crypto.encrypted_columns import UNIT_BITS, on_grid, reach
from unpooled.threads import in_background
from unpooled.wire.link import Link
from vertical.linear.team import Team
from vertical.private_sums import BinHolder, VectorHolder, column_holder, vector_holder
from vertical.shares import open_to, opened, random_share

_UNIT = 2.0**UNIT_BITS
_VECTOR_BITS = 22
_CHUNK_BYTES = 1 << 16  # the relay passes on whole chunks, and each step waits for the last


class Sizes(NamedTuple):
    widths: list[int]  # columns, in the team's order
    key_bits: int
    min_key_bits: int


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


def cross_products(team: Team, sizes: Sizes, columns: Floats) -> Floats:
    """At the label holder, the mean product of each column with each of another silo.

    No column's root mean square is over 1. Earlier silos' columns are the vectors. A later one's
    are taken twice: on the grid, and then what that left over.
    """
    widths, rows, me = sizes.widths, columns.shape[1], team.place
    ends = np.cumsum(widths)
    spans = [slice(end - width, end) for end, width in zip(ends, widths, strict=True)]
    share = np.zeros((ends[-1], ends[-1]), np.uint64)

    def keep(early: int, late: int, halves: Words) -> None:
        coarse, fine = np.hsplit(halves, 2)
        share[spans[early], spans[late]] = (coarse << UNIT_BITS) + fine

    for early in range(me):
        coarse = rounded(columns)
        both = np.vstack([coarse, rounded(columns * _UNIT - coarse)])
        link, count = _lane(team, early, early), widths[early]
        with column_holder(link, both, vectors=count, min_key_bits=sizes.min_key_bits) as sums:
            keep(early, me, sums.shares(count))
    if later := range(me + 1, len(widths)):
        words = np.rint(columns * 2.0**_VECTOR_BITS).astype(np.int64).view(np.uint64)
        with vector_holder(
            [_lane(team, late, me) for late in later],
            rows=rows,
            cells=[2 * widths[late] for late in later],
            vectors=len(words),
            key_bits=sizes.key_bits,
            columns=True,
        ) as vectors:
            for late, halves in zip(later, vectors.shares(words), strict=True):
                keep(me, late, halves)
    if not team.leads:
        blur = reach(rows) << _VECTOR_BITS - UNIT_BITS
        open_to(team.leader, "cross products", _blurred(share, blur))
        return np.empty(0)
    upper = opened(team.partners, "cross products", share).view(np.int64)
    silo = np.repeat(np.arange(len(widths)), widths)
    upper = np.where(silo[:, None] < silo, upper, 0) / (2.0**_VECTOR_BITS * _UNIT**2 * rows)
    return np.asarray(upper + upper.T)


def _lane(team: Team, peer: int, vector_holder: int) -> Link:
    return team.link(peer).lane(f"vectors-{vector_holder}")


def _blurred(share: Words, size: int) -> Words:
    """`size` is a power of two, and no smaller than any factor that the receiver has in the sum."""
    return (
        share + (random_share(share.shape, np.uint64) & np.uint64(2 * size - 1)) - np.uint64(size)
    )

"""Agree on the rows that all silos have, and on one order for them that tells nothing.

The label holder learns which of its ids each partner has, and a partner which of its rows are
used. The steps are those of docs/protocols/alignment.md. Ids come as an Arrow array of strings,
normalised, distinct and without nulls.
"""

import secrets
from collections.abc import Callable
from dataclasses import dataclass
from typing import NoReturn

import numpy as np
import pyarrow as pa
from pydantic import Field

from unpooled.arrays import HalfWords, Ints, Record
from unpooled.crypto.aes import KEY_BYTES
from unpooled.crypto.shuffle import secret_order
from unpooled.errors import DataError, OverlapError
from unpooled.tables.arrow import take
from unpooled.threads import in_background, side_by_side
from unpooled.wire.codec import malformed
from unpooled.wire.link import Link
from vertical.matching import id_forms, intersection, membership

MAX_IDS = 50_000_000


class LabelHolderIds(Record):
    count: int = Field(ge=0, le=MAX_IDS)
    hash_key: bytes = Field(min_length=KEY_BYTES, max_length=KEY_BYTES)


class PartnerIds(Record):
    count: int = Field(ge=0, le=MAX_IDS)
    min_rows: int


class RowsToUse(Record):
    positions: HalfWords  # in the partner's shuffled list; none if the rows are too few
    too_few: bool = False


@dataclass(frozen=True)
class Alignment:
    rows: Ints  # the label holder's row numbers, in the agreed order
    sizes: dict[str, int]  # each partner's number of ids


def label_holder(
    links: list[Link],
    ids: pa.Array,
    arrange: Callable[[Ints], Ints] = lambda rows: rows,
    *,
    min_rows: int,
) -> Alignment:
    """`arrange` reorders the shuffled row numbers. The partners see the order that it returns."""
    _check_size(ids)
    # 1. Exchange sizes, and a fresh key under which both hash their ids.
    key = secrets.token_bytes(KEY_BYTES)
    for link in links:
        link.send(LabelHolderIds(count=len(ids), hash_key=key))
    # 2 to 5. Intersect with each partner. The tables are made during the first transfers.
    few = len(ids) <= membership.MOST_IDS
    tables = None if few else in_background(lambda: intersection.make_tables(ids, key))
    partners = {link: link.recv(PartnerIds) for link in links}

    def find(link: Link) -> Ints:
        if tables is None:
            return membership.find(link, ids, key, partners[link].count)
        return intersection.find(link, tables, partners[link].count)

    positions = dict(zip(links, side_by_side(find, links), strict=True))
    shared = {link: positions[link] != intersection.ABSENT for link in links}
    common = np.flatnonzero(np.all(list(shared.values()), axis=0))
    needed = max(min_rows, *(terms.min_rows for terms in partners.values()))
    if len(common) < needed:
        _explain(ids, {link: int(shared[link].sum()) for link in links}, needed)
    # 6. Name the rows in a fresh order, since files are often sorted by outcome.
    rows = arrange(common[secret_order(len(common))])

    def name_rows(link: Link) -> None:
        link.chunk_bytes //= 4  # the relay passes on only whole ones, and nothing else is under way
        link.send(RowsToUse(positions=positions[link][rows].astype(np.uint32)))
        link.chunk_bytes *= 4

    side_by_side(name_rows, links)
    return Alignment(rows, {link.peer: terms.count for link, terms in partners.items()})


def partner(link: Link, ids: pa.Array, *, min_rows: int) -> Ints:
    """This party's row numbers, in the agreed order."""
    _check_size(ids)
    # 1. Exchange sizes.
    link.send(PartnerIds(count=len(ids), min_rows=min_rows))
    theirs = link.recv(LabelHolderIds)
    # 2 to 5. One order serves all three tables, so a position does not tell in which the label
    # holder put the id. That would depend on its other ids, and on the order of its file.
    if theirs.count > membership.MOST_IDS:
        groups = intersection.group_count(theirs.count)
        listing = in_background(lambda: intersection.make_listing(ids, theirs.hash_key, groups))
        intersection.answer(link, listing, theirs.count)
        order = listing.result().rows.ravel()
    else:
        order = secret_order(len(ids))
        membership.answer(link, take(ids, order), theirs.hash_key, theirs.count)
    # 6. Learn which rows are used.
    named = link.recv(RowsToUse, positions=(None,))
    positions = named.positions
    if named.too_few:
        # 7. The label holder ends the job with the cause, and that ends this wait.
        link.send(id_forms.describe(ids))
        link.recv(RowsToUse)
        raise malformed(link.peer, RowsToUse, "the alignment has already failed")
    if (positions >= len(order)).any() or ((rows := order[positions]) >= len(ids)).any():
        raise malformed(link.peer, RowsToUse, "a position is out of range")
    if (np.bincount(positions) > 1).any():
        raise malformed(link.peer, RowsToUse, "a position is repeated")
    if len(positions) < min_rows:
        raise OverlapError(
            f"{link.peer} asks to use fewer than {min_rows:,} rows, the least that this silo "
            "allows. Use tables that have more ids in common."
        )
    return rows


def _explain(ids: pa.Array, shared: dict[Link, int], needed: int) -> NoReturn:
    """7. Every party reads this error, so it gives no count that is under the minimum."""
    own, findings = id_forms.describe(ids), []
    for link, count in shared.items():
        if count < needed:
            link.send(RowsToUse(positions=np.empty(0, np.uint32), too_few=True))
            overlap = f"fewer than the {needed:,} ids needed" if count else "no id"
            findings.append(f"The label holder and {link.peer} have {overlap} in common.")
            findings.append(id_forms.likely_cause(own, link.peer, link.recv(id_forms.IdForm)))
    finding = " ".join(filter(None, findings)) or (
        f"Each partner shares enough ids with the label holder, but fewer than the {needed:,} "
        "needed are common to all."
    )
    raise OverlapError(
        f"{finding} Check that the id columns name the same people and are written the same way. "
        'Where they differ only in these, give normalise=["case", "punctuation", "zeros"].'
    )


def _check_size(ids: pa.Array) -> None:
    if len(ids) > MAX_IDS:
        raise DataError(
            f"The table has {len(ids):,} ids, and alignment takes at most {MAX_IDS:,}. "
            "Use a part of it."
        )

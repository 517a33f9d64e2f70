"""Weight of evidence: how each column's bins divide the label holder's two classes.

One private sum counts both classes in a partner's unnamed bins. The label holder merges bins until
each hides a person, and only those are named. The steps are those of docs/protocols/screening.md.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from unpooled.arrays import Flags, Floats, Ints, Octets, Record, Words
from unpooled.errors import DataError
from unpooled.learning.binning import MAX_BINS, MISSING, Binning, learn_binning
from unpooled.learning.histograms import bin_sums
from unpooled.models.screening import ColumnEvidence
from unpooled.policy import Policy
from unpooled.tables import Feature, Table
from unpooled.wire.codec import malformed
from unpooled.wire.link import Link
from vertical.banding import merge_small
from vertical.private_sums import bin_holder, vector_holder


class BinsOffer(Record):
    ordered: list[list[bool]]  # by column and bin: whether it is a range of numbers
    min_rows: int


class CountsShare(Record):
    sums: Words


class Merged(Record):
    groups: list[list[int]]  # by column and bin


class BinNames(Record):
    columns: list[tuple[str, list[str]]]


class _Column(NamedTuple):
    feature: Feature
    edges: Floats
    merged: Ints  # from the binning's bins to those that are counted
    ordered: Flags
    bins: Octets


def label_holder(
    links: list[Link],
    me: str,
    table: Table,
    features: list[Feature],
    y: Floats,
    *,
    max_bin: int,
    key_bits: int,
    min_rows: int,
    progress: Callable[[int, int], None],
) -> list[ColumnEvidence]:
    # 1. Learn the shape of each partner's bins.
    offers = [_receive_offer(link) for link in links]
    min_rows = max(min_rows, *(offer.min_rows for offer in offers))
    if min(y.sum(), len(y) - y.sum()) < min_rows:
        raise DataError(
            f"A class has fewer than {min_rows:,} training rows, the least that the silos allow "
            "in a bin. Use larger tables, or hold out fewer rows."
        )
    # 2. Count both classes in each, as the two halves of a word.
    words = np.uint64(1) << 32 * y[None].astype(np.uint64)
    cells = [sum(map(len, offer.ordered)) for offer in offers]
    with vector_holder(
        links, rows=len(y), cells=cells, vectors=1, key_bits=key_bits, progress=progress
    ) as sums:
        shares = sums.shares(words)

    found = []
    for column in (_bin(table, feature, max_bin, min_rows) for feature in features):
        (own,) = bin_sums(column.bins[:, None], np.array([len(column.ordered)]), words)
        groups, counts = _merge(own, column.ordered, min_rows)
        found.append(_evidence(me, column.feature.name, _names(column, groups), counts))
    for link, offer, share in zip(links, offers, shares, strict=True):
        (total,) = share + link.recv(CountsShare, sums=share.shape).sums
        by_column = np.split(total, np.cumsum([len(bins) for bins in offer.ordered])[:-1])
        # 3. Merge bins until each has enough of both classes.
        merges = [
            _merge(part, np.array(ordered), min_rows)
            for part, ordered in zip(by_column, offer.ordered, strict=True)
        ]
        link.send(Merged(groups=[groups.tolist() for groups, _ in merges]))
        # 4. Learn what the merged bins are called.
        named = link.recv(BinNames).columns
        if [len(names) for _, names in named] != [len(counts) for _, counts in merges]:
            raise malformed(link.peer, BinNames, "it does not name the merged bins")
        for (name, names), (_, counts) in zip(named, merges, strict=True):
            found.append(_evidence(link.peer, name, names, counts))
    return found


def partner(
    link: Link, table: Table, features: list[Feature], max_bin: int, policy: Policy
) -> None:
    # 1. Offer bins of at least `min_rows` rows each.
    columns = [_bin(table, feature, max_bin, policy.min_rows) for feature in features]
    link.send(BinsOffer(ordered=[c.ordered.tolist() for c in columns], min_rows=policy.min_rows))
    # 2. Open the counts to the label holder.
    bins, sizes = np.column_stack([c.bins for c in columns]), [len(c.ordered) for c in columns]
    with bin_holder(
        link, bins, np.array(sizes), vectors=1, min_key_bits=policy.min_key_bits
    ) as sums:
        share = sums.shares(1)
    link.send(CountsShare(sums=share))
    # 3. Learn which bins are merged, and 4. name them.
    merged = link.recv(Merged).groups
    if list(map(len, merged)) != sizes or any({*g} != {*range(len({*g}))} for g in merged):
        raise malformed(link.peer, Merged, "it does not group this silo's bins")
    names = [_names(c, np.array(groups)) for c, groups in zip(columns, merged, strict=True)]
    link.send(BinNames(columns=list(zip((f.name for f in features), names, strict=True))))


def _bin(table: Table, feature: Feature, max_bin: int, min_rows: int) -> _Column:
    values = table.values(feature)
    if feature.levels is None:
        binning = Binning(edges=_rounded(learn_binning(values, max_bin).edges, values, min_rows))
    else:
        binning = learn_binning(values, max_bin, len(feature.levels))
    bins, ranges = binning.apply(values), np.full(binning.bin_count, feature.levels is None)
    ranges[MISSING] = False
    merged = merge_small(np.bincount(bins, minlength=len(ranges))[:, None], ranges, min_rows)
    ordered = np.bincount(merged, ranges) > 0
    return _Column(feature, binning.edges, merged, ordered, merged.astype(np.uint8)[bins])


def _rounded(edges: Floats, values: Floats, min_rows: int) -> Floats:
    """An edge may be one person's value: take the roundest number among its neighbours'."""
    ranked = np.sort(values[~np.isnan(values)])
    rounded = []
    for edge, place in zip(edges, ranked.searchsorted(edges), strict=True):
        low, high = ranked.take([place - min_rows // 2 - 1, place + min_rows // 2], mode="clip")
        forms = (float(f"{edge:.{digits}e}") for digits in range(17))
        rounded.append(next(form for form in forms if low < form <= high))
    return np.unique(rounded)


def _merge(words: Words, ordered: Flags, min_rows: int) -> tuple[Ints, Ints]:
    """Each bin's group, and each group's negatives and positives."""
    counts = np.column_stack([words & 0xFFFFFFFF, words >> 32]).astype(np.int64)
    groups = merge_small(counts, ordered, min_rows)
    return groups, np.array([counts[groups == g].sum(axis=0) for g in range(groups.max() + 1)])


def _names(column: _Column, groups: Ints) -> list[str]:
    """A group names missing values even if there are none, so that no name tells of a few."""
    levels, bounds, names = column.feature.levels, [-np.inf, *column.edges, np.inf], []
    for group in range(groups.max() + 1):
        members = np.flatnonzero(groups[column.merged] == group)
        places = members[members != MISSING] - 1
        if levels is not None:
            parts = sorted(levels[place] for place in places)
        elif len(places):
            parts = [f"[{bounds[places[0]]:.15g}, {bounds[places[-1] + 1]:.15g})"]
        else:
            parts = []
        rest = "missing" if levels is None else "missing or rare"
        names.append(", ".join([*parts, f"({rest})"] if MISSING in members else parts))
    return names


def _evidence(silo: str, column: str, names: list[str], counts: Ints) -> ColumnEvidence:
    negatives, positives = counts.T.tolist()
    return ColumnEvidence(
        silo=silo, column=column, bins=names, negatives=negatives, positives=positives
    )


def _receive_offer(link: Link) -> BinsOffer:
    offer = link.recv(BinsOffer)
    if not offer.ordered or not all(0 < len(bins) <= MAX_BINS for bins in offer.ordered):
        raise malformed(link.peer, BinsOffer, "a bin count is out of range")
    return offer

import hashlib
import math

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binom
from support import Transcripts, run_pair, unpack_bits

from unpooled.crypto import bits, extension
from unpooled.crypto.aes import Aes
from unpooled.errors import DataError, OverlapError, ProtocolError
from unpooled.threads import in_background
from unpooled.wire.codec import encode
from unpooled.wire.link import Link
from unpooled.wire.memory import run_parties
from vertical.matching import alignment, cuckoo, id_forms, intersection
from vertical.matching.alignment import LabelHolderIds, PartnerIds, RowsToUse


def named(numbers, form="customer-{:06}"):
    return [form.format(number) for number in numbers]


def align(own, *others, observe=lambda *_: None, min_rows=1, partner_min_rows=1, **options):
    """The label holder's Alignment, then each partner's rows."""
    partners = {f"p{number}": ids for number, ids in enumerate(others)}

    def label_holder(links):
        ids, to_partners = pa.array(own, pa.string()), list(map(links.to, partners))
        return alignment.label_holder(to_partners, ids, min_rows=min_rows, **options)

    def partner(links):
        ids = pa.array(partners[links.me], pa.large_string())
        return alignment.partner(links.to("bank"), ids, min_rows=partner_min_rows)

    roles = {"bank": label_holder, **dict.fromkeys(partners, partner)}
    return list(run_parties(roles, observe).values())


def check_exact(own, *others):
    result, *partner_rows = align(own, *others)
    agreed = [own[row] for row in result.rows]
    assert sorted(agreed) == sorted(set(own).intersection(*others))
    for ids, rows in zip(others, partner_rows, strict=True):
        assert [ids[row] for row in rows] == agreed
    assert list(result.sizes.values()) == list(map(len, others))


@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(st.lists(st.text(max_size=40), min_size=3, max_size=60, unique=True), st.randoms())
def test_any_text_aligns_as_sets_intersect(ids, random):
    own, other = ([ids[0], *random.sample(ids[1:], len(ids) // 2)] for _ in range(2))
    check_exact(own, other[::-1])


@pytest.mark.parametrize(("own", "other"), [(1, 1), (1, 70_000), (70_000, 1), (160_000, 160_000)])
def test_sets_of_any_size(own, other):
    check_exact(named(range(own)), named(reversed(range(other))))


@pytest.fixture
def small_groups(monkeypatch):
    monkeypatch.setattr(intersection, "GROUP_IDS", 100)


def test_groups_serve_partners_of_any_size(small_groups):
    check_exact(named(range(450)), named(range(0, 3000, 2)), named([0, 2, 3]))


def test_several_partners_get_the_rows_that_all_have():
    check_exact(named(range(900)), named(range(0, 2000, 2)), named(range(0, 600, 3)))


def test_near_misses_do_not_match():
    long = "x" * 10_000
    check_exact(["007", "a", long + "1", "é", "same"], ["7", "a\0", long + "2", "e", "same"])


def test_arrange_decides_the_order():
    def odd_last(rows):
        return rows[np.argsort(rows % 2, kind="stable")]

    result, rows = align(named(range(200)), named(range(200)), arrange=odd_last)
    assert np.array_equal(result.rows, rows)
    assert np.array_equal(rows % 2, np.arange(200) >= 100)


@pytest.mark.parametrize("groups", [2, 7, intersection.group_count(alignment.MAX_IDS)])
def test_groups_have_room_but_for_a_chance_under_2_to_the_minus_40(groups):
    for ids in (1, 30, 100, 1000, 10**5, 10**6, alignment.MAX_IDS):
        assert 2 * groups * binom.sf(intersection.room(ids, groups), ids, 1 / groups) < 2**-40


def test_codewords_and_tags_are_wide_enough_for_the_largest_job():
    width, most = intersection.CODE_BITS, alignment.MAX_IDS
    too_close = sum(math.comb(width, distance) for distance in range(128 // extension.DEPTH))
    assert cuckoo.TABLES * most * too_close / 2**width < 2**-40
    assert most**2 / 256 ** intersection.tag_bytes(most, most) < 2**-40
    assert intersection.tag_bytes(most, most) <= 16


# What the parties see.

OWN, OTHER = named(range(300)), named(range(150, 450))


def ids_show_on_the_link():
    transcripts = Transcripts()
    align(OWN, OTHER, observe=transcripts)
    messages = [crossing.message for crossing in transcripts["bank"]]
    seen = b"".join(chunk for message in messages for chunk in encode(message))
    for message in transcripts.received("p0", extension.Corrections):
        seen += bits.pack(unpack_bits(message.columns, 64 * message.columns.shape[1]).T).tobytes()
    ids = named(range(450))
    (opening,) = transcripts.received("p0", LabelHolderIds)
    telltales = [id_.encode() for id_ in ids]
    for name in ("md5", "sha1", "sha256", "blake2b"):
        telltales += [hashlib.new(name, id_.encode()).digest()[:7] for id_ in ids]
    # Both parties have the key of the protocol's own hash, so that is a plain hash too.
    hashes = intersection.hash_ids(pa.array(ids), opening.hash_key)
    telltales += [word.tobytes()[:7] for word in hashes.ravel()]
    return any(telltale in seen for telltale in telltales)


def test_no_id_or_plain_hash_crosses_the_link():
    assert not ids_show_on_the_link()


def test_the_partners_would_with_hashes_for_tags(monkeypatch):
    monkeypatch.setattr(intersection, "_tags", lambda *args: args[-1][:, :2].copy())
    assert ids_show_on_the_link()


def test_the_label_holders_would_without_key_streams(monkeypatch):
    real = extension._Streams.next
    monkeypatch.setattr(extension._Streams, "next", lambda *a: [0 * part for part in real(*a)])
    assert ids_show_on_the_link()


def guesses_confirmed(monkeypatch):
    """Afterwards, the label holder tries its keys on ids that only the partner has."""
    extended, extend, transcripts = [], extension.Receiver.extend, Transcripts()

    def keep(receiver, code):
        extended.append((receiver.aes, extend(receiver, code)))
        return extended[-1][1]

    monkeypatch.setattr(extension.Receiver, "extend", keep)
    key = bytes(16)
    tables = in_background(lambda: intersection.make_tables(pa.array(OWN), key))
    listing = in_background(lambda: intersection.make_listing(pa.array(OTHER[150:]), key, 1))
    (hashes,) = listing.result().hashes
    run_pair(
        lambda link: intersection.find(link, tables, 150),
        lambda link: intersection.answer(link, listing, len(OWN)),
        transcripts,
    )
    aes, keys = extended[-cuckoo.TABLES]
    bins = cuckoo.candidates(hashes[:, -cuckoo.TABLES], len(keys))
    guesses = intersection._tags(aes, keys, np.zeros_like(keys[0]), 0, bins, hashes)
    tags = transcripts.received("a", intersection.Tags)[0].tags
    return np.all(guesses.view(np.uint8)[:, : tags.shape[1]] == tags, axis=1).sum()


def test_the_label_holder_cannot_try_other_ids_later(monkeypatch):
    assert guesses_confirmed(monkeypatch) == 0


def test_without_the_partners_secret_it_could(monkeypatch):
    monkeypatch.setattr(extension, "random_choices", lambda n: np.ones(extension.DEPTH * n, bool))
    assert guesses_confirmed(monkeypatch) == 150


def file_order_shows():
    """Both files are sorted by outcome. Does it show to the partner, and to the label holder?"""
    ids, transcripts = named(range(4000)), Transcripts()
    _, rows = align(ids, ids, observe=transcripts)
    (message,) = transcripts.received("p0", RowsToUse)
    outcomes = rows >= 2000
    # 0.1 is six standard deviations.
    return [
        abs(np.corrcoef(seen, outcomes)[0, 1]) > 0.1 for seen in (range(4000), message.positions)
    ]


def test_neither_learns_the_order_of_the_others_file():
    assert file_order_shows() == [False, False]


def test_without_the_shuffles_both_would(monkeypatch):
    for module in (alignment, intersection):
        monkeypatch.setattr(module, "secret_order", np.arange)
    assert file_order_shows() == [True, True]


def test_no_size_tells_how_the_ids_fall_into_groups(small_groups):
    def sizes(own, other):
        align(own, other, observe=(transcripts := Transcripts()))
        return sorted((c.direction, type(c.message).__name__, c.size) for c in transcripts["bank"])

    assert sizes(OWN, OTHER) == sizes(named(range(300), "{}"), named(range(150, 450), "{}"))


def test_dummies_stand_anywhere_in_a_group_and_are_all_different():
    rows, hashes = intersection.make_listing(pa.array(named(range(4000))), bytes(16), 20)
    assert sorted(rows.ravel()) == list(range(rows.size))
    assert len(np.unique(hashes)) == hashes.size
    # 0.1 is eight standard deviations.
    assert abs(np.corrcoef(np.indices(rows.shape)[1].ravel(), rows.ravel() >= 4000)[0, 1]) < 0.1


def test_the_order_is_fresh_in_every_job():
    assert not np.array_equal(align(OWN, OTHER)[1], align(OWN, OTHER)[1])


# Too few rows.


@pytest.mark.parametrize(
    ("own", "other", "cause"),
    [
        ("{:08}", "{}", "only the label holder's ids have leading zeros"),
        ("ab{}", "AB{}", "only p0's ids have upper-case letters"),
        ("{}", "QX{}", "only p0's ids start with a common prefix"),
        ("{:,}", "{}", "only the label holder's ids have punctuation"),
        ("{}", "{}77", "length of an id is 4 at the label holder and 6 at p0"),
    ],
)
def test_no_id_in_common_gives_the_likely_cause(own, other, cause):
    numbers = range(1000, 9000, 40)
    with pytest.raises(OverlapError, match="p0 have no id in common") as raised:
        align(named(numbers, own), named(numbers, other))
    assert cause in str(raised.value)
    assert "QX" not in str(raised.value)


@pytest.mark.parametrize(
    ("own", "other"), [([], OWN), (OWN, []), ([], []), (["1"], OWN), (OWN[:100], OTHER)]
)
def test_no_cause_is_made_up(own, other):
    with pytest.raises(OverlapError, match=r"no id in common\. Check"):
        align(own, other)


@pytest.mark.parametrize("minimum", ["min_rows", "partner_min_rows"])
def test_under_either_minimum_no_row_is_named_or_counted(minimum):
    assert len(align(OWN, OTHER, **{minimum: 150})[1]) == 150
    transcripts = Transcripts()
    with pytest.raises(OverlapError, match="fewer than the 151 ids needed") as raised:
        align(OWN, OTHER, observe=transcripts, **{minimum: 151})
    assert "150" not in str(raised.value)
    assert [len(message.positions) for message in transcripts.received("p0", RowsToUse)] == [0]


def test_partners_that_share_no_row_with_each_other():
    with pytest.raises(OverlapError, match="common to all"):
        align(OWN, OWN[:100], OWN[100:])


def test_the_form_is_sent_only_after_a_failure():
    transcripts = Transcripts()
    align(OWN, OTHER, observe=transcripts)
    assert not transcripts.received("bank", id_forms.IdForm)


def test_the_form_rests_on_no_few_ids():
    def describe(ids):
        return id_forms.describe(pa.array(ids, pa.string()))

    plain, odd = named(range(100, 200), "{}"), named(range(10), "Q-0{}x")
    assert describe(odd[:9]) == describe([])
    assert describe(plain + odd[:9]) == describe(plain) != describe(plain + odd)


# Refusals.


@pytest.mark.parametrize(
    ("kind", "change", "error", "cause"),
    [
        (RowsToUse, {"positions": np.uint32([300])}, ProtocolError, "out of range"),
        (RowsToUse, {"positions": np.uint32([2**32 - 1])}, ProtocolError, "out of range"),
        (RowsToUse, {"positions": np.full(20, 5, "u4")}, ProtocolError, "repeated"),
        (RowsToUse, {"positions": np.eye(2, dtype="u4")}, ProtocolError, "shape"),
        (RowsToUse, {"positions": np.uint32(range(9))}, OverlapError, "fewer than 10 rows"),
        (LabelHolderIds, {"count": 10**12}, ProtocolError, "no valid LabelHolderIds"),
        (LabelHolderIds, {"count": 4}, ProtocolError, "no valid Corrections"),
        (LabelHolderIds, {"hash_key": b"short"}, ProtocolError, "no valid LabelHolderIds"),
        (PartnerIds, {"count": -1}, ProtocolError, "no valid PartnerIds"),
        (PartnerIds, {"count": 299}, ProtocolError, "no valid Tags"),
    ],
)
def test_malformed_messages_are_refused(monkeypatch, kind, change, error, cause):
    send = Link.send

    def send_changed(link, message):
        send(link, message.model_copy(update=change) if isinstance(message, kind) else message)

    monkeypatch.setattr(Link, "send", send_changed)
    with pytest.raises(error, match=cause):
        align(OWN, OTHER, partner_min_rows=10)


def test_a_dummy_cannot_be_named(monkeypatch, small_groups):
    send, every = Link.send, np.arange(3 * intersection.room(len(OTHER), 3), dtype=np.uint32)

    def name_all(link, message):
        send(link, RowsToUse(positions=every) if isinstance(message, RowsToUse) else message)

    monkeypatch.setattr(Link, "send", name_all)
    with pytest.raises(ProtocolError, match="out of range"):
        align(OWN, OTHER)


@pytest.mark.parametrize("sizes", [(4, 3), (3, 4)])
def test_too_many_ids_are_refused(monkeypatch, sizes):
    monkeypatch.setattr(alignment, "MAX_IDS", 3)
    with pytest.raises(DataError, match="at most 3"):
        align(OWN[: sizes[0]], OWN[: sizes[1]])


def test_ids_that_do_not_fit_their_tables_end_the_job(monkeypatch):
    monkeypatch.setattr(cuckoo, "table_size", lambda items: 64)
    with pytest.raises(DataError, match="did not fit"):
        align(OWN, OTHER)


def test_ids_that_overfill_a_group_end_the_job(monkeypatch, small_groups):
    monkeypatch.setattr(intersection, "room", lambda ids, groups: ids // groups - 1)
    with pytest.raises(DataError, match="did not fit"):
        align(OWN, OTHER)


def test_a_tag_depends_on_every_word_of_its_key_and_of_the_secret_and_on_its_place():
    words = extension.DEPTH * intersection._CODE_WORDS
    aes, codeword = Aes(bytes(16)), np.full((1, intersection._CODE_WORDS), 2**64 - 1, np.uint64)
    zero, units = np.zeros(words, np.uint64), np.eye(words, dtype=np.uint64)

    def tag(key=zero, delta=zero, table=0, place=0):
        keys, bins = np.array([key, key]), np.array([place])
        return intersection._tags(aes, keys, delta, table, bins, codeword).tobytes()

    by_key = [tag(key=unit) for unit in units]
    assert len({tag(), tag(table=1), tag(place=1), *by_key}) == 3 + words
    assert [tag(delta=unit) for unit in units] == by_key

import itertools
import threading
import time
from dataclasses import dataclass

import numpy as np
import pytest
from paillier_reference import as_integers, integers, phe_decrypt, shared_key
from support import Transcripts, run_pair

from unpooled.crypto import encrypted_columns, ot, paillier
from unpooled.crypto.montgomery import RandomPowers
from unpooled.crypto.paillier import Ciphertexts, Encryptor, Slots
from unpooled.errors import DataError, PolicyError, ProtocolError
from unpooled.wire import link as wire_link
from unpooled.wire import relay
from unpooled.wire.link import Link
from unpooled.wire.memory import run_parties
from vertical import private_sums
from vertical.private_sums import (
    EncryptedPads,
    MaskedSums,
    PaddedVectors,
    SumsOffer,
    bin_holder,
    vector_holder,
)

ONES = 2**64 - 1
COUNTS = np.array([4, 1, 3])


@pytest.fixture(autouse=True)
def known_key_and_small_blocks(monkeypatch):
    monkeypatch.setattr(private_sums, "PrivateKey", shared_key)
    monkeypatch.setattr(private_sums, "_BLOCK_ROWS", 16)


@pytest.fixture(autouse=True)
def no_thread_outlives_its_job():
    before = set(threading.enumerate())
    yield
    while any(not new.name.startswith("kernel") for new in set(threading.enumerate()) - before):
        time.sleep(0.01)  # until the test's time limit


def some_bins(rows, counts=COUNTS):
    return np.random.default_rng(1).integers(counts, size=(rows, len(counts))).astype(np.uint8)


def some_words(vectors, rows):
    return np.random.default_rng(2).integers(2**64, size=(vectors, rows), dtype=np.uint64)


def plain_sums(bins, counts, words):
    return words @ np.hstack(
        [np.eye(count, dtype=np.uint64)[bins[:, at]] for at, count in enumerate(counts)]
    )


def roles(bins, counts, words, calls=None, vectors=None, key_bits=2048, min_key_bits=2048):
    calls, vectors = calls or [len(words)], vectors or len(words)

    def first(link):
        sizes = {"rows": len(bins), "cells": [int(counts.sum())], "vectors": vectors}
        with vector_holder([link], **sizes, key_bits=key_bits) as sums:
            parts = np.split(words, np.cumsum(calls)[:-1])
            return np.vstack([sums.shares(part)[0] for part in parts])

    def second(link):
        with bin_holder(link, bins, counts, vectors=vectors, min_key_bits=min_key_bits) as sums:
            return np.vstack([sums.shares(count) for count in calls])

    return first, second


def run(bins, counts, words, **options):
    transcripts = Transcripts()
    first, second = run_pair(*roles(bins, counts, words, **options), transcripts)
    assert np.array_equal(first + second, plain_sums(bins, counts, words))
    return transcripts


@pytest.mark.parametrize(
    ("rows", "counts", "calls", "key_bits"),
    [
        (1, [1], [1], 2048),
        (50, [4, 1, 3], [1, 1, 2, 4, 8, 16, 0, 1, 70, 5], 2048),
        (48, [256, 2], [18], 2048),  # most bins are empty
        (200, [2, 3] * 9, [19], 2048),
        (20, [4, 3], [20, 20], 3072),
        (20, [4, 3], [20, 20], 4096),
    ],
)
def test_shares_add_up_to_the_sums(rows, counts, calls, key_bits):
    words = some_words(sum(calls), rows)
    run(some_bins(rows, counts), np.array(counts), words, calls=calls, key_bits=key_bits)


@pytest.mark.parametrize("masks", [0, ONES, 2**64 // 3])
@pytest.mark.parametrize("pads", [0, ONES])
def test_extreme_pads_and_masks_carry_exactly(monkeypatch, pads, masks):
    """Up to 100 rows, not even these pads can overflow a slot."""
    for module, word in ((private_sums, pads), (paillier, masks)):
        monkeypatch.setattr(module, "random_words", lambda *n, w=word: np.full(n, w, np.uint64))
    run(np.zeros((100, 3), np.uint8), COUNTS, np.full((27, 100), ONES, np.uint64))


@pytest.mark.parametrize("columns", [False, True])
@pytest.mark.parametrize(("key_bits", "least"), [(2048, 24), (3072, 37), (4096, 50)])
def test_slots_hold_a_sum_and_masks_hide_them_all(key_bits, least, columns):
    for rows in {*np.geomspace(1, private_sums.MAX_ROWS, 300).round().astype(int).tolist()}:
        slots = private_sums._slots(key_bits, rows, columns)
        room = 2 ** (slots.bits - 2) / 2**64  # on either side of the centre, in pads
        weight = 1024 + encrypted_columns.reach(rows) if columns else 1
        assert 2 * np.exp(-2 * (room / weight) ** 2 / rows) < 2**-71
        # The mean gap between two tables' sums in the top slot, over the range of a mask.
        gap = 2**64 * (2048 if columns else 1) * np.sqrt(rows / 12)
        mask = max(integers(slots.masks(64))).bit_length()
        assert mask == key_bits - 2
        assert np.log2(gap) + (slots.count - 1) * slots.bits - mask < -50
        assert columns or slots.count >= least


def test_a_bin_whose_pads_would_overflow_a_slot_is_levelled(monkeypatch):
    monkeypatch.setattr(private_sums, "_BLOCK_ROWS", 4096)
    rows = 6000
    assert rows << 63 > 1 << private_sums._slots(2048, rows, columns=False).bits - 2
    run(np.zeros((rows, 1), np.uint8), np.array([2]), some_words(26, rows))


def test_several_partners_share_the_pads():
    words = some_words(40, 30)
    counts = {"b": np.array([3, 4]), "c": np.array([9]), "d": np.array([2, 2, 2])}

    def first(links):
        partners = [links.to(name) for name in counts]
        with vector_holder(partners, rows=30, cells=[7, 9, 6], vectors=1000) as sums:
            return sums.shares(words)

    def partner(links):
        own = counts[links.me]
        return roles(some_bins(30, own), own, words, vectors=1000)[1](links.to("a"))

    found = run_parties({"a": first} | dict.fromkeys(counts, partner))
    for share, (name, own) in zip(found["a"], counts.items(), strict=True):
        assert np.array_equal(share + found[name], plain_sums(some_bins(30, own), own, words))


@dataclass
class Seen:
    """A run of three batches, as it crossed the wire."""

    bins: np.ndarray
    words: np.ndarray
    padded: np.ndarray
    carries: np.ndarray
    pads: list
    sums: list
    slots = private_sums._slots(2048, 32, columns=False)

    @classmethod
    def record(cls):
        bins = some_bins(32)
        bins[:, 0] %= 3  # leaves a bin empty
        words = np.zeros((3 * cls.slots.count, 32), np.uint64)
        words[1::2, :16] = 12345
        seen = run(bins, COUNTS, words, calls=[5, 20, len(words) - 25])
        return cls(
            bins,
            words,
            np.vstack([message.words for message in seen.received("b", PaddedVectors)]),
            np.vstack([message.carries for message in seen.received("b", PaddedVectors)]),
            [message.pads for message in seen.received("b", EncryptedPads)[:-1]],
            [message.sums for message in seen.received("a", MaskedSums)[:-1]],
        )

    def decrypted(self, blocks):
        """By `phe`, as (ciphertexts, slots) of Python integers."""
        shifts = range(0, self.slots.count * self.slots.bits, self.slots.bits)
        plain = [x for block in blocks for x in phe_decrypt(shared_key(2048), block)]
        return np.array([[(x >> at) % 2**self.slots.bits for at in shifts] for x in plain], object)

    def noise(self, blocks):
        """A ciphertext mod n is its randomness alone."""
        public = shared_key(2048).public
        return [x % public.modulus for block in blocks for x in as_integers(public, block)]

    def first_cells(self):
        return [np.flatnonzero(self.bins[:, 0] == cell) for cell in range(4)]


def phe_decrypts_the_pads(seen):
    pads = np.hstack(np.split(seen.decrypted(seen.pads), 3)).T
    return np.array_equal(pads, (seen.words - seen.padded).astype(object))


def pads_are_hidden(seen):
    noise = seen.noise(seen.pads)
    return len(set(noise)) == len(noise) and 1 not in noise


def no_pad_serves_twice(seen):
    return len(np.unique(seen.words - seen.padded)) == seen.words.size


def padded_vectors_are_uniform(seen):
    """Pearson's test on each of a word's bytes, at about one false alarm in 10¹⁰."""
    octets = seen.padded.reshape(-1, 1).view(np.uint8)
    expected = len(octets) / 256
    counts = np.array([np.bincount(column, minlength=256) for column in octets.T])
    return ((counts - expected) ** 2 / expected).sum(axis=1).max() < 460


def sums_are_masked(seen):
    """The spare bits above the slots hold nothing but the mask."""
    used = seen.slots.count * seen.slots.bits
    tops = [x >> used for block in seen.sums for x in phe_decrypt(shared_key(2048), block)]
    return len(set(tops)) == len(tops) and max(tops) > 2 ** (44 - 2)


def carries_are_hidden(seen):
    return len(np.unique(seen.carries)) == seen.carries.size


def sums_are_rerandomised(seen):
    """Otherwise a sum's randomness is the product of its rows', which confirms a guess."""
    n, rows = shared_key(2048).public.modulus, np.array(seen.noise(seen.pads[:2]), object)
    guesses = {rows[members].prod() % n for members in seen.first_cells()}
    noise = seen.noise(seen.sums)
    return not guesses & set(noise) and len(set(noise)) == len(noise)


def send_residues(monkeypatch):
    """Montgomery form on the wire would still add up, but be no Paillier ciphertext."""
    ring, encrypt = shared_key(2048).public.ring, Encryptor.encrypt

    def encrypt_to_residues(self, plaintexts):
        found = encrypt(self, plaintexts)
        if self._halves:
            found.digits[:] = ring.to_digits(ring.to_residues(ring.from_digits(found.digits)))
        return found

    monkeypatch.setattr(Encryptor, "encrypt", encrypt_to_residues)
    monkeypatch.setattr(paillier.PublicKey, "to_residues", lambda _, c: ring.from_digits(c.digits))


def without_noise(ring_count):
    def take_out(monkeypatch):
        draw = RandomPowers.draw

        def ones(self, count):
            if len(self._rings) == ring_count:
                return [ring.ones(count) for ring in self._rings]
            return draw(self, count)

        monkeypatch.setattr(RandomPowers, "draw", ones)

    return take_out


def repeat_pads(monkeypatch):
    monkeypatch.setattr(private_sums, "random_words", some_words)


def shorten_pads(monkeypatch):
    monkeypatch.setattr(private_sums, "random_words", lambda *n: paillier.random_words(*n) >> 1)


def drop_masks(monkeypatch):
    monkeypatch.setattr(Slots, "masks", lambda _, count: np.zeros((count, 32), np.uint64))


def shorten_masks(monkeypatch):
    monkeypatch.setattr(Slots, "masks", lambda s, n: s.pack(paillier.random_words(n, s.count)))


def drop_transfers(monkeypatch):
    block = ot.Keys.block
    monkeypatch.setattr(ot.Keys, "block", lambda keys, number: block(keys, number) & 0)


PROTECTIONS = [
    (phe_decrypts_the_pads, send_residues),
    (pads_are_hidden, without_noise(2)),
    (no_pad_serves_twice, repeat_pads),
    (padded_vectors_are_uniform, shorten_pads),
    (sums_are_masked, drop_masks),
    (sums_are_masked, shorten_masks),
    (carries_are_hidden, drop_transfers),
    (sums_are_rerandomised, without_noise(1)),
]


@pytest.mark.parametrize("check", dict(PROTECTIONS))
def test_the_transcript_is_protected(check):
    assert check(Seen.record())


@pytest.mark.parametrize(("check", "take_out"), PROTECTIONS)
def test_the_check_fails_without_the_protection(monkeypatch, check, take_out):
    take_out(monkeypatch)
    assert not check(Seen.record())


@pytest.mark.parametrize("blinding", [True, False])
def test_only_blinding_drowns_any_sum_of_exponents(monkeypatch, blinding):
    """With h = 1 + n, an encryption of zero decrypts to its own exponent."""
    key, exponents = shared_key(2048), {}
    monkeypatch.setattr(paillier.PublicKey, "base", 1 + key.public.modulus)

    def measure(own_key, count, **options):
        encryptor = Encryptor(own_key, count, blinding=blinding and options.get("blinding", False))
        zeros = encryptor.encrypt(np.zeros((20, 32), np.uint64))
        exponents[own_key is key] = max(phe_decrypt(key, zeros)).bit_length()
        return encryptor

    monkeypatch.setattr(private_sums, "Encryptor", measure)
    run_pair(*roles(some_bins(5), COUNTS, some_words(1, 5)))
    assert exponents[True] in range(1023, 1025)
    assert (exponents[False] >= 1024 + private_sums.MAX_ROWS.bit_length() + 64) == blinding


def test_message_sizes_depend_on_neither_bins_nor_vectors():
    def sizes(bins, words):
        seen = run(bins, COUNTS, words)
        return (
            [m.pads.digits.nbytes for m in seen.received("b", EncryptedPads) if m.pads],
            [m.words.nbytes for m in seen.received("b", PaddedVectors)],
            [m.sums.digits.nbytes for m in seen.received("a", MaskedSums) if m.sums],
        )

    expected = [16 * 512, 4 * 512], [16 * 20 * 8], [8 * 512]
    assert sizes(some_bins(20), some_words(16, 20)) == expected
    assert sizes(np.zeros((20, 3), np.uint8), np.zeros((16, 20), np.uint64)) == expected


@pytest.mark.parametrize("used", [0, 1, 40])
def test_stopping_early_wastes_little_and_leaves_the_link_clean(used):
    bins, words, seen = some_bins(40), some_words(used, 40), Transcripts()
    both = roles(bins, COUNTS, words, vectors=2000)
    twice = (lambda link, role=role: [role(link), role(link)] for role in both)
    for first, second in zip(*run_pair(*twice, seen), strict=True):
        assert np.array_equal(first + second, plain_sums(bins, COUNTS, words))
    sent = sum(m.pads.shape[0] for m in seen.received("b", EncryptedPads) if m.pads)
    assert sent <= 2 * 40 * (used // 27 + 2)


def test_paced_pads_leave_when_allowed_or_awaited(monkeypatch):
    monkeypatch.setattr(private_sums, "_PACED_ROWS", 5)
    bins, words, seen = some_bins(40), some_words(30, 40), Transcripts()

    def first(link):
        with vector_holder([link], rows=40, cells=[8], vectors=30, paced=True) as sums:
            sums.batches.allow(2)
            while len(seen.received("b", EncryptedPads)) < 2:
                time.sleep(0.01)
            time.sleep(0.1)
            assert len(seen.received("b", EncryptedPads)) == 2
            return sums.shares(words)[0]

    found = run_pair(first, roles(bins, COUNTS, words)[1], seen)
    assert np.array_equal(sum(found), plain_sums(bins, COUNTS, words))


def test_the_bin_holder_may_leave_first():
    def first(link):
        with vector_holder([link], rows=9, cells=[8], vectors=1000) as sums:
            link.recv(PaddedVectors)
            with pytest.raises(ProtocolError, match="more were due"):
                sums.shares(some_words(100, 9))

    def second(link):
        with bin_holder(link, some_bins(9), COUNTS, vectors=1000):
            pass
        link.send(PaddedVectors(words=some_words(1, 1), carries=some_words(1, 1)))

    run_pair(first, second)


@pytest.mark.parametrize("failing", [0, 1])
def test_a_failure_waits_on_nothing(failing):
    def first(link):
        with vector_holder([link], rows=9, cells=[8], vectors=1000) as sums:
            sums.shares(some_words(1, 9))
            raise_or_wait(link, failing == 0)

    def second(link):
        with bin_holder(link, some_bins(9), COUNTS, vectors=1000) as sums:
            sums.shares(1)
            raise_or_wait(link, failing == 1)

    def raise_or_wait(link, fails):
        if fails:
            raise DataError("the true cause")
        link.recv(PaddedVectors)

    with pytest.raises(DataError, match="the true cause"):
        run_pair(first, second)


@pytest.mark.parametrize("staying", [0, 1])
def test_a_peer_that_never_comes_is_an_error(staying):
    both = [lambda link: None] * 2
    both[staying] = roles(some_bins(9), COUNTS, some_words(1, 9))[staying]
    with pytest.raises(ProtocolError, match="finished"):
        run_pair(*both)


def with_digits(field, change):
    def damage(message):
        ciphertexts = getattr(message, field)
        damaged = Ciphertexts(key_id=ciphertexts.key_id, digits=change(ciphertexts.digits))
        return type(message)(**{field: damaged})

    return damage


@pytest.mark.parametrize(
    ("kind", "damage", "cause"),
    [
        (SumsOffer, lambda m: m.model_copy(update={"rows": 21}), "sizes"),
        (
            SumsOffer,
            lambda m: m.model_copy(update={"key": m.key.model_copy(update={"n": b"\7"})}),
            "fields",
        ),
        (EncryptedPads, with_digits("pads", lambda d: d[:0]), "rows"),
        (EncryptedPads, with_digits("pads", lambda d: d[[0, *range(16)]]), "rows"),
        (EncryptedPads, with_digits("pads", lambda d: d[:, :, 1:]), "another key"),
        (EncryptedPads, with_digits("pads", lambda d: d | ONES), "out of range"),
        (EncryptedPads, lambda m: EncryptedPads(pads=None), "more were due"),
        (EncryptedPads, lambda m: MaskedSums(sums=m.pads), "MaskedSums"),
        (MaskedSums, with_digits("sums", lambda d: d[1:]), "cells"),
        (MaskedSums, with_digits("sums", lambda d: d & 0), "out of range"),
        (PaddedVectors, lambda m: m.model_copy(update={"words": m.words[:, 1:]}), "shape"),
        (PaddedVectors, lambda m: m.model_copy(update={"carries": m.carries[1:]}), "shape"),
    ],
)
def test_malformed_messages_end_the_job(monkeypatch, kind, damage, cause):
    send, sent = Link.send, itertools.count()

    def damage_the_first(link, message):
        send(link, damage(message) if isinstance(message, kind) and not next(sent) else message)

    monkeypatch.setattr(Link, "send", damage_the_first)
    with pytest.raises(ProtocolError, match=cause):
        run(some_bins(20), COUNTS, some_words(30, 20))


def test_a_failed_set_up_of_the_carries_ends_the_job(monkeypatch):
    """The peer reads no sums before that set-up, and they are more than a pipe holds."""

    def broken(link):
        raise ProtocolError("broken")

    monkeypatch.setattr(ot, "Receiver", broken)
    monkeypatch.setattr(relay, "PIPE_CHUNKS", 1)
    monkeypatch.setattr(wire_link, "CHUNK_BYTES", 1024)
    with pytest.raises(ProtocolError, match="broken"):
        run(some_bins(9), COUNTS, some_words(1, 9))


def test_a_short_key_is_refused():
    with pytest.raises(PolicyError, match=r"a offers a 2048-bit .* 3072"):
        run(some_bins(9), COUNTS, some_words(1, 9), min_key_bits=3072)


def test_misuse_is_refused_before_any_kernel_runs():
    with pytest.raises(ValueError, match="more vectors"):
        run(some_bins(9), COUNTS, some_words(3, 9), vectors=2)
    with pytest.raises(ValueError, match="below"):
        run(some_bins(9) + 1, COUNTS, some_words(1, 9))
    with pytest.raises(ValueError, match="uint64"):
        run(some_bins(9), COUNTS, some_words(1, 8))
    with pytest.raises(DataError, match="rows"):
        vector_holder([], rows=private_sums.MAX_ROWS + 1, cells=[8], vectors=1).__enter__()


def run_columns(columns, words):
    def first(link):
        sizes = {"rows": columns.shape[1], "cells": [len(columns)], "vectors": len(words)}
        with vector_holder([link], **sizes, columns=True) as sums:
            return sums.shares(words)[0]

    def second(link):
        with private_sums.column_holder(link, columns, vectors=len(words)) as sums:
            return sums.shares(len(words))

    transcripts = Transcripts()
    assert np.array_equal(sum(run_pair(first, second, transcripts)), words @ columns.view("u8").T)
    return transcripts


@pytest.mark.parametrize(("rows", "count", "vectors"), [(1, 1, 1), (50, 3, 40), (100, 19, 2)])
def test_shares_add_up_to_the_sums_over_columns(monkeypatch, rows, count, vectors):
    monkeypatch.setattr(encrypted_columns, "_RUN_ROWS", 32)
    numbers = np.random.default_rng(3).standard_cauchy((count, rows))
    numbers *= 512 / np.sqrt(np.square(numbers).mean(axis=1, keepdims=True))
    columns = encrypted_columns.on_grid(numbers)
    assert (np.abs(columns - numbers) <= np.maximum(0.5, np.abs(numbers) / 1024)).all()
    run_columns(columns, some_words(vectors, rows))


def test_the_largest_pads_masks_and_columns_do_not_overflow(monkeypatch):
    for module in (private_sums, paillier):
        monkeypatch.setattr(module, "random_words", lambda *shape: np.full(shape, ONES, np.uint64))
    columns = np.array([[1024] * 64, [-1024] * 64, [8192] + [0] * 63, [-8192] + [0] * 63])
    run_columns(columns, np.full((24, 64), ONES, np.uint64))

import copy
import math
import pickle
import random

import numpy as np
import pytest
from paillier_reference import (
    as_ciphertexts,
    as_integers,
    integers,
    phe_decrypt,
    phe_key,
    shared_key,
)
from pydantic import ValidationError
from support import run_pair

from unpooled.crypto import encrypted_bins
from unpooled.crypto.encrypted_bins import EncryptedBins
from unpooled.crypto.limbs import to_words
from unpooled.crypto.paillier import KEY_BITS, Ciphertexts, Encryptor, PrivateKey, PublicKey, Slots
from unpooled.errors import ProtocolError, SpecError


@pytest.fixture
def key():
    return shared_key(2048)


@pytest.mark.parametrize("bits", KEY_BITS)
def test_phe_and_we_decrypt_each_other(bits):
    key = shared_key(bits)
    public, n = key.public, key.public.modulus
    numbers = [0, 1, n - 1, 2 ** (bits - 1) - 1, random.Random(0).randrange(n)]
    for encryptor in (Encryptor(key, 5), Encryptor(public, 5)):
        ours = encryptor.encrypt(to_words(numbers, bits // 64))
        assert phe_decrypt(key, ours) == numbers
        public.check(ours)
    theirs = map(phe_key(key).public_key.raw_encrypt, numbers)
    assert integers(key.decrypt(as_ciphertexts(public, theirs))) == numbers


@pytest.mark.parametrize("bits", KEY_BITS)
def test_keys_suit_short_exponents(bits):
    key = shared_key(bits)
    p, q = phe_key(key).p, phe_key(key).q
    assert (key.public.bits, p % 4, q % 4, math.gcd(p - 1, q - 1)) == (bits, 3, 3, 2)
    assert phe_key(key).raw_decrypt(key.public.base) == 0


def test_equal_plaintexts_give_different_ciphertexts(key):
    zeros = np.zeros((40, 32), np.uint64)
    for encryptor in (Encryptor(key, 80), Encryptor(key.public, 80)):
        found = [as_integers(key.public, encryptor.encrypt(zeros)) for _ in range(2)]
        assert len({*found[0], *found[1]}) == 80


@pytest.mark.parametrize("count", [0, 1, 11])
def test_a_party_with_only_the_public_key_adds_packed_arrays(key, count):
    slots = Slots(2048, 64 + 2)
    words = np.random.default_rng(0).integers(2**64, size=(3, count, slots.count), dtype=np.uint64)
    words[:, :1] = 2**64 - 1

    def holder(link):
        link.send(key.public)
        return slots.unpack(key.decrypt(link.recv(Ciphertexts)))

    def adder(link):
        public = link.recv(PublicKey)
        encryptor = Encryptor(public, 3 * count)
        link.send(public.add([encryptor.encrypt(slots.pack(part)) for part in words]))

    assert np.array_equal(run_pair(holder, adder)[0], words.sum(axis=0))


@pytest.mark.parametrize("cores", [1, 3])
@pytest.mark.parametrize("counts", [[1], [5], [2, 3], [1] * 40, [2, 256, 1, 3, 2, 7, 4, 2, 2, 9]])
def test_encrypted_bins_are_products_of_ciphertexts(key, monkeypatch, counts, cores):
    monkeypatch.setattr(encrypted_bins, "CORES", cores)
    public, draw = key.public, random.Random(0)
    square = public.modulus**2
    numbers = [draw.randrange(square) for _ in range(70)]
    bins = np.random.default_rng(0).integers(counts, size=(70, len(counts))).astype(np.uint8)
    bins[:20] = 0
    expected = [[1] * count for count in counts]
    for number, row in zip(numbers, bins, strict=True):
        for column, cell in zip(expected, row, strict=True):
            column[cell] = column[cell] * number % square
    each_bin = np.arange(sum(counts))[:, None] + np.arange(2)
    sums = EncryptedBins(public, bins, np.array(counts), each_bin)
    for _ in range(2):
        sums.add(0, as_ciphertexts(public, numbers[:33]))
        sums.add(33, as_ciphertexts(public, numbers[33:]))
        assert as_integers(public, sums.take_totals()) == [x for xs in expected for x in xs]


@pytest.mark.parametrize(("rows", "together"), [(450, 1), (100_000, 2), (1_000_000, 3)])
def test_more_rows_put_more_columns_in_a_pass(rows, together):
    assert max(map(len, encrypted_bins._groups([32] * 50, rows, 600_000))) == together
    assert max(map(len, encrypted_bins._groups([32] * 50, rows, 2000))) == 1


@pytest.mark.parametrize("defect", ["zero", "low is n", "high is n", "ones", "short", "other key"])
def test_bad_ciphertexts_are_refused_by_every_use(key, defect):
    public = key.public
    good = as_ciphertexts(public, [public.modulus**2 - 1] * 3)
    public.check(good)
    digits, key_id = good.digits.copy(), public.id
    match defect:
        case "zero":
            digits[1] = 0
        case "low is n" | "high is n":
            digits[2, int(defect == "high is n")] = to_words([public.modulus], 32)
        case "ones":
            digits[0] = 2**64 - 1
        case "short":
            digits = digits[:, :, 1:]
        case "other key":
            key_id = bytes(16)
    for use in (key.decrypt, public.to_residues, lambda bad: public.add([good, bad])):
        with pytest.raises(ProtocolError, match="ciphertext"):
            use(Ciphertexts(key_id=key_id, digits=digits))


def test_sums_of_unequal_lengths_are_refused(key):
    with pytest.raises(ProtocolError, match="missing"):
        key.public.add([as_ciphertexts(key.public, [2] * count) for count in (2, 1)])


def test_bad_keys_are_refused(key):
    n, h = key.public.n, key.public.h
    even = n[:-1] + b"\0"
    for bad in ((n[128:], b"\2"), (even, b"\3"), (n, b"\1"), (n, n), (n, b"\1" + h)):
        with pytest.raises(ValidationError):
            PublicKey(n=bad[0], h=bad[1])
    with pytest.raises(SpecError, match="1024-bit"):
        PrivateKey(1024)


def test_a_private_key_shows_nothing_and_goes_nowhere(key):
    assert repr(key) == "PrivateKey()"
    for export in (pickle.dumps, copy.deepcopy):
        with pytest.raises(TypeError, match="stays"):
            export(key)


def test_masks_fill_all_but_the_top_two_bits():
    slots = Slots(2048, 122)
    seen = integers([np.bitwise_or.reduce(slots.masks(100))])[0]
    assert seen == 2**2046 - 1
    with pytest.raises(ValueError, match="slots"):
        slots.pack(np.zeros((1, 17), np.uint64))

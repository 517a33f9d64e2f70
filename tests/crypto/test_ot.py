import numpy as np
import pyarrow as pa
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from support import run_pair, unpack_bits

from unpooled.crypto import base_ot, bits, extension, ot
from unpooled.crypto.aes import Aes
from unpooled.crypto.shuffle import secret_order
from unpooled.crypto.strings import hash_strings
from unpooled.errors import ProtocolError

KEY = bytes(range(16))


def words(data):
    return np.frombuffer(data, np.uint64).reshape(-1, 2)


def test_aes_gives_the_vector_of_fips_197():
    block = words(bytes.fromhex("00112233445566778899aabbccddeeff"))
    assert Aes(KEY).permute(block).tobytes().hex() == "69c4e0d86a7b0430d8cdb78070b4c55a"


def test_the_hash_follows_its_formula():
    def permute(number):
        cipher = Cipher(algorithms.AES(KEY), modes.ECB()).encryptor()
        return int.from_bytes(cipher.update(number.to_bytes(16)))

    x, tweak = 3**80, 5**50
    found = Aes(KEY).hash(words(x.to_bytes(16)), words(tweak.to_bytes(16)))
    assert int.from_bytes(found.tobytes()) == permute(permute(x) ^ tweak) ^ permute(x)


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string()])
def test_strings_hash_as_the_librarys_cbc_does(kind):
    def mac(text, number):
        data = text.encode()
        padded = data + bytes(-len(data) % 16)
        message = len(data).to_bytes(16, "little") + padded + number.to_bytes(16, "little")
        return Cipher(algorithms.AES(KEY), modes.CBC(bytes(16))).encryptor().update(message)[-16:]

    texts = ["", "\0", "a", "a\0", "Ærø 東京", *("x" * n for n in (15, 16, 17, 32, 5000))]
    texts += map(str, range(20_000))
    found = hash_strings(pa.array(["cut off", *texts], kind).slice(1), KEY, 2)
    for row in (*range(12), 16_383, 16_384, len(texts) - 1):
        assert found[row].tobytes() == mac(texts[row], 0) + mac(texts[row], 1)
    assert len(np.unique(found)) == found.size
    assert hash_strings(pa.array([""], kind), KEY, 1).tobytes() == mac("", 0)


@pytest.mark.parametrize("shape", [(64, 64), (128, 64 * 33), (64 * 5, 192)])
def test_transpose_equals_numpys(shape):
    flags = np.random.default_rng(0).random(shape) < 0.5
    out = np.empty((shape[1], shape[0] // 64), np.uint64)
    bits.transpose(bits.pack(flags), out)
    assert np.array_equal(unpack_bits(out, shape[0]), flags.T)


def test_every_secret_order_is_as_likely():
    orders, counts = np.unique([secret_order(3) for _ in range(12_000)], axis=0, return_counts=True)
    assert np.all(np.sort(orders) == [0, 1, 2])
    assert len(orders) == 6
    assert np.abs(counts - 2000).max() < 250  # six standard deviations


def test_base_transfers_give_the_chosen_key_only():
    choices = np.arange(20) % 3 == 0
    both, chosen = run_pair(
        lambda link: base_ot.offer(link, 20), lambda link: base_ot.choose(link, choices)
    )
    assert np.array_equal(chosen, np.where(choices[:, None], both[1], both[0]))
    assert len(np.unique(both)) == both.size


def test_extended_rows_differ_by_the_codeword_and_delta():
    code = np.random.default_rng(0).random((64, 640)) < 0.5
    choices = extension.random_choices(64)

    def receive(link):
        return extension.Receiver(link, base_ot.offer(link, len(choices))).extend(bits.pack(code))

    def send(link):
        sender = extension.Sender(link, choices, base_ot.choose(link, choices))
        return sender.extend(10), sender.delta

    t, (q, delta) = run_pair(receive, send)
    assert np.array_equal(q ^ t, np.tile(bits.pack(code.T), extension.DEPTH) & delta)
    assert 64 < np.bitwise_count(delta).sum() < 192


def test_transfers_give_the_chosen_key_and_no_key_twice():
    rng = np.random.default_rng(0)
    batches = [rng.random(count) < 0.5 for count in (1, 0, 63, 64, 70_000, 1)]

    def receive(link):
        keys = map(ot.Receiver(link).choose, batches)
        return [np.hstack([batch.block(0)[0], batch.block(1)[0]]) for batch in keys]

    def send(link):
        keys = map(ot.Sender(link).offer, map(len, batches))
        return [np.dstack([batch.block(0), batch.block(1)]) for batch in keys]

    chosen, both = run_pair(receive, send)
    chosen, both = np.vstack(chosen), np.hstack(both)
    assert np.array_equal(chosen, np.where(np.hstack(batches)[:, None], both[1], both[0]))
    assert len(np.unique(both)) == both.size
    # Unhashed, a transfer's two keys would always differ by Δ.
    assert len(np.unique(both[0] ^ both[1])) == both[0].size


IDENTITY = (1).to_bytes(32, "little")
OFF_THE_CURVE = (2).to_bytes(32, "little")


@pytest.mark.parametrize("point", [IDENTITY, OFF_THE_CURVE, bytes(31)])
@pytest.mark.parametrize(("party", "count"), [(ot.Sender, 1), (ot.Receiver, 128)])
def test_bad_points_are_refused(party, count, point):
    points = np.frombuffer(point * count, np.uint8).reshape(count, -1)
    with pytest.raises(ProtocolError, match="b sent a message that is no valid CurvePoints"):
        run_pair(party, lambda link: link.send(base_ot.CurvePoints(points=points)))


def test_seed_trees_of_another_shape_are_refused():
    def peer(link):
        base_ot.offer(link, 128)
        link.send(extension.SeedTrees(sums=np.zeros((2, 4, 31, 2), np.uint64), hash_key=KEY))

    with pytest.raises(ProtocolError, match="no valid SeedTrees"):
        run_pair(ot.Sender, peer)


def test_too_few_transfers_are_refused():
    with pytest.raises(ProtocolError, match="no valid Corrections"):
        run_pair(
            lambda link: ot.Sender(link).offer(65),
            lambda link: ot.Receiver(link).choose(np.ones(64, bool)),
        )

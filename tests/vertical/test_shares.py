import threading
import time
from functools import partial

import numpy as np
import pytest
from support import Transcripts, run_pair

from unpooled.errors import ProtocolError
from unpooled.wire import relay
from unpooled.wire.memory import run_parties
from vertical import shares
from vertical.shares import Pair
from vertical.shares.pair import Masked, bits_of

RANDOM = np.random.default_rng(0)
RINGS = [np.uint8, np.uint16, np.uint32, np.uint64]


def uniform(shape, dtype):
    return RANDOM.integers(0, 2 if dtype == np.bool_ else 2**64, shape, np.uint64).astype(dtype)


def compute(function, *values, split=uniform, observe=lambda *_: None):
    """Share the values, run the function at both ends, and join what it gives."""
    masks = [split(value.shape, value.dtype) for value in values]
    rests = [v ^ m if v.dtype == np.bool_ else v - m for v, m in zip(values, masks, strict=True)]
    one, other = run_pair(
        lambda link: function(Pair(link, True), *rests),
        lambda link: function(Pair(link, False), *masks),
        observe,
    )
    return one ^ other if one.dtype == np.bool_ else one + other


def number(bits):
    return bits @ (1 << np.arange(bits.shape[-1]))


def test_truncation_rounds_to_a_neighbour_without_bias():
    x = np.repeat([-1000, -256, 0, 64, 512, 777], 4000)
    found = compute(lambda pair, x: shares.truncate(pair, x, 8).astype(np.uint8), x.astype("u2"))
    found = found.view(np.int8)
    assert (np.abs(found - x / 256) < 1).all()
    np.testing.assert_allclose(found.reshape(6, -1).mean(axis=1), x[::4000] / 256, atol=0.03)


@pytest.mark.parametrize("split", [uniform, np.zeros])
@pytest.mark.parametrize(("dtype", "bits"), [("u1", 8), ("u2", 11), ("u4", 32), ("u8", 45)])
def test_widening_keeps_the_value(dtype, bits, split):
    limit = 1 << bits - 2
    x = np.r_[np.repeat([-limit, -1, 0, limit - 1], 50), RANDOM.integers(-limit, limit, 500)]
    found = compute(lambda pair, x: shares.widen(pair, x, bits), x.astype(dtype), split=split)
    np.testing.assert_array_equal(found.view(np.int64), x)


@pytest.mark.parametrize("dtype", RINGS)
@pytest.mark.parametrize(("shape", "more"), [((0,), ()), ((5, 7), ()), ((9,), (3, 11))])
def test_select(dtype, shape, more):
    bit, x = uniform(shape, np.bool_), uniform(shape + more, dtype)
    np.testing.assert_array_equal(compute(shares.select, bit, x), (x.T * bit.T).T)


def test_long_selects_do_not_wait_for_each_other():
    bit, x = uniform(600_000, np.bool_), uniform((600_000, 2), np.uint64)
    np.testing.assert_array_equal(compute(shares.select, bit, x), x * bit[:, None])


def test_a_select_can_leave_out_top_bytes():
    bit, x = uniform(50, np.bool_), uniform((50, 2), np.uint64)
    found = compute(lambda pair, bit, x: shares.select(pair, bit, x, octets=12), bit, x)
    wanted = x * bit[:, None]
    np.testing.assert_array_equal(found.view(np.uint32)[:, :3], wanted.view(np.uint32)[:, :3])


def test_transfers_made_during_waits_serve_a_later_step():
    def role(pair, bit, x):
        pair.reserve = 200_000
        for _ in range(3):
            shares.is_negative(pair, x[:1], 25)
        pair.reserve, before = 0, pair.link.lane("transfers").sent
        chosen = shares.select(pair, bit, x)
        assert pair.link.lane("transfers").sent == before
        return chosen

    bit, x = uniform(100_000, np.bool_), uniform(100_000, np.uint32)
    np.testing.assert_array_equal(compute(role, bit, x), x * bit)


def test_two_strands_agree_on_their_transfers_whichever_is_slow():
    def role(pair, bit, x):
        def selects(pair, calls):
            for _ in range(calls):
                time.sleep(0.002 * (pair.first == (calls == 3)))
                chosen = shares.select(pair, bit, x)
            return chosen

        pair.reserve = 1 << 18
        chosen, signs = pair.at_once(
            lambda pair: selects(pair, 3),
            lambda pair: (selects(pair, 2), shares.is_negative(pair, x[:, 0], 61)),
        )
        return chosen + shares.select(pair, signs[1], signs[0])

    bit, x = uniform(300, np.bool_), uniform((300, 3), np.uint64)
    sent = []
    for _ in range(2):
        found = compute(role, bit, x, observe=(seen := Transcripts()))
        np.testing.assert_array_equal(found, x * bit[:, None] * (1 + (x[:, :1] >> 60 & 1)))
        sent.append(sorted((c.lane, c.size) for c in seen["a"] if c.direction == "sent"))
    assert sent[0] == sent[1]


@pytest.mark.parametrize("failing", [0, 1])
def test_a_strand_that_fails_ends_the_job_and_frees_the_other(failing):
    ended = threading.Semaphore(0)

    def strand(number, pair):
        try:
            shares.is_negative(pair, np.ones(1, np.uint64), 25)
            if pair.first and number == failing:
                raise ProtocolError("broken")
            shares.is_negative(pair, np.ones(1, np.uint64), 61)
        finally:
            ended.release()

    with pytest.raises(ProtocolError):
        compute(lambda pair: pair.at_once(partial(strand, 0), partial(strand, 1)))
    assert all(ended.acquire(timeout=60) for _ in range(4))


def test_a_bad_block_of_transfers_made_ahead_ends_the_job(monkeypatch):
    """The peer waits for its other blocks to leave, and they are more than a pipe holds."""
    monkeypatch.setattr(relay, "PIPE_CHUNKS", 1)

    def role(pair, x):
        shares.select(pair, x > 0, x)
        pair.reserve = 1 << 18
        if pair.ahead:
            pair.link.lane("transfers").send(Masked(flips=x, values=x))
        shares.select(pair, x > 0, x)
        pair.reserve, x = 0, x.repeat(2000)
        return shares.select(pair, x > 0, x)

    with pytest.raises(ProtocolError, match="no valid Corrections"):
        compute(role, uniform(1, np.uint8))


def test_select_on_bits_that_one_party_knows():
    holds = np.array([[True, False, True], [False, True, True]])
    own, x = uniform((2, 3, 40), np.bool_) & holds[..., None], uniform((3, 40), np.uint32)

    def role(pair, x):
        me = int(not pair.first)
        return shares.select(pair, own[me], x, (holds[me], holds[1 - me]))

    np.testing.assert_array_equal(compute(role, x), x * (own[0] ^ own[1]))


def test_products():
    a, b = RANDOM.integers(0, 2**20, (4, 30)), RANDOM.integers(-(2**30), 2**30, (4, 30))
    found = compute(lambda pair: shares.product(pair, (a if pair.first else b).astype("u8"), 20))
    np.testing.assert_array_equal(found.view(np.int64), a * b)

    def multiply(pair, factor, x):
        return shares.multiply(pair, factor, x, 24, np.uint32)

    found = compute(multiply, bits_of(a[:, 0], 20), b.astype(np.uint64)).view(np.int32)
    assert np.abs(found - a[:, :1] * b / 2**24).max() < 8


@pytest.mark.parametrize(("bits", "dtype"), [(1, "u1"), (6, "u8"), (9, "u2")])
def test_lookup_in_each_rows_own_table(bits, dtype):
    tables, index = uniform((1500, 1 << bits), dtype), uniform(1500, np.uint16)

    def role(pair, index):
        return shares.lookup(pair, index, bits, tables.__getitem__ if pair.first else None, dtype)

    np.testing.assert_array_equal(compute(role, index), tables[range(1500), index % (1 << bits)])


def test_lookup_of_bits():
    table, index = uniform(256, np.uint8), np.arange(256, dtype=np.uint8)
    found = compute(lambda pair, index: shares.lookup_bits(pair, index, 8, table), index)
    np.testing.assert_array_equal(number(found), table)


@pytest.mark.parametrize("split", [uniform, np.zeros, np.ones])
@pytest.mark.parametrize("bits", [2, 7, 8, 19, 25, 31, 32, 49, 61])
def test_sign(bits, split):
    limit = 1 << bits - 1
    x = np.r_[np.repeat([-limit, -1, 0, 1, limit - 1], 60), RANDOM.integers(-limit, limit, 700)]
    found = compute(lambda pair, x: shares.is_negative(pair, x, bits), x.astype("u8"), split=split)
    np.testing.assert_array_equal(found, x < 0)


@pytest.mark.parametrize("count", [1, 2, 7, 8, 50])
def test_all_of(count):
    bits = np.vstack([np.ones((5, count), bool), ~np.eye(count, dtype=bool)])
    np.testing.assert_array_equal(compute(shares.all_of, bits), bits.all(axis=1))


def test_a_chain_of_calls_takes_a_flight_each():
    """By Lamport's clocks: a message arrives a flight after its sender's time."""
    clocks, under_way = dict.fromkeys("ab", 0), {"a": [], "b": []}

    def observe(party, crossing):
        if isinstance(crossing.message, Masked) and crossing.direction == "sent":
            under_way[crossing.peer].append(clocks[party] + 1)
        elif isinstance(crossing.message, Masked):
            clocks[party] = max(clocks[party], under_way[party].pop(0))

    x = np.ones(3, np.uint64)
    compute(lambda pair, x: shares.divide(pair, x, x, 5), x, observe=observe)
    assert max(clocks.values()) == 1 + 5 * 3 + 4  # the first choice, the signs, the products


def test_division_is_exact_and_saturates():
    divisor = np.r_[1, 7, 7, 7, 2**29, 2 ** RANDOM.uniform(0, 29, 60)].astype(np.int64)
    numerator = np.r_[2**40, -1, 49, 48, 2**58, 2 ** RANDOM.uniform(0, 58, 60)].astype(np.int64)
    found = compute(
        lambda pair, n, d: shares.divide(pair, n, d, 5), numerator.view("u8"), divisor.view("u8")
    )
    np.testing.assert_array_equal(number(found), np.clip(numerator // divisor, 0, 2**30 - 1))


@pytest.mark.parametrize("count", [1, 2, 4, 37, 700])
def test_knockout_carries_the_first_best_entrant(count):
    scores = RANDOM.integers(0, 20, (25, count))
    entrants = np.stack(np.broadcast_arrays(scores, np.arange(count)), axis=-1).astype(np.uint16)

    def role(pair, entrants):
        return shares.knockout(pair, entrants, lambda x: shares.is_negative(pair, x, 7))

    np.testing.assert_array_equal(compute(role, entrants).T, [scores.max(1), scores.argmax(1)])


def test_two_strands_hash_under_different_tweaks():
    def role(link, first):
        def hashed(pair):
            return pair.hash_offered(np.zeros((4, 2), np.uint64))

        pair = Pair(link, first)
        return np.array([pair.at_once(hashed, hashed) for _ in range(2)])

    for hashes in run_pair(partial(role, first=True), partial(role, first=False)):
        assert len(np.unique(hashes)) == hashes.size


def test_all_that_crosses_looks_uniform_even_when_every_share_is_zero():
    def role(pair, bit, x):
        for _ in range(2):
            shares.select(pair, bit, x[:, :1])
            shares.select(pair, bit, x)
            shares.is_negative(pair, x[:, 0], 13)
            shares.all_of(pair, np.stack([bit, bit], axis=1))
            shares.lookup(pair, x[:, 0], 3, lambda _: np.zeros(8), np.uint64)
        return bit

    seen = Transcripts()
    compute(role, np.zeros(4096, bool), np.zeros((4096, 5), "u8"), split=np.zeros, observe=seen)
    messages = [message for party in "ab" for message in seen.received(party, Masked)]
    parts = [part for m in messages for part in (m.flips, m.values) if part.size]
    assert all(abs(np.unpackbits(part).mean() - 0.5) < 0.05 for part in parts)
    words = np.concatenate(parts).view(np.uint64)
    assert len(np.unique(words)) == len(words)


def test_a_lookups_chosen_keys_unmask_no_other_entry():
    """Were the keys of an entry not hashed, the pads of any four in a square would cancel."""
    seen = Transcripts()
    compute(
        lambda pair, index: shares.lookup(pair, index, 2, lambda _: np.zeros(4), np.uint64),
        uniform(100, np.uint8),
        observe=seen,
    )
    (tables,) = seen.received("b", Masked)
    assert np.bitwise_xor.reduce(tables.values.view(np.uint64).reshape(100, 4), axis=1).all()


@pytest.mark.parametrize("dtype", [np.bool_, np.uint32])
def test_resharing_gives_each_of_the_pair_noise(dtype):
    value = np.ones((3, 3001), dtype)
    held = run_parties(
        {
            "a": lambda links: shares.receive_share(links.to("c"), value.shape, dtype),
            "b": lambda links: shares.receive_share(links.to("c"), value.shape, dtype),
            "c": lambda links: shares.reshare(links.to("a"), links.to("b"), value),
        }
    )
    join = np.bitwise_xor if dtype == np.bool_ else np.add
    np.testing.assert_array_equal(join(held["a"], held["b"]), value)
    assert all(abs((held[party] & 1).mean() - 0.5) < 0.04 for party in "ab")


def test_an_opening_is_checked_by_name_and_size():
    def run(what, count):
        return run_pair(
            lambda link: shares.opened([link], "score", np.full(3, 250, np.uint8)),
            lambda link: shares.open_to(link, what, np.full(count, 10, np.uint8)),
        )[0]

    assert run("score", 3).tolist() == [4, 4, 4]
    for wrong in (("owner", 3), ("score", 4)):
        with pytest.raises(ProtocolError, match="no valid Opening"):
            run(*wrong)

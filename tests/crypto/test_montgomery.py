"""The kernel against Python's integers, on whichever path this process compiles."""

import os
import random
import subprocess
import sys
from pathlib import Path

import gmpy2
import numpy as np
import pytest

from unpooled.crypto import lanes, montgomery
from unpooled.crypto.limbs import join, split, to_words
from unpooled.crypto.montgomery import RandomPowers, Ring

SIZES = [1024, 1536, 2048, 3072, 4096]  # the primes and moduli of all key sizes


def value(parts, bits):
    return sum(int(part) << bits * i for i, part in enumerate(parts))


def integers(ring, values):
    digits = [[value(digit, 64) for digit in row] for row in ring.to_digits(values.copy())]
    assert all(digit < ring.modulus for row in digits for digit in row)
    return [low + high * ring.modulus for low, high in digits]


def limbs(ring, *digits):
    words = to_words(digits, ring.words + 1)
    return split(words, lanes.LIMB_BITS, ring.limbs).reshape(-1, 2 * ring.limbs)


def rings(bits):
    usual = random.Random(bits).getrandbits(bits) | 1 << bits - 1 | 1
    return [Ring(usual), Ring(2**bits - 1), Ring(2 ** (bits - 1) + 1)]


@pytest.mark.parametrize("bits", SIZES)
def test_products_and_powers_match_gmpy2(bits):
    draw = random.Random(0)
    for ring in rings(bits):
        m, square = ring.modulus, ring.square
        edges = [0, 1, m - 1, m, m + 1, square - m, square - 1]
        xs = edges + [draw.randrange(square) for _ in range(12)]
        ys = xs[::-1]
        assert integers(ring, ring.numbers(xs)) == xs
        found = ring.multiply(ring.numbers(xs), ring.to_residues(ring.numbers(ys)))
        assert integers(ring, found) == [x * y % square for x, y in zip(xs, ys, strict=True)]
        for exponent in (1, 32, 2**67 - 1, draw.getrandbits(70)):
            found = ring.from_residues(ring.power(ring.residues(xs), exponent))
            assert integers(ring, found) == [gmpy2.powmod(x, exponent, square) for x in xs]


@pytest.mark.parametrize("bits", SIZES)
def test_all_ones_limbs_do_not_overflow(bits):
    for ring in rings(bits):
        unit = int(gmpy2.invert(ring.radix, ring.square))
        ones = 2 ** (bits + 3) - 1
        x = ones + ones * ring.modulus
        for pick in (0, lanes.SQUARE):
            found = ring.products(limbs(ring, ones, ones), np.array([[0, pick]]))
            assert integers(ring, found) == [x * x * unit % ring.square]
        widest = np.full((1, ring.limbs), lanes.LIMB_MASK, np.uint64)
        found = ring.combine([widest] * 4, ring.numbers([-1] * 4))
        assert integers(ring, found) == [-4 * (ring.radix - 1) * unit % ring.square]


@pytest.mark.parametrize("count", [1, 30, 3000])
@pytest.mark.parametrize("bits", [96, 1120])
def test_the_comb_covers_every_exponent_bit_once(monkeypatch, bits, count):
    """Powers of 1 + m show their exponent: (1 + m)^α = 1 + α·m mod m²."""
    ring = rings(1536)[0]
    powers = RandomPowers([ring, ring], 1 + ring.modulus, bits, count)

    def exponents(how_many):
        first, second = (integers(ring, ring.from_residues(x)) for x in powers.draw(how_many))
        assert first == second
        return [x // ring.modulus for x in first]

    drawn = exponents(200)
    assert len(set(drawn)) == 200
    assert all(50 < sum(x >> bit & 1 for x in drawn) < 150 for bit in range(bits))
    monkeypatch.setattr(montgomery.secrets, "token_bytes", lambda size: b"\xff" * size)
    assert exponents(1) == [2**bits - 1]


@pytest.mark.parametrize("bits", SIZES)
def test_the_comb_matches_gmpy2_where_its_sums_are_longest(monkeypatch, bits):
    monkeypatch.setattr(montgomery, "_ENTRY_COST", 10**9)  # the most rounds and tables
    monkeypatch.setattr(montgomery.secrets, "token_bytes", lambda size: b"\xff" * size)
    ring, length = rings(bits)[0], bits + 128
    base = gmpy2.next_prime(2**70) ** 150 % ring.square
    (found,) = RandomPowers([ring], int(base), length, 1).draw(1)
    expected = gmpy2.powmod(base, 2**length - 1, ring.square)
    assert integers(ring, ring.from_residues(found)) == [expected]


@pytest.mark.parametrize("stride", [26, 52, 64, 65, 127, 129])
def test_fields_are_cut_and_joined_as_by_shifts(stride):
    number, count = random.Random(stride).getrandbits(2048), -(-2048 // stride)
    expected = [number >> stride * i & 2 ** min(stride, 64) - 1 for i in range(count + 2)]
    fields = split(to_words([number], 32), stride, count + 2)
    assert fields.tolist() == [expected]
    assert value(join(fields, stride, 32)[0], 64) == value(expected, stride)


def test_arrays_that_the_kernel_would_misread_are_refused():
    ring = rings(1024)[0]
    with pytest.raises(ValueError, match="contiguous"):
        ring.multiply(ring.ones(4)[::2], ring.ones(2))
    with pytest.raises(ValueError, match="broadcast"):
        ring.multiply(ring.ones(4), ring.ones(3))


@pytest.mark.skipif(not lanes.IFMA, reason="the other tests already ran on the portable path")
def test_the_portable_path_passes_the_same_tests():
    here = Path(__file__)
    script = (
        "import sys, pytest; from unpooled.crypto.lanes import IFMA; "
        "assert not IFMA; sys.exit(pytest.main(sys.argv[1:]))"
    )
    files = [here, here.with_name("test_paillier.py")]
    run = subprocess.run(
        [sys.executable, "-c", script, "-q", "-p", "no:cacheprovider", *files],
        env={**os.environ, "NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout + run.stderr

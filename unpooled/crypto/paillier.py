"""Paillier encryption of whole arrays, with the randomness of Damgård, Jurik and Nielsen.

Enc(m) = (1 + m·n)·h^α mod n², for one public n-th residue h and a fresh α of half the key's length.
A plaintext is a row of words, lowest first, and `Slots` packs several numbers into one.
"""

import hashlib
import math
import secrets
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import NoReturn, Self

import gmpy2
import numpy as np
from cryptography.hazmat.primitives.asymmetric import rsa
from pydantic import model_validator

from unpooled.arrays import Flags, Record, Words
from unpooled.crypto.lanes import LANES
from unpooled.crypto.limbs import join, split, to_words
from unpooled.crypto.montgomery import RandomPowers, Ring
from unpooled.errors import ProtocolError, SpecError
from unpooled.threads import CORES, on_cores

KEY_BITS = (2048, 3072, 4096)
_BLINDING_BITS = 64 + 64  # a sum of up to 2⁶⁴ exponents, then 64 bits to drown it
_SLICE_ROWS = 512  # so that the steps between kernels stay in cache
_ENCRYPTION_ROWS = 1024  # its steps are many, and its tables in no cache anyway
_DECRYPTION_ROWS = 128  # each has a table of its own powers


class Ciphertexts(Record):
    """Each as its two base-n digits, low then high: `digits` is (count, 2, words of n)."""

    key_id: bytes
    digits: Words

    @property
    def shape(self) -> tuple[int, ...]:
        return self.digits.shape[:1]


class PublicKey(Record):
    n: bytes  # both big-endian
    h: bytes

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.bits not in KEY_BITS or self.modulus % 2 == 0:
            raise ValueError(f"n must be odd, and as long as one of {KEY_BITS}")
        if not 1 < self.base < self.modulus**2 or math.gcd(self.base, self.modulus) != 1:
            raise ValueError("h must be a unit mod n²")
        return self

    @property
    def modulus(self) -> int:
        return int.from_bytes(self.n)

    @property
    def base(self) -> int:
        return int.from_bytes(self.h)

    @property
    def bits(self) -> int:
        return self.modulus.bit_length()

    @property
    def id(self) -> bytes:
        return hashlib.sha256(self.n).digest()[:16]

    @cached_property
    def ring(self) -> Ring:
        return Ring(self.modulus)

    def own(self, ciphertexts: Ciphertexts) -> Words:
        """Their digits, once known to be this key's."""
        if ciphertexts.key_id != self.id or ciphertexts.digits.shape[1:] != (2, self.ring.words):
            _refuse("was made for another key")
        return ciphertexts.digits

    def check(self, ciphertexts: Ciphertexts) -> Words:
        """Their digits, once known to be in range. Every use of a ciphertext starts here."""
        digits = self.own(ciphertexts)
        (modulus,) = to_words([self.modulus], self.ring.words)
        top = self.ring.words - 1 - (digits != modulus)[..., ::-1].argmax(axis=-1)
        below = np.take_along_axis(digits, top[..., None], axis=-1)[..., 0] < modulus[top]
        if not (below.all() and digits[:, 0].any(axis=-1).all()):
            _refuse("is out of range")
        return digits

    def add(self, terms: Sequence[Ciphertexts]) -> Ciphertexts:
        """Row by row, the encryption of the sum. It is as random as its terms, and no more."""
        ring, (first, *others) = self.ring, map(self.check, terms)
        if any(len(other) != len(first) for other in others):
            _refuse("is missing from a sum")
        scale = ring.residues([pow(ring.radix, len(others), ring.square)])  # a product loses an R

        def add_slice(rows: slice) -> Words:
            total = ring.multiply(ring.from_digits(first[rows]), scale)
            for other in others:
                ring.multiply(total, ring.from_digits(other[rows]))
            return ring.to_digits(total)

        return Ciphertexts(key_id=self.id, digits=_by_slices(add_slice, len(first)))

    def to_residues(self, ciphertexts: Ciphertexts) -> Words:
        """For long sums: multiplying residues in `ring` adds their plaintexts."""
        ring, digits = self.ring, self.check(ciphertexts)
        return _by_slices(
            lambda rows: ring.to_residues(ring.from_digits(digits[rows])), len(digits)
        )

    def from_residues(self, residues: Words) -> Ciphertexts:
        numbers = self.ring.from_residues(residues.copy())
        return Ciphertexts(key_id=self.id, digits=self.ring.to_digits(numbers))


class PrivateKey:
    """A fresh key. It cannot be printed, copied or sent."""

    def __init__(self, bits: int) -> None:
        if bits not in KEY_BITS:
            raise SpecError(f"There are no {bits}-bit Paillier keys. Choose one of {KEY_BITS}.")
        p, q = _prime_pair(bits)
        n = p * q
        base = int(gmpy2.powmod(-(secrets.randbelow(n) ** 2), n, n * n))
        self.public = PublicKey(n=n.to_bytes(bits // 8), h=base.to_bytes(bits // 4))
        self._halves = _Half(p, self.public), _Half(q, self.public)

    def __repr__(self) -> str:
        return "PrivateKey()"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a private key stays where it was made")

    def decrypt(self, ciphertexts: Ciphertexts) -> Words:
        digits, ring = self.public.check(ciphertexts), self.public.ring
        weights = np.concatenate([half.plaintext_weight for half in self._halves])

        def decrypt_slice(rows: slice) -> Words:
            logs = [half.logarithms(digits[rows]) for half in self._halves]
            return ring.to_digits(ring.combine(logs, weights))[:, 0]

        return _by_slices(decrypt_slice, len(digits), _DECRYPTION_ROWS)


class _Half:
    """What a key's holder computes mod p², and the weights that join it to the same mod q²."""

    def __init__(self, p: int, key: PublicKey) -> None:
        self.ring = ring = Ring(p)
        q = key.modulus // p
        shifts = 1, 1 << 64 * ring.words
        places = [digit * shift for digit in (1, key.modulus) for shift in shifts]
        self._quarter_weights = ring.residues(place * ring.radix for place in places)
        self._over_q, self._wide_limbs = ring.residues([pow(q, -1, p)]), key.ring.limbs
        # By the Chinese remainder theorem: from a residue mod p² to a residue mod n².
        lift = q**2 * pow(q**2 * ring.radix, -1, ring.square) * key.ring.radix
        self.lift_weight = key.ring.residues([lift])
        self.plaintext_weight = key.ring.residues([q * pow(-(q**2), -1, p)])

    def in_base_n(self, values: Words) -> Words:
        """The same numbers mod p², with the digits of a number mod n²: b·p is (b/q mod p)·n."""
        limbs, (low, high) = self.ring.limbs, np.hsplit(values, 2)
        high = self.ring.multiply(np.hstack([high, np.zeros_like(high)]), self._over_q)[:, :limbs]
        wide = np.zeros((len(values), 2, self._wide_limbs), np.uint64)
        wide[:, 0, :limbs], wide[:, 1, :limbs] = low, high
        return wide.reshape(-1, 2 * self._wide_limbs)

    def logarithms(self, digits: Words) -> Words:
        """The high digit of c^(p−1) mod p², which is −m·q mod p."""
        ring = self.ring
        limbs = ring.from_digits(digits.reshape(-1, 2, ring.words)).reshape(-1, 4 * ring.limbs)
        residues = ring.combine(np.hsplit(limbs, 4), self._quarter_weights)
        powers = ring.from_residues(ring.power(residues, ring.modulus - 1))
        return ring.reduce(powers)[:, ring.limbs :]


class Encryptor:
    """Encrypts from tables sized for about `count` plaintexts. A private key halves the work.

    Adding a `blinding` encryption to a sum hides which ciphertexts went into it, even from the
    key's holder, who knows all their exponents.
    """

    def __init__(self, key: PublicKey | PrivateKey, count: int, *, blinding: bool = False) -> None:
        self._public = key.public if isinstance(key, PrivateKey) else key
        self._halves = list(key._halves) if isinstance(key, PrivateKey) else []
        rings = [half.ring for half in self._halves] or [self._public.ring]
        bits = self._public.bits // 2 + (_BLINDING_BITS if blinding else 0)
        self._powers = RandomPowers(rings, self._public.base, bits, count)

    def encrypt(self, plaintexts: Words) -> Ciphertexts:
        ring = self._public.ring

        def encrypt_slice(rows: slice) -> Words:
            digits = np.zeros((len(plaintexts[rows]), 2, ring.words), np.uint64)
            digits[:, 0, 0], digits[:, 1] = 1, plaintexts[rows]
            return ring.to_digits(ring.multiply(self._noise(len(digits)), ring.from_digits(digits)))

        digits = _by_slices(encrypt_slice, len(plaintexts), _ENCRYPTION_ROWS)
        return Ciphertexts(key_id=self._public.id, digits=digits)

    def _noise(self, count: int) -> Words:
        """The residues of fresh powers of h."""
        ring, powers = self._public.ring, self._powers.draw(count)
        if not self._halves:
            return powers[0]
        first, second = (
            ring.multiply(half.in_base_n(power), half.lift_weight)
            for half, power in zip(self._halves, powers, strict=True)
        )
        return ring.reduce(first + second)


@dataclass(frozen=True)
class Slots:
    """As many numbers to a plaintext as fit, each with room for `min_bits` bits."""

    key_bits: int
    min_bits: int
    spare_bits: int = 0  # above the last slot

    @property
    def count(self) -> int:
        return (self.key_bits - 1 - self.spare_bits) // self.min_bits

    @property
    def bits(self) -> int:
        return (self.key_bits - 1 - self.spare_bits) // self.count

    def pack(self, words: Words) -> Words:
        """Plaintexts from words, (plaintexts, slots)."""
        if words.shape[1] > self.count:
            raise ValueError("more words than slots")
        return join(words, self.bits, self.key_bits // 64)

    def unpack(self, plaintexts: Words) -> Words:
        """Every slot mod 2⁶⁴."""
        return split(plaintexts, self.bits, self.count)

    def bits_below(self, plaintexts: Words) -> Flags:
        """The top bit of the slot below each. The first has none."""
        word, bit = np.divmod(np.arange(1, self.count, dtype=np.uint64) * self.bits - 1, 64)
        return np.pad(plaintexts[:, word] >> bit & 1 == 1, [(0, 0), (1, 0)])

    def add_to_each(self, plaintexts: Words, numbers: Iterable[int], modulus: int) -> Words:
        """Each plaintext, with its own number added to every slot."""
        ones = sum(1 << slot * self.bits for slot in range(self.count))
        sums = (
            (int.from_bytes(row.tobytes(), "little") + number * ones) % modulus
            for row, number in zip(plaintexts, numbers, strict=True)
        )
        return to_words(sums, self.key_bits // 64)

    def masks(self, count: int) -> Words:
        """Uniform plaintexts, short enough that adding any slots to them stays below n."""
        pattern = to_words([(1 << self.key_bits - 2) - 1], self.key_bits // 64)
        return random_words(count, pattern.size) & pattern


def random_words(*shape: int) -> Words:
    return np.frombuffer(secrets.token_bytes(8 * math.prod(shape)), np.uint64).reshape(shape)


def _prime_pair(bits: int) -> tuple[int, int]:
    """p ≡ q ≡ 3 mod 4 and gcd(p − 1, q − 1) = 2, as the short exponents require.

    They come from RSA keys that serve nothing else. Any two such primes have a product of `bits`.
    """
    found: list[int] = []
    while True:
        drawn = rsa.generate_private_key(65537, bits).private_numbers()
        found += [prime for prime in (drawn.p, drawn.q) if prime % 4 == 3]
        for p, q in combinations(found, 2):
            if math.gcd(p - 1, q - 1) == 2:
                return p, q


def _by_slices(work: Callable[[slice], Words], count: int, most: int = _SLICE_ROWS) -> Words:
    pieces = CORES * max(1, -(-count // (CORES * most)))
    size = LANES * max(1, -(-count // (pieces * LANES)))
    slices = [slice(start, start + size) for start in range(0, max(1, count), size)]
    return np.concatenate(on_cores(work, slices))


def _refuse(cause: str) -> NoReturn:
    raise ProtocolError(
        f"A Paillier ciphertext {cause}. Check that every party runs the same, unmodified version."
    )

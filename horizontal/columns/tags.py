"""Words as tags that all silos compute alike, and that the driver cannot trace back to words.

The keys are the job's own, and the driver has none. A lead silo, which drives, gets the tags
of its own words from another silo, blindly: the 2HashDH oblivious function of Jarecki, Kiayias
and Krawczyk, ePrint 2014/650.
"""

import hashlib
import itertools
import secrets
from collections.abc import Iterable, Iterator

import numpy as np
from nacl import bindings as sodium

from horizontal.core import Site
from unpooled.arrays import Floats, Octets, Record
from unpooled.job import Job
from unpooled.specs.data import Horizontal
from unpooled.threads import in_background

_PADDING = 256  # so that the answering silo learns only roughly how many words there are


class TagKey(Record):
    key: Octets


class Points(Record):
    points: Octets  # (words, 32)


def deal_keys(job: Job, data: Horizontal) -> Iterator[bytes]:
    """For `site.state.tag_keys`: a new one for each use. Their seed is on its way at once."""
    holders = [silo for silo in job.silos if silo in job.links.parties]
    if data.aggregation == "paillier" and holders.pop(0) == job.me:
        return iter(())
    seed = in_background(lambda: _shared_seed(job, holders))
    digests = (hashlib.blake2b(use.to_bytes(8), key=seed.result()) for use in itertools.count())
    return (sodium.crypto_core_ed25519_scalar_reduce(digest.digest()) for digest in digests)


def tags(site: Site, words: list[str]) -> Floats:
    """Floats from 1 to 2, with 52 random bits. Every silo must call this in the same step."""
    job, encoded = site.job, [word.encode() for word in words]
    if site.data.aggregation == "masks":
        key = next(site.state.tag_keys)
        return _as_floats(hashlib.blake2b(word, key=key).digest() for word in encoded)
    lead, *holders = job.silos
    points = [sodium.crypto_core_ed25519_from_uniform(_hash(word)) for word in encoded]
    if job.me == lead:
        # Each point has a blind of its own, and the padding is as random as they are.
        filler = sodium.crypto_core_ed25519_from_uniform(_hash(b""))
        points += [filler] * (-len(points) % _PADDING)
        blinds = [_scalar() for _ in points]
        link = job.links.to(holders[0], "tags")
        link.send(_record(map(_times, blinds, points)))
        answers = link.recv(Points, points=(len(points), 32)).points[: len(words)]
        inverses = map(sodium.crypto_core_ed25519_scalar_invert, blinds)
        keyed = list(map(_times, inverses, map(bytes, answers)))
    else:
        key = next(site.state.tag_keys)
        if job.me == holders[0]:
            link = job.links.to(lead, "tags")
            asked = link.recv(Points, points=(None, 32)).points
            link.send(_record(_times(key, bytes(point)) for point in asked))
        keyed = [_times(key, point) for point in points]
    return _as_floats(_hash(point + word) for point, word in zip(keyed, encoded, strict=True))


def _shared_seed(job: Job, holders: list[str]) -> bytes:
    dealer, *others = holders
    if job.me != dealer:
        return job.links.to(dealer, "tags").recv(TagKey, key=(32,)).key.tobytes()
    key = secrets.token_bytes(32)
    for other in others:
        job.links.to(other, "tags").send(TagKey(key=np.frombuffer(key, np.uint8)))
    return key


def _scalar() -> bytes:
    return sodium.crypto_core_ed25519_scalar_reduce(secrets.token_bytes(64))


def _times(scalar: bytes, point: bytes) -> bytes:
    return sodium.crypto_scalarmult_ed25519_noclamp(scalar, point)


def _hash(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()


def _record(points: Iterable[bytes]) -> Points:
    return Points(points=np.frombuffer(b"".join(points), np.uint8).reshape(-1, 32))


def _as_floats(digests: Iterable[bytes]) -> Floats:
    bits = np.frombuffer(b"".join(digest[:8] for digest in digests), np.uint64)
    return np.asarray(1 + (bits >> np.uint64(12)) / 2**52)

"""A sum over those silos that answer in time. See docs/protocols/secure-sum.md.

The double masks of Bonawitz et al., ePrint 2017/281, with fresh keys each round. Nothing is
secret-shared: each survivor opens its own masks, and only once all agree on who survived.
"""

import hashlib
import math
import secrets
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from horizontal.sums import fixed_point
from horizontal.sums.secure_sum import Masks, Part, mismatch, open_total, pairwise
from unpooled.arrays import Octets, Record
from unpooled.errors import ProtocolError
from unpooled.job import Job
from unpooled.wire.link import Link

_KEY_BYTES, _TOKEN_BYTES = 32, 16


class Survivors(Record):
    """D2. The coordinator names those whose parts came in time."""

    silos: tuple[str, ...] = ()  # none if the round is skipped
    small: tuple[str, ...] = ()  # those of them whose parts are too slight to hide another's


class Unmasking(Record):
    own_key: Octets  # locked by the tokens of all other survivors
    tokens: Octets  # one for each survivor
    pair_keys: Octets  # one for each silo left out


class Round:
    """One silo's keys for one round."""

    def __init__(self, job: Job, number: int, roster: tuple[str, ...]) -> None:
        self._job, self._number, self._roster = job, number, roster
        self._own = secrets.token_bytes(_KEY_BYTES)
        self._pairs = pairwise(job, roster, "round", str(number))

    def hide(self, arrays: list[NDArray[Any]]) -> Part:
        """D1. The pairwise masks, and one of its own."""
        return Masks([*self._pairs.values(), (self._own, True)]).hide(arrays)

    def unmask(self, survivors: Survivors, least: int, small: bool) -> Unmasking:
        """D3. Once only, so that no token is given for two lists of survivors."""
        me, alive = self._job.me, set(survivors.silos)
        counted = self._job.policy.min_silos
        if (
            not {me} <= alive <= set(self._roster)
            or len(alive) < least
            or len(alive - set(survivors.small)) < counted
            or small != (me in survivors.small)
        ):
            raise ProtocolError(
                f"It was asked to open a sum that has fewer than {least} of the round's silos. "
                "Ask the coordinator's operator to look into it."
            )
        agreed = hashlib.sha256(survivors.model_dump_json().encode()).hexdigest()
        given, expected = [], []
        for peer in survivors.silos:
            if peer == me:
                both = bytes(_KEY_BYTES)
            else:
                both = self._job.links.shared_key(peer, "survivors", str(self._number), agreed)
            halves = both[:_TOKEN_BYTES], both[_TOKEN_BYTES:]
            given.append(halves[me < peer])
            expected.append(halves[peer < me])
        lost = [self._pairs[peer][0] for peer in self._roster if peer not in alive]
        return Unmasking(
            own_key=_octets(self._own) ^ _lock(b"".join(expected)),
            tokens=_octets(b"".join(given)).reshape(-1, _TOKEN_BYTES),
            pair_keys=_octets(b"".join(lost)).reshape(-1, _KEY_BYTES),
        )


def least_survivors(min_silos: int, quorum: float, called: Sequence[str]) -> int:
    return max(min_silos, math.ceil(quorum * len(called)))


def unmasking_from(link: Link, survivors: Survivors, roster: tuple[str, ...]) -> Unmasking:
    alive = len(survivors.silos)
    return link.recv(
        Unmasking,
        own_key=(_KEY_BYTES,),
        tokens=(alive, _TOKEN_BYTES),
        pair_keys=(len(roster) - alive, _KEY_BYTES),
    )


def open_survivors(
    roster: tuple[str, ...], parts: Mapping[str, Part], unmaskings: Mapping[str, Unmasking]
) -> list[NDArray[Any]]:
    """D4. Add the parts, less the masks that do not cancel. `parts` is in the survivors' order."""
    first = next(iter(parts.values()))
    size = fixed_point.size_of(first.layout) + 1
    if any(part.layout != first.layout or len(part.words) != size for part in parts.values()):
        raise mismatch("the silos sent parts of different shapes")
    zeros = fixed_point.decode(first.layout, np.zeros_like(first.words))
    lost = [silo for silo in roster if silo not in parts]
    tokens = np.array([unmaskings[silo].tokens for silo in parts])
    total = np.zeros_like(first.words)
    for place, (silo, part) in enumerate(parts.items()):
        given = unmaskings[silo]
        own = given.own_key ^ _lock(tokens[:, place].tobytes())
        keys = [(bytes(key), silo < peer) for key, peer in zip(given.pair_keys, lost, strict=True)]
        total += part.words - Masks([*keys, (own.tobytes(), True)]).hide(zeros).words
    return open_total(Part(layout=first.layout, words=total), 0)  # the digests went with the masks


def _lock(tokens: bytes) -> Octets:
    return _octets(hashlib.sha256(tokens).digest())


def _octets(content: bytes) -> Octets:
    return np.frombuffer(content, np.uint8)

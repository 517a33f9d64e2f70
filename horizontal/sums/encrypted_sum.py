"""The secure sum under a lead silo's Paillier key. See docs/protocols/secure-sum.md.

The coordinator adds ciphertexts and sees no total. The parts keep their masks inside, so that a
part which it hands to the lead silo alone decrypts to noise.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from horizontal.sums.secure_sum import Part, mismatch, open_total
from unpooled.arrays import Record
from unpooled.crypto.paillier import Ciphertexts, Encryptor, PrivateKey, PublicKey, Slots
from unpooled.errors import ProtocolError
from unpooled.job import Job
from unpooled.party.folder import COORDINATOR

_SLOT_BITS = 64 + 7  # a word, and the carries of 127 silos
_EXPECTED_CIPHERTEXTS = 20_000  # in a job; it sizes the encryptor's tables


class EncryptedPart(Record):
    ciphertexts: Ciphertexts | None  # None once the job is done


class Lead:
    def __init__(self, job: Job, key_bits: int) -> None:
        # P1. The key goes over links that the coordinator can neither read nor change.
        self._job, self._key = job, PrivateKey(key_bits)
        for peer in (*job.partners, COORDINATOR):
            job.links.to(peer).send(self._key.public)

    def total(self, own: Part) -> list[NDArray[Any]]:
        """P4. Decrypt the others' sum, and add the part that cancels its masks."""
        slots = Slots(self._key.public.bits, _SLOT_BITS)
        link = self._job.links.to(COORDINATOR)
        words = slots.unpack(self._key.decrypt(link.recv(Ciphertexts))).ravel()
        if not 0 <= len(words) - len(own.words) < slots.count:
            raise mismatch("the silos sent parts of different shapes")
        np.add(own.words, words[: len(own.words)], out=own.words)
        return open_total(own, len(self._job.silos))


class Sender:
    def __init__(self, job: Job, key_bits: int) -> None:
        key = job.links.to(job.silos[0]).recv(PublicKey)
        if key.bits != key_bits:
            raise ProtocolError(f"{job.silos[0]} sent a key of another size than the job names.")
        self._link, self._slots = job.links.to(COORDINATOR), Slots(key_bits, _SLOT_BITS)
        self._encryptor = Encryptor(key, _EXPECTED_CIPHERTEXTS)

    def send(self, part: Part) -> None:
        """P2. Pack and encrypt."""
        count = self._slots.count
        words = np.pad(part.words, (0, -len(part.words) % count)).reshape(-1, count)
        self._link.send(EncryptedPart(ciphertexts=self._encryptor.encrypt(self._slots.pack(words))))

    def close(self) -> None:
        self._link.send(EncryptedPart(ciphertexts=None))


def coordinator(job: Job) -> None:
    """P3. Add the ciphertexts of each round, for the lead silo."""
    lead, *others = map(job.links.to, job.silos)
    key = lead.recv(PublicKey)
    while True:
        parts = [link.recv(EncryptedPart).ciphertexts for link in others]
        terms = [part for part in parts if part is not None]
        if not terms:
            return
        if len({term.shape for term in terms}) > 1 or len(terms) < len(parts):
            raise mismatch("the silos sent parts of different shapes")
        lead.send(key.add(terms))

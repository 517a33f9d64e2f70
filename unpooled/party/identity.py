"""A party's lasting Ed25519 key. Others pin it, so the coordinator cannot pose as its owner."""

import hashlib
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from nacl.exceptions import CryptoError
from nacl.public import SealedBox
from nacl.signing import SigningKey, VerifyKey
from pydantic import Field

from unpooled.files import write_private

_PIN = "^[0-9a-f]{64}$"
Pin = Annotated[str, Field(pattern=_PIN)]  # a public key
SIGNATURE_BYTES = 64


class Identity:
    def __init__(self, key: SigningKey) -> None:
        self._key = key
        self.pin = key.verify_key.encode().hex()

    @classmethod
    def load(cls, path: Path) -> "Identity":
        return cls(SigningKey(path.read_bytes()))

    @classmethod
    def load_or_create(cls, path: Path) -> "Identity":
        if not path.exists():
            write_private(path, SigningKey.generate().encode())
        return cls.load(path)

    def sign(self, purpose: Sequence[str], content: bytes) -> bytes:
        return self._key.sign(_statement(purpose, content)).signature

    def unseal(self, sealed: bytes) -> bytes:
        return SealedBox(self._key.to_curve25519_private_key()).decrypt(sealed)


def is_pin(text: str) -> bool:
    return bool(re.fullmatch(_PIN, text))


def is_signed(pin: str, purpose: Sequence[str], content: bytes, signature: bytes) -> bool:
    try:
        VerifyKey(bytes.fromhex(pin)).verify(_statement(purpose, content), signature)
    except (CryptoError, ValueError):
        return False
    return True


def seal(pin: str, content: bytes) -> bytes:
    return SealedBox(VerifyKey(bytes.fromhex(pin)).to_curve25519_public_key()).encrypt(content)


def _statement(purpose: Sequence[str], content: bytes) -> bytes:
    """The purpose is signed too, so that no signature serves in another place."""
    return json.dumps(["unpooled", *purpose, hashlib.sha256(content).hexdigest()]).encode()

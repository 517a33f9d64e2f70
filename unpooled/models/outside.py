"""A model that the silos hold no copy of, made small enough to travel in a request."""

import zlib
from typing import get_args

from pydantic import ValidationError

from unpooled.errors import SpecError
from unpooled.models.averaged import Parametric
from unpooled.models.linear import Linear
from unpooled.models.trees import Trees

Portable = Trees | Linear | Parametric
_KINDS: tuple[type[Portable], ...] = get_args(Portable)  # a packed model's first byte is its place
_MAX_SENT = 2 << 20  # to all parties together: half of what a coordinator takes
_MAX_UNPACKED = 1 << 26


def pack(model: Portable, parties: int) -> bytes:
    kind = next(kind for kind in _KINDS if isinstance(model, kind))
    packed = zlib.compress(model.model_dump_json(include=set(kind.model_fields)).encode())
    if len(packed) * parties > _MAX_SENT:
        raise SpecError(
            f"The model is too large to send to these silos: it packs into {len(packed):,} bytes, "
            f"and {_MAX_SENT // parties:,} fit. Evaluate it in the federation that trained it."
        )
    return bytes([_KINDS.index(kind)]) + packed


def unpack(packed: bytes) -> Portable:
    try:
        text = zlib.decompressobj().decompress(packed[1:], _MAX_UNPACKED)
        return _KINDS[packed[0]].model_validate_json(text)
    except (IndexError, zlib.error, ValidationError):
        raise SpecError("The model is damaged, or from a later version.") from None

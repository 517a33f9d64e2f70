"""Records as bounded chunks: a length, a protobuf header, then the raw bytes of each array."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

import numpy as np
from google.protobuf.message import DecodeError
from pydantic import ValidationError

from unpooled.arrays import Octets, Record
from unpooled.errors import DataError, ProtocolError
from unpooled.wire.federation_pb2 import Header

M = TypeVar("M", bound=Record)

CHUNK_BYTES = 1 << 20
MAX_HEADER_BYTES = 1 << 28
MAX_MESSAGE_BYTES = 1 << 32
MAX_ARRAYS = 1 << 20
_LENGTH_BYTES = 4


def encode(message: Record) -> list[memoryview]:
    """The message's parts, in order. Arrays are not copied."""
    arrays: list[Octets] = []
    fields = message.model_dump_json(context=arrays).encode()
    sizes = [len(array) for array in arrays]
    header = Header(kind=type(message).__name__, fields=fields, array_bytes=sizes)
    if _is_too_large(fields, sizes):
        raise DataError(
            f"A {header.kind} would hold over 4 GiB of arrays, or 256 MiB of other values. "
            "Use fewer rows or columns in one job."
        )
    raw = header.SerializeToString()
    return [memoryview(len(raw).to_bytes(_LENGTH_BYTES) + raw), *(array.data for array in arrays)]


def chunks(parts: Iterable[memoryview], most: int = CHUNK_BYTES) -> Iterator[bytes]:
    pending: list[memoryview] = []
    room = most
    for part in parts:
        while len(part) >= room:
            yield b"".join([*pending, part[:room]])
            pending, part, room = [], part[room:], most
        pending.append(part)
        room -= len(part)
    if room < most:
        yield b"".join(pending)


def decode(source: Iterator[bytes], kind: type[M], sender: str) -> tuple[M, int]:
    """One message, which must be a `kind`, and its size. Its arrays are fresh and writable."""
    rest = memoryview(b"")

    def read(count: int) -> Octets:
        nonlocal rest
        out = np.empty(count, np.uint8)
        room = out.data
        while len(rest) < len(room):
            room[: len(rest)] = rest
            room, rest = room[len(rest) :], memoryview(next(source, b""))
            if not rest:
                raise malformed(sender, kind, "it is cut short")
        room[:], rest = rest[: len(room)], rest[len(room) :]
        return out

    length = int.from_bytes(read(_LENGTH_BYTES).data)
    if length > MAX_HEADER_BYTES:
        raise malformed(sender, kind, "it is too large")
    try:
        header = Header.FromString(read(length).tobytes())
        if header.kind != kind.__name__:
            raise malformed(sender, kind, f"it is a {header.kind[:40]!r}")
        fields, sizes = header.fields, header.array_bytes[: MAX_ARRAYS + 1]
        if _is_too_large(fields, sizes):
            raise malformed(sender, kind, "it is too large")
        arrays = list(map(read, sizes))
        message = kind.model_validate_json(fields, context=arrays)
    except (DecodeError, ValidationError) as error:
        raise malformed(sender, kind, "its fields are wrong") from error
    if arrays or rest:
        raise malformed(sender, kind, "it has bytes to spare")
    return message, _LENGTH_BYTES + length + sum(sizes)


def _is_too_large(fields: bytes, sizes: list[int]) -> bool:
    return (
        len(sizes) > MAX_ARRAYS
        or sum(sizes) > MAX_MESSAGE_BYTES
        or len(fields) + 10 * len(sizes) + 100 > MAX_HEADER_BYTES  # with their framing
    )


def malformed(sender: str, kind: type[Record], cause: str) -> ProtocolError:
    return ProtocolError(
        f"{sender} sent a message that is no valid {kind.__name__}: {cause}. "
        "Check that every party runs the same, unmodified version."
    )

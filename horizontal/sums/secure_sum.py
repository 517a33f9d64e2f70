"""A sum over the silos in which no one sees a silo's own part. See docs/protocols/secure-sum.md.

Pairwise masks that cancel in the total: Bonawitz et al., ePrint 2017/281.
`double_masking` goes on without a silo, and `encrypted_sum` carries the parts under Paillier.
"""

import zlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from horizontal.sums import fixed_point
from horizontal.sums.fixed_point import Layout
from unpooled.arrays import Record, Words
from unpooled.crypto.aes import BLOCK_BYTES, key_stream
from unpooled.errors import ProtocolError
from unpooled.job import Job
from unpooled.wire.link import Link

_BLOCK = 1 << 14  # words masked at a time, so that they stay in cache
_ZEROS = memoryview(bytes(8 * _BLOCK))


class Part(Record):
    """Uniformly random words. The last is a check: a digest of the layout, masked like the rest."""

    layout: Layout
    words: Words


def pairwise(job: Job, roster: Sequence[str], *purpose: str) -> dict[str, tuple[bytes, bool]]:
    """1. Of each pair of silos, one adds the stream of their common key, and one subtracts it."""
    peers = (peer for peer in roster if peer != job.me)
    return {peer: (job.links.shared_key(peer, "masks", *purpose), job.me < peer) for peer in peers}


class Masks:
    """Its streams only move forward, so no mask serves twice."""

    def __init__(self, keys: Iterable[tuple[bytes, bool]]) -> None:
        self._streams = [(key_stream(key), np.add if adds else np.subtract) for key, adds in keys]
        self._buffer = np.empty(_BLOCK + BLOCK_BYTES // 8, np.uint64)

    def hide(self, arrays: list[NDArray[Any]]) -> Part:
        """2. Encode, and mask."""
        layout = fixed_point.layout_of(arrays)
        words = np.empty(fixed_point.size_of(layout) + 1, np.uint64)
        pieces = fixed_point.pieces(layout, words)
        for array, (kind, _), piece in zip(arrays, layout, pieces, strict=True):
            wide = kind in fixed_point.LIMBS
            self._mask(fixed_point.encode(array, piece), piece, wide)
            if wide:  # or the limbs' own sums would tell more than the total does
                fixed_point.carry(piece, kind)
        self._mask(np.array([_digest(layout)], np.uint64), words[-1:], False)
        return Part(layout=layout, words=words)

    def _mask(self, plain: Words, masked: Words, limbs: bool) -> None:
        for start in range(0, len(plain), _BLOCK):
            source, target = plain[start : start + _BLOCK], masked[start : start + _BLOCK]
            mask = self._buffer[: len(source)]
            for stream, apply in self._streams:
                stream.update_into(_ZEROS[: mask.nbytes], self._buffer.view(np.uint8).data)
                if limbs:
                    mask &= np.uint64(fixed_point.LIMB)
                source = apply(source, mask, out=target)


def add_parts(links: Sequence[Link]) -> list[NDArray[Any]]:
    """3. The coordinator adds one part from every silo."""
    total = links[0].recv(Part, words=(None,))
    for link in links[1:]:
        part = link.recv(Part, words=(None,))
        if part.layout != total.layout or len(part.words) != len(total.words):
            raise mismatch(f"{links[0].peer} and {link.peer} sent parts of different shapes")
        np.add(total.words, part.words, out=total.words)
    return open_total(total, len(links))


def open_total(total: Part, silos: int) -> list[NDArray[Any]]:
    """4. The masks have cancelled only if each silo's part went in exactly once."""
    if len(total.words) != fixed_point.size_of(total.layout) + 1:
        raise mismatch("a part does not match its description")
    if total.words[-1] != silos * _digest(total.layout):
        raise mismatch("the masks do not cancel")
    return fixed_point.decode(total.layout, total.words)


def mismatch(cause: str) -> ProtocolError:
    return ProtocolError(
        f"A sum failed: {cause}. Check that every party runs the same version, and that a "
        "plug-in's step returns the same shapes and types at every silo."
    )


def _digest(layout: Layout) -> int:
    return zlib.crc32(repr(layout).encode())

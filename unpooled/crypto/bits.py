"""Bit matrices: bit b of a row is bit b % 64 of its word b // 64."""

import numpy as np

from unpooled.arrays import Flags, Words
from unpooled.jit import kernel

_TILE_WORDS = 32  # 64 rows of these stay in the first-level cache


def words_for(bits: int) -> int:
    return -(-bits // 64)


def pack(flags: Flags) -> Words:
    """Pack the last axis, and fill its last word with zeros."""
    octets = np.packbits(flags, axis=-1, bitorder="little")
    words = np.zeros((*flags.shape[:-1], words_for(flags.shape[-1])), np.uint64)
    words.view(np.uint8)[..., : octets.shape[-1]] = octets
    return words


@kernel
def transpose(matrix: Words, out: Words) -> None:
    """Read (64 a, b) words and write (64 b, a), many 64 × 64 squares at a time."""
    at = np.uint64  # an unsigned index needs no test for wrapping, so the loops become vector code
    tile = np.empty(64 * _TILE_WORDS, np.uint64)
    for first in range(0, matrix.shape[1], _TILE_WORDS):
        width = min(_TILE_WORDS, matrix.shape[1] - first)
        for band in range(out.shape[1]):
            for row in range(64):
                for word in range(width):
                    tile[at(row * width + word)] = matrix[at(64 * band + row), at(first + word)]
            # Swap the upper right and lower left quarters of ever smaller squares.
            half, mask = 32, np.uint64(0xFFFFFFFF)
            while half:
                for row in range(0, 64, 2 * half):
                    for word in range(half * width):
                        upper, lower = at(row * width + word), at((row + half) * width + word)
                        change = ((tile[upper] >> np.uint64(half)) ^ tile[lower]) & mask
                        tile[upper] ^= change << np.uint64(half)
                        tile[lower] ^= change
                half //= 2
                mask ^= mask << np.uint64(half)
            for word in range(width):
                for row in range(64):
                    out[at(64 * (first + word) + row), band] = tile[at(row * width + word)]

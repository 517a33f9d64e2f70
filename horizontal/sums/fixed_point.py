"""Numbers as words whose sums are exact, whatever the order of adding.

Unsigned words add mod 2⁶⁴. Integers take one word. A float takes five limbs of 56 bits, which
leaves each word room for the carries of 127 silos. A `short` one takes two, and has less range.
"""

import math
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import NonNegativeInt

from unpooled.arrays import Floats, Words
from unpooled.errors import DataError

LIMB_BITS = 56
LIMBS, _FRACTION_BITS = {"float": 5, "short": 2}, {"float": 128, "short": 52}
_SHORT = np.dtype([("short", np.float64)])
MAX_INTEGER = 2**LIMB_BITS
LIMB = (1 << LIMB_BITS) - 1

Kind = Literal["word", "integer", "float", "short"]
Layout = list[tuple[Kind, tuple[NonNegativeInt, ...]]]


def short(floats: Floats) -> NDArray[Any]:
    """Marks floats that are below 2⁵², and need no finer unit than 2⁻⁵². Their total is plain."""
    return floats.view(_SHORT)


def layout_of(arrays: list[NDArray[Any]]) -> Layout:
    return [(_kind(array), array.shape) for array in arrays]


def size_of(layout: Layout) -> int:
    return sum(math.prod(shape) * LIMBS.get(kind, 1) for kind, shape in layout)


def pieces(layout: Layout, words: Words) -> Iterator[Words]:
    """Each array's words, as a view."""
    for entry in layout:
        size = size_of([entry])
        yield words[:size]
        words = words[size:]


def encode(array: NDArray[Any], room: Words) -> Words:
    """Flat. Floats are written to `room`, limb by limb, lowest first. Words are not copied."""
    kind, flat = _kind(array), array.ravel()
    if kind == "word":
        return flat
    flat = flat.astype(np.float64 if kind in LIMBS else np.int64)
    # 127 of them and a sign still fit.
    bound = _unit(kind, LIMBS[kind]) / 256 if kind in LIMBS else MAX_INTEGER
    if not ((-bound < flat) & (flat < bound)).all():
        raise DataError(
            f"A value to be summed is not a number, or is beyond ±{bound:.0e}. "
            "Look for infinite or huge values, and rescale their columns."
        )
    if kind == "integer":
        return flat.view(np.uint64)
    limbs = room.view(np.int64).reshape(LIMBS[kind], -1)
    for place in reversed(range(len(limbs))):
        unit = _unit(kind, place)
        np.rint(flat / unit, out=limbs[place], casting="unsafe")
        flat -= limbs[place] * unit
    return room


def carry(words: Words, kind: Kind) -> None:
    """Bring signed limbs into 0 to 2⁵⁶ − 1, in place. The last one's carry is dropped."""
    limbs = words.view(np.int64).reshape(LIMBS[kind], -1)
    for place in range(len(limbs) - 1):
        limbs[place + 1] += limbs[place] >> LIMB_BITS
    limbs &= LIMB


def decode(layout: Layout, words: Words) -> list[NDArray[Any]]:
    """The arrays of a total, whose words it takes over."""
    arrays: list[NDArray[Any]] = []
    for (kind, shape), piece in zip(layout, pieces(layout, words), strict=True):
        whole = piece.view(np.int64) if kind == "integer" else piece
        flat = _floats(piece, kind) if kind in LIMBS else whole
        arrays.append(flat.reshape(shape))
    return arrays


def _floats(words: Words, kind: Kind) -> Floats:
    carry(words, kind)
    limbs = words.view(np.int64).reshape(LIMBS[kind], -1)
    signs = 1 - 2 * (limbs[-1] >> LIMB_BITS - 1)
    limbs *= signs
    carry(words, kind)
    total = np.zeros(limbs.shape[1])
    for place, limb in enumerate(limbs):
        total += limb * _unit(kind, place)
    return np.asarray(total * signs)


def _unit(kind: Kind, place: int) -> float:
    return 2.0 ** (place * LIMB_BITS - _FRACTION_BITS[kind])


def _kind(array: NDArray[Any]) -> Kind:
    if array.dtype == _SHORT:
        return "short"
    if array.dtype == np.uint64:
        return "word"
    if array.dtype.kind not in "biuf":
        raise TypeError(f"only numbers can be summed, not {array.dtype}")
    return "float" if array.dtype.kind == "f" else "integer"

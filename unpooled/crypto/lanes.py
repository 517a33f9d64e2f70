"""The hot loop of Paillier: Montgomery multiplication mod m², several numbers at once.

A number is two base-m digits, a + b·m. If a·c + q·m = u·R is the usual Montgomery step, then

    (a + b·m)(c + d·m) / R = u + m·(a·d + b·c − q) / R   (mod m²),

which takes five digit-by-digit products where a modulus of twice the length takes eight.
A factor that is *split*, as c·(1 + t·m), takes four: the t are added up, and multiplied in once.
Digits may exceed m a little. They are cut into limbs, and multiplied a tile of limbs at a time,
in registers, with one number in each lane of a vector.

Limbs have 52 bits where numba compiles for AVX-512 IFMA, and 26 elsewhere. numba keys its cache by
that same target, and NUMBA_CPU_NAME=generic selects the portable path on any machine.
"""

from collections.abc import Callable
from inspect import signature
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, models, register_model

from unpooled.arrays import Ints, Words
from unpooled.jit import kernel

IFMA = "+avx512ifma" in cpu_target.target_context.codegen().magic_tuple()[-1]
# Either way a limb's product adds under 2⁵² to a 64-bit sum, so 4,096 of them fit.
LANES, LIMB_BITS = (8, 52) if IFMA else (4, 26)
LIMB_MASK = 2**LIMB_BITS - 1
TILE = 5  # limbs: the sums of a tile's products just fill the registers
SQUARE = -1  # in place of a row to multiply by

_VECTOR = ir.VectorType(ir.IntType(64), LANES)
_ZERO = _VECTOR(None)
_INT = ir.IntType(32)


class _Emitter:
    """Writes vector instructions. A list of vectors is a number, lowest limb first."""

    def __init__(self, builder: Any) -> None:
        self.ir = builder

    def call(self, name: str, result: Any, *operands: Any) -> Any:
        kind = ir.FunctionType(result, [operand.type for operand in operands])
        return self.ir.call(cgutils.get_or_insert_function(self.ir.module, kind, name), operands)

    def load(self, words: Any, count: int = TILE) -> list[Any]:
        return [self.ir.load(self._vector(words, i), align=8) for i in range(count)]

    def store(self, words: Any, vectors: list[Any]) -> None:
        for i, vector in enumerate(vectors):
            self.ir.store(vector, self._vector(words, i), align=8)

    def low(self, total: Any, x: Any, y: Any) -> Any:
        if IFMA:
            return self.call("llvm.x86.avx512.vpmadd52l.uq.512", _VECTOR, total, x, y)
        x, y = (self.ir.and_(factor, _VECTOR([2**32 - 1] * LANES)) for factor in (x, y))
        return self.ir.add(total, self.ir.mul(x, y))

    def high(self, total: Any, x: Any, y: Any) -> Any:
        """What `low` left out of the product: it belongs one limb up."""
        if IFMA:
            return self.call("llvm.x86.avx512.vpmadd52h.uq.512", _VECTOR, total, x, y)
        return total

    def limb(self, total: Any) -> Any:
        return self.ir.and_(total, _VECTOR([LIMB_MASK] * LANES))

    def carry(self, total: Any, into: Any) -> Any:
        return self.ir.add(into, self.ir.lshr(total, _VECTOR([LIMB_BITS] * LANES)))

    def add(self, xs: list[Any], ys: list[Any]) -> list[Any]:
        return [self.ir.add(x, y) for x, y in zip(xs, ys, strict=False)] + xs[len(ys) :]

    def merge(self, sums: list[Any]) -> list[Any]:
        return self.add(sums[: 2 * TILE], sums[2 * TILE :])

    def transpose(self, vectors: list[Any]) -> list[Any]:
        half = LANES // 2
        zips = [
            ir.VectorType(_INT, LANES)([start + i // 2 + i % 2 * LANES for i in range(LANES)])
            for start in (0, half)
        ]
        for _ in range(half.bit_length()):
            pairs = zip(vectors[:half], vectors[half:], strict=True)
            vectors = [self.ir.shuffle_vector(x, y, order) for x, y in pairs for order in zips]
        return vectors

    def rows(self, table: Any, offsets: Any) -> list[Any]:
        starts = (self.ir.load(self.ir.gep(offsets, [_INT(lane)])) for lane in range(LANES))
        return [self.ir.gep(table, [start]) for start in starts]

    def _vector(self, words: Any, index: int) -> Any:
        return self.ir.bitcast(self.ir.gep(words, [_INT(index * LANES)]), _VECTOR.as_pointer())


class _SumsType(types.Type):
    """Two tiles of limb sums. Low and high halves stay apart, so neither waits on the other."""


_SUMS = _SumsType("limb_sums")
_SUMS_IR = ir.ArrayType(_VECTOR, 4 * TILE)
register_model(_SumsType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _SUMS_IR))


def _instruction(write: Callable[..., list[Any] | None]) -> Any:
    """Let kernels call `write`. It sees sums as lists, and `(array, index)` as a pointer."""
    gives_sums = signature(write).return_annotation is not None

    def emit(context: Any, builder: Any, called: Any, packed: Any) -> Any:
        def unpack(kind: Any, value: Any) -> Any:
            parts = cgutils.unpack_tuple(builder, value, 4 * TILE if kind == _SUMS else 2)
            if kind == _SUMS:
                return parts
            array = context.make_array(kind[0])(context, builder, parts[0])
            return builder.gep(array.data, [parts[1]])

        kinds = called.args[0]
        values = cgutils.unpack_tuple(builder, packed[0], len(kinds))
        sums = write(_Emitter(builder), *map(unpack, kinds, values))
        if sums is None:
            return context.get_dummy_value()
        return cgutils.pack_array(builder, sums + [_ZERO] * (4 * TILE - len(sums)))

    def typed(_: Any, *kinds: Any) -> Any:
        result = _SUMS if gives_sums else types.void
        return result(types.StarArgTuple.from_types(kinds)), emit

    return intrinsic(typed)


@_instruction
def _zero(emit: _Emitter) -> list[Any]:
    return []


@_instruction
def _add_product(emit: _Emitter, sums: list[Any], x: Any, y: Any) -> list[Any]:
    ys = emit.load(y)
    for i, x_limb in enumerate(emit.load(x)):
        for j, y_limb in enumerate(ys):
            low, high = i + j, 2 * TILE + i + j + 1
            sums[low] = emit.low(sums[low], x_limb, y_limb)
            sums[high] = emit.high(sums[high], x_limb, y_limb)
    return sums


@_instruction
def _double(emit: _Emitter, sums: list[Any]) -> list[Any]:
    return emit.add(sums, sums)


@_instruction
def _sum(emit: _Emitter, x: Any, y: Any) -> list[Any]:
    return emit.add(emit.load(x), emit.load(y))


@_instruction
def _add_difference(emit: _Emitter, sums: list[Any], x: Any, y: Any) -> list[Any]:
    return emit.add(sums, list(map(emit.ir.sub, emit.load(x), emit.load(y))))


@_instruction
def _cancel_tile(
    emit: _Emitter, sums: list[Any], carried: list[Any], quotient: Any, modulus: Any, inverse: Any
) -> list[Any]:
    """Add the multiple of the modulus's first tile that clears the low tile. Gives the carry."""
    sums = emit.add(emit.merge(sums), carried[:TILE])
    moduli, (factor,) = emit.load(modulus), emit.load(inverse, 1)
    quotients = []
    for i in range(TILE):
        quotients.append(emit.limb(emit.low(_ZERO, sums[i], factor)))
        for j, limb in enumerate(moduli):
            sums[i + j] = emit.low(sums[i + j], quotients[i], limb)
        highs = [emit.high(_ZERO, quotients[i], limb) for limb in moduli]
        sums[i + 1 :] = emit.add(sums[i + 1 :], highs)
        sums[i + 1] = emit.carry(sums[i], sums[i + 1])
    emit.store(quotient, quotients)
    return sums[TILE:]


@_instruction
def _store_tile(emit: _Emitter, sums: list[Any], carried: list[Any], out: Any) -> list[Any]:
    """Write the low tile as limbs. Gives the carry."""
    sums = emit.add(emit.merge(sums), carried[:TILE])
    for i in range(TILE):
        sums[i + 1] = emit.carry(sums[i], sums[i + 1])
    emit.store(out, [emit.limb(total) for total in sums[:TILE]])
    return sums[TILE:]


@_instruction
def _rows_to_lanes(emit: _Emitter, lanes: Any, table: Any, offsets: Any) -> None:
    emit.store(lanes, emit.transpose([emit.load(row, 1)[0] for row in emit.rows(table, offsets)]))


@_instruction
def _lanes_to_rows(emit: _Emitter, lanes: Any, table: Any, offsets: Any) -> None:
    vectors = emit.transpose(emit.load(lanes, LANES))
    for row, vector in zip(emit.rows(table, offsets), vectors, strict=True):
        emit.store(row, [vector])


@_instruction
def _prefetch(emit: _Emitter, word: Any) -> None:
    emit.call("llvm.prefetch.p0", ir.VoidType(), word, _INT(0), _INT(2), _INT(1))


@kernel
def _multiply(work: Words, size: int, squaring: bool, with_d: bool) -> None:
    """(a, b) ← (a, b)·(c, d) / R, or its own square. `work` holds digits of `size` words each."""
    a, b, c, d, q, r = 0, size, 2 * size, 3 * size, 4 * size, 5 * size
    modulus, offset, inverse = 6 * size, 7 * size, 10 * size
    tile = TILE * LANES
    low_carry = high_carry = _zero()
    for k in range(0, 2 * size, tile):
        first, end = max(0, k + tile - size), min(k + tile, size)

        sums = _zero()
        if squaring:
            for i in range(first, min(k // 2, end), tile):
                sums = _add_product(sums, (work, a + i), (work, a + k - i))
            sums = _double(sums)
            if k % (2 * tile) == 0:
                sums = _add_product(sums, (work, a + k // 2), (work, a + k // 2))
        else:
            for i in range(first, end, tile):
                sums = _add_product(sums, (work, a + i), (work, c + k - i))
        for i in range(first, min(k, size), tile):
            sums = _add_product(sums, (work, q + i), (work, modulus + k - i))
        if k < size:
            low_carry = _cancel_tile(
                sums, low_carry, (work, q + k), (work, modulus), (work, inverse)
            )
        else:  # No later product reads the tile that this overwrites.
            low_carry = _store_tile(sums, low_carry, (work, a + k - size))

        sums = _zero()
        if squaring:
            for i in range(first, end, tile):
                sums = _add_product(sums, (work, a + i), (work, b + k - i))
            sums = _double(sums)
        else:
            for i in range(first, end, tile):
                if with_d:
                    sums = _add_product(sums, (work, a + i), (work, d + k - i))
                sums = _add_product(sums, (work, b + i), (work, c + k - i))
        for i in range(first, min(k, size), tile):
            sums = _add_product(sums, (work, r + i), (work, modulus + k - i))
        if k < size:
            sums = _add_difference(sums, (work, offset + k), (work, q + k))
            high_carry = _cancel_tile(
                sums, high_carry, (work, r + k), (work, modulus), (work, inverse)
            )
        else:
            high_carry = _store_tile(sums, high_carry, (work, b + k - size))


@kernel
def _add(work: Words, size: int, total: int, term: int) -> None:
    """To the digit that starts at `total`, the one that starts at `term`."""
    carry = _zero()
    for k in range(0, size, TILE * LANES):
        carry = _store_tile(_sum((work, total + k), (work, term + k)), carry, (work, total + k))


@kernel
def multiply_rows(
    values: Words, at: Ints, table: Words, picks: Ints, constants: Words, split: bool
) -> None:
    """Multiply values[at[i]] by table[picks[i, 0]], then by table[picks[i, 1]], and so on.

    A column of SQUARE in `picks` squares it. Any LANES entries of `at` in a row must differ.
    `constants` holds the modulus m, a multiple of m with no limb below LIMB_MASK, R, and −1/m.
    If `split`, the rows of `values` and `table` hold c and t·R, and the results are as ever.
    """
    width, (count, steps) = values.shape[1], picks.shape
    size = width // 2 * LANES
    work = np.empty(11 * size + LANES + 8, np.uint64)
    work = work[-np.int64(work.ctypes.data) % 64 // 8 :]  # on a cache line
    for i in range(len(constants) * LANES):
        work[6 * size + i] = constants[i // LANES]
    b, c, d, one, t = size, 2 * size, 3 * size, 8 * size, 10 * size + LANES
    targets, sources = np.empty(LANES, np.int64), np.empty(LANES, np.int64)

    for first in range(0, count, LANES):
        # Spare lanes repeat the last item, and store the same result.
        for lane in range(LANES):
            targets[lane] = at[min(first + lane, count - 1)] * width
            upcoming = at[min(first + LANES + lane, count - 1)] * width
            for limb in range(0, width + 7, 8):
                _prefetch((values, upcoming + limb))
        for block in range(0, width, LANES):
            limb = min(block, width - LANES)
            _rows_to_lanes((work, limb * LANES), (values, limb), (targets, 0))
        if split:
            for i in range(size):
                work[t + i], work[b + i] = work[b + i], 0

        for step in range(steps):
            squaring = picks[first, step] == SQUARE
            if not squaring:
                for lane in range(LANES):
                    sources[lane] = picks[min(first + lane, count - 1), step] * width
                for block in range(0, width, LANES):
                    limb = min(block, width - LANES)
                    _rows_to_lanes((work, c + limb * LANES), (table, limb), (sources, 0))
            if step + 1 < steps and picks[first, step + 1] != SQUARE:
                for item in range(first, min(first + LANES, count)):
                    for limb in range(0, width + 7, 8):
                        _prefetch((table, picks[item, step + 1] * width + limb))
            _multiply(work, size, squaring, not split)
            if split:
                _add(work, size, t, t if squaring else d)
        if split:
            for i in range(2 * size):
                work[c + i] = work[one + i]
            _add(work, size, d, t)
            _multiply(work, size, False, True)

        for block in range(0, width, LANES):
            limb = min(block, width - LANES)
            _lanes_to_rows((work, limb * LANES), (values, limb), (targets, 0))

"""A gradient and a hessian in one word, so that adding words mod 2⁶⁴ adds both, exactly.

The gradient is the signed high half and the hessian the unsigned low half.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from unpooled.arrays import Flags, Floats, Words
from unpooled.errors import DataError
from unpooled.jit import kernel
from unpooled.specs.trees import BoostedTrees


class Scale(NamedTuple):
    """What one unit of each half stands for. Powers of two, which keep whole weights exact."""

    gradient: float
    hessian: float

    @classmethod
    def fitting(cls, absolute_gradient: float, hessian: float, rows: int) -> Self:
        """The finest at which no sum overflows, even if every row is rounded away from zero."""
        if not absolute_gradient + hessian < 1e150:  # gains hold their squares
            raise DataError(
                "The gradients are too large to compute with. Rescale the label or the weights, "
                "and check that a Poisson offset is the logarithm of the exposure."
            )
        units = absolute_gradient / (2**31 - 1 - rows), hessian / (2**32 - 1 - rows)
        return cls(*(math.ldexp(1, math.frexp(unit)[1]) for unit in units))


def unpack(words: Words, scale: Scale) -> tuple[Floats, Floats]:
    return (words.view(np.int64) >> 32) * scale.gradient, (words & 0xFFFFFFFF) * scale.hessian


def draws(keys: Words, spec: BoostedTrees, tree: int, held: int = 0) -> tuple[Flags | bool, Words]:
    """Which rows a tree samples, and the dither that rounds their gradients.

    A row keeps its dither for 2^held trees. The rows take turns at drawing a new one.
    """

    def drawn(keys: Words, *purpose: int) -> Words:
        (salt,) = np.random.SeedSequence([spec.seed, *purpose]).generate_state(1, np.uint64)
        return draw(keys, salt)

    sampled = spec.subsample == 1 or drawn(keys, tree, 1) < spec.subsample * 2.0**64
    return sampled, drawn(_by_turn(keys, tree, held), 2)


@kernel
def pack(gradients: Floats, hessians: Floats, scale: Scale, dither: Words) -> Words:
    """Round up with a chance equal to the fraction, so that sums of many tiny values are right."""
    words = np.empty(len(gradients), np.uint64)
    for row in range(len(words)):
        bits = np.int64(dither[row])
        high = math.floor(gradients[row] / scale.gradient + (bits & 0xFFFFF) / 2**20)
        low = math.floor(hessians[row] / scale.hessian + (bits >> 20 & 0xFFFFF) / 2**20)
        words[row] = (high << 32) + low
    return words


@kernel
def _by_turn(keys: Words, tree: int, held: int) -> Words:
    turned = np.empty(len(keys), np.uint64)
    for row in range(len(keys)):
        turn = tree + (np.int64(keys[row]) & (1 << held) - 1) >> held
        turned[row] = keys[row] + np.uint64(turn << 32)
    return turned


@kernel
def draw(keys: Words, salt: np.uint64) -> Words:
    """A word per row, from its key and not its position: SplitMix64's mixer, and no secret."""
    words = np.empty(len(keys), np.uint64)
    for row in range(len(keys)):
        word = keys[row] * np.uint64(0x9E3779B97F4A7C15) + salt
        word = (word ^ word >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
        word = (word ^ word >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
        words[row] = word ^ word >> np.uint64(31)
    return words

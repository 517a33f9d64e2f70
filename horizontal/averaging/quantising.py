"""Numbers rounded at random to a few bits, and packed so that adding words adds each of them."""

from typing import NamedTuple

import numpy as np

from unpooled.arrays import Floats, Words


class Lanes(NamedTuple):
    bits: int  # for a silo with an average part of the reach
    silos: int
    reach: float  # the sum over the silos of each one's largest magnitude

    def pack(self, values: Floats, random: np.random.Generator) -> Words:
        """Unbiased: a value is rounded up with a chance equal to its fraction."""
        levels = np.floor(values / self._unit + random.random(len(values))).astype(np.int64)
        levels = np.pad(levels, (0, -len(levels) % self._count)).reshape(-1, self._count)
        return np.asarray((levels.view(np.uint64) << self._shifts).sum(axis=1))

    def unpack(self, total: Words, size: int) -> Floats:
        half = 1 << self._width - 1
        raised = total + (np.uint64(half) << self._shifts).sum()  # so that no lane borrows
        levels = (raised[:, None] >> self._shifts) & np.uint64(2 * half - 1)
        return np.asarray((levels.ravel()[:size].astype(np.int64) - half) * self._unit)

    @property
    def _count(self) -> int:
        return 64 // (self.bits + (self.silos - 1).bit_length())  # with room for the carries

    @property
    def _width(self) -> int:
        return min(32, 64 // self._count)

    @property
    def _shifts(self) -> Words:
        return np.arange(self._count, dtype=np.uint64) * np.uint64(self._width)

    @property
    def _unit(self) -> float:
        """No total overflows, even if every silo rounds away from zero."""
        return (self.reach or 1) / ((1 << self._width - 1) - self.silos - 1)

"""The few values that stray from a spacing which all the others of their column keep.

Where a column is whole in every row but one, the fraction of its sum with whole labels gives that
row's label. So it does with any other spacing and origin: all even but one, or all multiples of 50.
"""

import numpy as np

from unpooled.arrays import Flags, Floats, Ints

_BINS = 1024  # in a standard deviation: twice as fine as the grid on which a column is summed
_SPAN = 128  # standard deviations, which sets how closely a spacing is first placed
_FINEST = 128  # spacings in a standard deviation; the grid's rounding blurs finer ones
_EXACT = 1e-6  # of a standard deviation


def without_strays(column: Floats, min_rows: int) -> tuple[Floats, bool]:
    """Each stray becomes the nearest of the other values. And whether there was any."""
    moved = False
    while True:
        values, places, counts = np.unique(column, return_inverse=True, return_counts=True)
        if len(values) < 3 or counts.min() >= min_rows:
            return column, moved
        strays = _strays((values - column.mean()) / column.std(), counts, min_rows)
        if not strays.any():
            return column, moved
        others = values[~strays]
        values[strays] = others[np.abs(values[strays, None] - others).argmin(axis=1)]
        column, moved = values[places], True


def _strays(values: Floats, counts: Ints, min_rows: int) -> Flags:
    """A spacing that nearly all rows keep is a peak of the histogram's Fourier transform."""
    bins = np.rint(values * _BINS).astype(np.int64) % (_BINS * _SPAN)
    waves = np.fft.rfft(np.bincount(bins, counts, _BINS * _SPAN))[: _FINEST * _SPAN]
    height = np.abs(waves)
    peaks = (height[1:-1] > height[:-2]) & (height[1:-1] >= height[2:])
    high = height[1:-1] > max(0.9 * height[0] - 2 * min_rows, height[0] / 2)
    for peak in 1 + np.flatnonzero(peaks & high):
        turns = values * peak / _SPAN
        near = np.cos(2 * np.pi * turns + np.angle(waves[peak])) > 0.8
        origin = np.argmax(counts * near)
        whole = np.rint(turns - turns[origin])
        apart = whole != 0
        if not apart.any():
            continue
        # The median gives the spacing exactly, whatever the strays are.
        spacings = (values - values[origin])[apart] / whole[apart]
        order = np.argsort(spacings)
        rows = np.cumsum(counts[apart][order])
        spacing = spacings[order[rows >= rows[-1] / 2][0]]
        off = np.abs((values - values[origin] + spacing / 2) % spacing - spacing / 2)
        order = np.argsort(-off)
        rest = order[np.cumsum(counts[order]) >= min_rows]
        # One row outweighs all the others, or it and a few more far outweigh the rest.
        least = min(counts @ off**2 / 2, 10 * counts[rest] @ off[rest] ** 2)
        strays = off > max(np.sqrt(least), _EXACT)
        if strays.any():
            return np.asarray(strays)
    return np.zeros(len(values), np.bool_)

"""Columns as small integers. Bin 0 of every column holds its missing values."""

from collections.abc import Iterable
from functools import cached_property
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from unpooled.arrays import Flags, Floats, Ints, Octets, Record

MAX_BINS = 256  # the missing one included, so that a bin is one byte
MISSING = 0


class Binning(Record):
    """How one column is binned: numbers by their edges, a category by its level codes."""

    edges: Floats  # the least value of each bin but the first
    levels: int | None = Field(default=None, ge=0, lt=MAX_BINS)

    @model_validator(mode="after")
    def _fits_a_byte(self) -> Self:
        if self.edges.ndim != 1 or self.bin_count > MAX_BINS:
            raise ValueError("too many edges")
        return self

    @property
    def bin_count(self) -> int:
        return 1 + (len(self.edges) + 1 if self.levels is None else self.levels)

    def apply(self, values: Floats) -> Octets:
        if self.levels is not None:
            return np.where(np.isnan(values), MISSING, values + 1).astype(np.uint8)
        from unpooled.learning.scoring_kernels import bin_numbers

        edges = np.full(MAX_BINS - 1, np.nan)
        edges[: len(self.edges)] = self.edges
        return bin_numbers(np.require(values, np.float64, ["C", "W"]), edges)


class Columns(Record):
    """All that growing a tree needs to know of the columns. A histogram has a cell per bin."""

    bin_counts: Ints
    categorical: Flags
    monotone: Ints  # -1, 0 or 1

    @model_validator(mode="after")
    def _in_range(self) -> Self:
        shape = (self.bin_counts.size,)
        if not self.bin_counts.shape == self.categorical.shape == self.monotone.shape == shape:
            raise ValueError("the arrays differ in shape")
        if ((self.bin_counts < 1) | (self.bin_counts > MAX_BINS)).any():
            raise ValueError("a bin count is out of range")
        if not np.isin(self.monotone, (-1, 0, 1)).all():
            raise ValueError("a monotone sign is out of range")
        return self

    @classmethod
    def of(cls, binnings: list[Binning], monotone: Iterable[int]) -> Self:
        return cls(
            bin_counts=np.array([binning.bin_count for binning in binnings], np.int64),
            categorical=np.array([binning.levels is not None for binning in binnings], np.bool_),
            monotone=np.fromiter(monotone, np.int64),
        )

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        return cls(
            bin_counts=np.concatenate([part.bin_counts for part in parts]),
            categorical=np.concatenate([part.categorical for part in parts]),
            monotone=np.concatenate([part.monotone for part in parts]),
        )

    @property
    def count(self) -> int:
        return len(self.bin_counts)

    @cached_property
    def cells(self) -> int:
        return int(self.bin_counts.sum())

    @cached_property
    def first_cells(self) -> Ints:
        return np.cumsum(self.bin_counts) - self.bin_counts


def learn_binning(values: Floats, max_bin: int, levels: int | None = None) -> Binning:
    """`values` are numbers, or the codes of a category with that many `levels`."""
    if levels is not None:
        return Binning(edges=np.empty(0), levels=levels)
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    return Binning(edges=distinct[bin_starts(counts, min(max_bin, MAX_BINS - 1))])


def for_float32(edges: Floats) -> Floats:
    """Each edge lowered to where rounding to float32 reaches it, so XGBoost bins all values alike.

    Edges stay as they are if float32 is too coarse for the column.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        narrow = edges.astype(np.float32)
        halfway = (np.nextafter(narrow, np.float32(-np.inf)).astype(np.float64) + narrow) / 2
        lowered = np.where(
            halfway.astype(np.float32) == narrow, halfway, np.nextafter(halfway, np.inf)
        )
        steps = np.abs(np.spacing(narrow))
        roomy = len(edges) > 1 and (np.diff(edges) > 16 * np.maximum(steps[1:], steps[:-1])).all()
    return np.where(np.abs(edges) > 1e-30, lowered, edges) if roomy else edges


def bin_starts(counts: Ints, bins: int) -> Ints:
    """Which of the sorted distinct values start a bin, the first bin apart.

    These are quantiles once no value counts for more than one bin's share. Plain quantiles
    would spend nearly all bins of a mostly zero column on the zero.
    """
    if len(counts) <= bins:
        return np.arange(1, len(counts))
    largest = np.sort(counts)[::-1][:bins]
    # The share of a bin if the 0, 1, 2… commonest values had a bin each.
    shares = (counts.sum() - np.cumsum(largest) + largest) / np.arange(bins, 0, -1)
    share = shares[np.argmax(largest <= shares)]
    capped = np.minimum(counts, share)
    bin_of_value = (np.cumsum(capped) - capped / 2) // share
    return np.flatnonzero(np.diff(bin_of_value)) + 1

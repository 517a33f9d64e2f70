"""What a report is made of. Nothing here knows where it will be shown."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike


class Column(NamedTuple):
    name: str
    cells: list[str]
    numeric: bool


class Table(NamedTuple):
    frame: pd.DataFrame  # its index is shown too
    bar: str | None = None  # the column to draw as bars
    extras: Sequence[str] = ()  # columns that a narrow terminal leaves out, the first first

    def columns(self) -> list[Column]:
        flat = self.frame.reset_index(allow_duplicates=True)
        return [
            Column(str(name), [spell(x) for x in cells], pd.api.types.is_numeric_dtype(cells))
            for name, cells in flat.items()
        ]

    def bars(self) -> list[tuple[float, float]]:
        """Where each row's bar starts and how long it is, in percent."""
        values = np.nan_to_num(self.frame[self.bar].to_numpy(float, na_value=0))
        low, high = values.min(initial=0), values.max(initial=0)
        ends = np.c_[np.minimum(values, 0) - low, np.abs(values)] * 100 / (high - low or 1)
        return [(start, length) for start, length in ends.round(1).tolist()]


class Chart(NamedTuple):
    """Lines. Its words are ours: columns' and levels' names go in tables, where they stay text."""

    title: str
    caption: str
    x: str
    y: str
    lines: Mapping[str, tuple[ArrayLike, ArrayLike]]  # by name, x and y
    diagonal: bool = False


class Absent(NamedTuple):
    """Why a section that a reader would look for has nothing to show."""

    reason: str


Part = str | Table | Chart | Absent


class Section(NamedTuple):
    title: str
    parts: list[Part]
    brief: bool  # shown as soon as a job ends, and in a notebook


class Report(NamedTuple):
    title: str
    facts: str  # how many rows, and where
    answer: str
    cautions: list[str]
    sections: list[Section]


def spell(value: object) -> str:
    if value is None or value is pd.NA or value != value:
        return "-"
    if isinstance(value, bool) or not isinstance(value, int | float | np.integer):
        return str(value)
    if not isinstance(value, float) or 999.9 < abs(value) < 1e12 or not value:
        return f"{value:,.0f}"
    return f"{value:#.4g}" if 1e-3 <= abs(value) < 1e12 else f"{value:.2e}"


def listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))

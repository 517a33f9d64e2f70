"""A source's columns by name, or some of its rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from unpooled.arrays import Flags, Floats, Ints, Record
from unpooled.errors import DataError
from unpooled.specs.base import suggestion
from unpooled.tables.arrow import Texts, take
from unpooled.tables.cells import fold
from unpooled.tables.column import Column, refuse_rows
from unpooled.tables.ids import IdKey, checked_ids

MAX_COLUMNS = 20_000
_LEVEL_BYTES = 80  # a short str, and its place in a list
NO_ROWS = "The table has no rows. It needs a header and at least one row below."


class Feature(Record):
    name: str
    levels: list[str] | None  # None for numbers


class Header:
    """Column names, which people type with other letter case and stray spaces."""

    def __init__(self, cells: Sequence[str]) -> None:
        if len(cells) > MAX_COLUMNS:
            raise DataError(f"The table has {len(cells):,} columns: the limit is {MAX_COLUMNS:,}.")
        self.names = [cell.strip() or f"Unnamed: {place}" for place, cell in enumerate(cells)]
        self.places: dict[str, int] = {}
        self._by_folded: dict[str, list[str]] = {}
        for place, name in enumerate(self.names):
            if self.places.setdefault(name, place) != place:
                raise DataError(  # in a file without a header, the name would be a cell
                    f"Columns {self.places[name] + 1} and {place + 1} have the same name. "
                    "The table needs one header row that gives each column its own.",
                    detail=f"The name is {name!r}.",
                )
            self._by_folded.setdefault(fold(name), []).append(name)

    def find(self, name: str) -> str | None:
        if name.strip() in self.places:
            return name.strip()
        alike = self._by_folded.get(fold(name), [])
        if len(alike) > 1:
            raise DataError(f"{name!r} could mean any of the columns {alike}. Spell it exactly.")
        return alike[0] if alike else None

    def select(self, names: Iterable[str | None]) -> set[str]:
        """The table's own spellings of those names that it has."""
        return {found for name in names if name and (found := self.find(name))}


@dataclass(frozen=True, eq=False, repr=False)
class Table:
    header: Header
    columns: dict[str, Column]
    rows: int
    chosen: Ints | None = None  # of the source's rows; None for all
    _ids: dict[IdKey, Texts] = field(default_factory=dict)  # of all rows, shared by `take`

    @property
    def names(self) -> list[str]:
        return self.header.names

    def size(self) -> int:
        """In bytes, with all that has been worked out from its columns so far."""
        held = [each for column in self.columns.values() for each in vars(column).copy().values()]
        parts = [part for each in held for part in (each if isinstance(each, tuple) else [each])]
        return sum(
            _LEVEL_BYTES * len(part) if isinstance(part, list) else getattr(part, "nbytes", 0)
            for part in {id(part): part for part in (*parts, *self._ids.values())}.values()
        )

    def find(self, name: str) -> str | None:
        """The table's own spelling of a name."""
        return self.header.find(name)

    def take(self, rows: Ints) -> Self:
        """These rows in this order. No cell is copied."""
        chosen = rows if self.chosen is None else self.chosen[rows]
        return replace(self, rows=len(rows), chosen=chosen)

    def column(self, name: str) -> Column:
        """All of the source's rows: `pick` gives this table's."""
        if (found := self.find(name)) is None:
            raise DataError(f"The table has no column {name!r}.{suggestion(name, self.names)}")
        return self.columns[found]

    def pick(self, values: NDArray[Any]) -> NDArray[Any]:
        """A copy, so that callers may change it and kernels meet one kind of array."""
        return values.copy() if self.chosen is None else values[self.chosen]

    def ids(self, key: IdKey | str) -> Texts:
        """Normalised, none missing and none twice."""
        key = IdKey(columns=(key,)) if isinstance(key, str) else key
        if key not in self._ids:
            self._ids[key] = checked_ids(key, [self.column(name) for name in key.columns])
        ids = self._ids[key]
        return ids if self.chosen is None else take(ids, self.chosen)

    def numbers(self, name: str) -> Floats:
        """NaN where missing. True is 1, and a date is its day number."""
        if (typed := self.column(name).quantities) is None:
            raise DataError(f"Column {name!r} must hold numbers, but it holds text.")
        values = self.pick(typed.values)
        self.refuse(np.isinf(values), name, "an infinite value", "Correct or empty those cells.")
        return values

    def complete(self, name: str, role: str) -> Floats:
        """Numbers, of which none may be missing."""
        values = self.numbers(name)
        self.refuse(np.isnan(values), name, f"a missing {role}", "Fill or remove those rows.")
        return values

    def levels(self, name: str) -> tuple[list[str], Ints]:
        """All of the source's levels, and each row's place among them."""
        levels, places = self.column(name).levels
        return levels, self.pick(places)

    def values(self, feature: Feature) -> Floats:
        """Numbers, or places in the feature's levels. NaN where missing, rare or unseen."""
        if feature.levels is None:
            return self.numbers(feature.name)
        code_of = {level: code for code, level in enumerate(feature.levels)}
        levels, places = self.levels(feature.name)
        return np.array([code_of.get(level, np.nan) for level in levels], np.float64)[places]

    def refuse(self, rows: Flags, name: str, fault: str, advice: str) -> None:
        flagged = np.flatnonzero(rows) if self.chosen is None else self.chosen[rows]
        refuse_rows(flagged, name, fault, advice)

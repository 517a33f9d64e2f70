"""One column of a source, typed once however many of its rows are in use."""

import unicodedata
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unpooled.arrays import Flags, Floats, Ints
from unpooled.errors import DataError
from unpooled.tables import cells
from unpooled.tables.arrow import Texts, holds, matches, texts, to_numpy


def refuse_rows(rows: Ints, name: str, fault: str, advice: str) -> None:
    """Raise if there are any such rows. Only the detail says which."""
    if len(rows):
        raise DataError(
            f"Column {name!r} has {fault} in {len(rows):,} of its rows. {advice}",
            detail=f"Rows, counted from 1 below the header: {', '.join(map(str, rows[:20] + 1))}.",
        )


@dataclass(eq=False, repr=False)
class Column:
    name: str
    content: Floats | Texts  # text is stripped, and empty where the source has no value
    marks: cells.Marks
    is_text: bool  # by the caller's word
    fault: DataError | None = None  # in typing it, found among rows that are held elsewhere

    @cached_property
    def distinct(self) -> tuple[pa.Array, Ints]:
        """The different cells, and each row's place among them."""
        encoded = self.content.dictionary_encode()  # type: ignore[union-attr]
        return encoded.dictionary, to_numpy(encoded.indices)

    @cached_property
    def quantities(self) -> cells.Quantities | None:
        """None for a column of words."""
        if self.fault:
            raise self.fault
        if isinstance(self.content, np.ndarray):
            return cells.Quantities(self.content, "number")
        words, places = self.distinct
        typed = cells.quantities(self.name, words, np.bincount(places), self.marks)
        return typed and typed._replace(values=typed.values[places])

    @cached_property
    def levels(self) -> tuple[list[str], Ints]:
        """The sorted levels, those that mean missing too, and each row's place among them."""
        if isinstance(self.content, np.ndarray):
            numbers, places = np.unique(self.content, return_inverse=True)
            spellings = numbers.tolist()
        else:
            words, places = self.distinct
            spellings = words.to_pylist()
        spellings = [cells.level(spelling) for spelling in spellings]
        place_of = {level: place for place, level in enumerate(sorted(set(spellings)))}
        return list(place_of), np.array([place_of[level] for level in spellings])[places]

    @cached_property
    def id_cells(self) -> Texts:
        """As their owner spells them, but for Unicode form and a whole number's decimals."""
        ids = self._ids_from_floats() if isinstance(self.content, np.ndarray) else self.content
        if not pc.all(pc.string_is_ascii(ids)).as_py():
            ids = texts(unicodedata.normalize("NFC", word) for word in ids.to_pylist())
        if holds(ids, b".,+"):
            self._refuse_rounded(matches(ids, r"-?(\d([.,]\d+e\+?|e\+)\d+|\d{16,}[.,]0+)"))
            # Beside 1.001, the id 1.000 is a thousand.
            zeros = "0+" if matches(ids, r"-?\d+[.,]0+").all() else "(00?|0000+)"
            ids = pc.replace_substring_regex(ids, rf"^(-?\d+)[.,]{zeros}$", r"\1")
        return ids

    def _ids_from_floats(self) -> Texts:
        self._refuse_rounded(np.abs(self.content) >= cells.EXACT)
        return texts(map(cells.level, self.content.tolist()))

    def _refuse_rounded(self, rows: Flags) -> None:
        fault = "an id that was saved as a rounded number (like 1.23E+15)"
        refuse_rows(np.flatnonzero(rows), self.name, fault, "Export the ids again, as text.")

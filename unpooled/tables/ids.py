"""The text on which rows are matched: one or several id columns, under the job's rules."""

import unicodedata
from collections.abc import Iterable
from typing import Self

import numpy as np
import pyarrow.compute as pc

from unpooled.arrays import Flags, Ints, Record
from unpooled.specs.data import IdRule, Vertical
from unpooled.tables.arrow import Texts, texts, to_numpy
from unpooled.tables.cells import MISSING, Marks
from unpooled.tables.column import Column, refuse_rows

JOINT = "\x1f"  # ASCII's unit separator
_ALSO_NAMES = ("Na", "Nan", "Nat", "Null")


class IdKey(Record):
    columns: tuple[str, ...]
    rules: tuple[IdRule, ...] = ()

    @classmethod
    def of(cls, data: Vertical) -> Self:
        return cls(columns=data.id_columns, rules=data.normalise)

    def join(self, parts: list[Texts]) -> Texts:
        """From each column's cells. No two different rows of normalised cells give one text."""
        return _join([self.normalise(part) for part in parts])

    def normalise(self, cells: Texts) -> Texts:
        """The rules apply in this order, however the job lists them."""
        if "case" in self.rules:
            if pc.all(pc.string_is_ascii(cells)).as_py():
                cells = pc.ascii_lower(cells)
            else:
                cells = texts(unicodedata.normalize("NFC", x.casefold()) for x in cells.to_pylist())
        if "punctuation" in self.rules:
            cells = pc.replace_substring_regex(cells, r"[^\p{L}\p{M}\p{N}]+", "")
        if "zeros" in self.rules:
            cells = pc.replace_substring_regex(cells, r"(?s)^(\D*)0+(\d.*)$", r"\1\2")
        return cells


def checked_ids(key: IdKey, columns: list[Column]) -> Texts:
    """None missing and none twice."""
    parts = [key.normalise(column.id_cells) for column in columns]
    for column, part in zip(columns, parts, strict=True):
        missing = _among(pc.ascii_lower(column.id_cells), *MISSING) | _among(part, "")
        if len(columns) > 1:
            missing &= ~_among(column.id_cells, *_ALSO_NAMES)
        advice = "Give each row an id, or remove it."
        refuse_rows(np.flatnonzero(missing), column.name, "no id", advice)
    ids = _join(parts)
    if _may_repeat(ids) and len(pc.unique(ids)) < len(ids):
        name, as_written = " + ".join(c.name for c in columns), _join([c.id_cells for c in columns])
        refuse_rows(_repeated(as_written), name, "a duplicate id", "Keep one row for each id.")
        fault = "an id that normalise= makes equal to another"
        refuse_rows(_repeated(ids), name, fault, "Use fewer rules, or keep one row for each id.")
    return ids


def clean(name: str, words: Iterable[str]) -> Texts:
    """Ids that someone typed, as if they had been read from a column."""
    return Column(name, texts(word.strip() for word in words), Marks(), is_text=True).id_cells


def _join(parts: list[Texts]) -> Texts:
    if len(parts) == 1:
        return parts[0]
    escaped = [
        pc.replace_substring(pc.replace_substring(part, "\\", "\\\\"), JOINT, "\\_")
        for part in parts
    ]
    return pc.binary_join_element_wise(*escaped, texts([JOINT])[0])


def _among(cells: Texts, *words: str) -> Flags:
    return to_numpy(pc.is_in(cells, texts(words)))


def _may_repeat(ids: Texts) -> bool:
    """A quick look at each id's first and last eight bytes, which mostly tell all apart."""
    _, offsets, data = ids.buffers()
    bounds = np.frombuffer(offsets, np.int64, len(ids) + 1, 8 * ids.offset)
    text = bytes(data or b"") + bytes(8)
    words = np.ndarray(len(text) - 7, "<u8", text, strides=1)
    beyond = (64 - 8 * np.diff(bounds).clip(max=8)).astype(np.uint64)
    first, last = (
        words[at] << beyond for at in (bounds[:-1], np.maximum(bounds[1:] - 8, bounds[:-1]))
    )
    prints = np.sort(first * np.uint64(0x9E3779B97F4A7C15) + last.byteswap())
    return bool((prints[1:] == prints[:-1]).any())


def _repeated(ids: Texts) -> Ints:
    places = to_numpy(ids.dictionary_encode().indices)
    return np.flatnonzero(np.bincount(places)[places] > 1)

"""The one place that reads input: CSV and its kin, gzip, Parquet, Excel and DataFrames."""

from __future__ import annotations

import csv
import io
import os
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unpooled.arrays import Floats
from unpooled.errors import DataError
from unpooled.source import Source
from unpooled.tables.arrow import Texts, matches, texts, to_numpy
from unpooled.tables.cells import EXACT, Marks
from unpooled.tables.column import Column
from unpooled.tables.delimited import Delimited, in_memory, inspect
from unpooled.tables.folders import Share
from unpooled.tables.frames import to_arrow
from unpooled.tables.table import NO_ROWS, Header, Table

if TYPE_CHECKING:
    import pandas as pd

UNREADABLE = (
    "It is damaged, has a row of over 1 MB, or is not CSV, Parquet or Excel. "
    "Save it again, as CSV in UTF-8 or as Parquet"
)


class Typed(NamedTuple):
    """A source whose columns come with types."""

    header: Header
    fetch: Callable[[list[int]], Iterable[pa.ChunkedArray]]  # by their places
    marks: Marks = Marks()

    def read(self, names: list[str], text: Collection[str]) -> dict[str, Floats | Texts]:
        columns = zip(names, self.fetch([self.header.places[name] for name in names]), strict=True)
        return {name: _content(name, cells, name in text) for name, cells in columns}


def read(
    source: os.PathLike[str] | str | pd.DataFrame,
    text: Iterable[str] = (),
    only: Iterable[str] | None = None,
    share: Share | None = None,
) -> Table:
    """`text` columns are never typed as numbers. `only` limits the columns that are loaded.

    `share` limits a folder to some of its files.
    """
    if not isinstance(source, str | os.PathLike):
        frame = to_arrow(source)
        return _load(
            Typed(Header(frame.column_names), partial(map, frame.column)), text, only, None
        )
    path = Path(source).expanduser()
    with _naming(path):
        allowed = source.columns if isinstance(source, Source) else None
        if not path.is_dir():
            return _load(_open(path), text, only, allowed)
        share = share or Share.of(path)
        return _load(Typed(Header(share.schema.names), share.fetch), text, only, allowed, False)


def shares_of(folder: os.PathLike[str], most: int) -> list[Share]:
    with _naming(Path(folder)):
        return Share.of(Path(folder)).split(most)


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise DataError(f"{path.name}: {error}", detail=error.detail) from None
    except (OSError, UnicodeError, pa.ArrowException) as error:
        code = getattr(error, "errno", None)  # the error's own text would hold the whole path
        cause = os.strerror(code) if code else UNREADABLE
        raise DataError(f"{path.name} cannot be read. {cause}.", detail=str(error)) from None


def _load(
    source: Delimited | Typed,
    text: Iterable[str],
    only: Iterable[str] | None,
    allowed: Iterable[str] | None,
    ordered: bool = True,
) -> Table:
    header = source.header
    if allowed is not None:
        shown = header.select(allowed)
        if not shown:
            raise DataError("It has none of the columns that its silo's config lists.")
        header = Header([name for name in header.names if name in shown])
    as_text = header.select(text)
    # Some column is always read, to count the rows.
    names = header.names if only is None else list(header.select(only)) or header.names[:1]
    contents = source.read(names, as_text)
    if not (rows := len(contents[names[0]]) if names else 0):
        raise DataError(NO_ROWS)
    columns = {}
    for name in names:
        content = contents.pop(name)
        if not isinstance(content, np.ndarray):
            content = pc.utf8_trim(content, " \t\r\n\0\u00a0\u200b\u202f\u3000\ufeff")
            if ordered:
                _refuse_totals(content)
        columns[name] = Column(name, content, source.marks, name in as_text)
    pa.default_memory_pool().release_unused()
    return Table(header, columns, rows)


def _refuse_totals(cells: Texts) -> None:
    totals = "(grand )?totals?:?|sum|summe|gesamt"
    if len(cells) > 2 and matches(cells[-1:], totals)[0] and matches(cells, totals).sum() == 1:
        raise DataError("The last row holds totals. Remove it.")


def _open(path: Path) -> Delimited | Typed:
    if path.exists() and not path.is_file():
        raise DataError("This is a pipe or a device. Name a file.")
    with path.open("rb") as file:
        signature = file.read(4)
    if signature == b"PAR1":
        return _parquet(path)
    if signature in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
        return inspect(in_memory(io.BytesIO(_sheet_as_csv(path))))
    return inspect(lambda: pa.input_stream(path, "gzip" if signature[:2] == b"\x1f\x8b" else None))


def _parquet(path: Path) -> Typed:
    import pyarrow.parquet

    file = pyarrow.parquet.ParquetFile(path)
    names = file.schema_arrow.names
    # pandas keeps an index of evenly spaced ids as a note, not as a column.
    indexes = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
    notes = [i for i in indexes if isinstance(i, dict) and i["name"] not in (None, *names)]

    def fetch(place: int) -> pa.ChunkedArray:
        if place < len(names):
            return file.read([names[place]], use_threads=False)[0]
        return pa.chunked_array([np.arange(notes[0]["start"], notes[0]["stop"], notes[0]["step"])])

    return Typed(Header(names + [str(note["name"]) for note in notes]), partial(map, fetch))


def _sheet_as_csv(path: Path) -> bytes:
    """A sheet has the same titles, blank rows and mixed cells as a text file."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            shown = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
            grids = (book.get_sheet_by_name(name, load_merged_cells=False) for name in shown)
            sheets = [rows for grid in grids if (rows := grid.to_python())]
    except CalamineError as error:
        raise OSError(str(error)) from None
    if len(sheets) > 1:
        raise DataError(f"The workbook has {len(sheets)} sheets in use. Save the table by itself.")
    text = io.StringIO()
    csv.writer(text).writerows(row for rows in sheets for row in rows)
    return text.getvalue().encode("utf-8-sig")


def _content(name: str, cells: pa.ChunkedArray, as_text: bool) -> Floats | Texts:
    if not len(cells):
        raise DataError(NO_ROWS)
    if pa.types.is_dictionary(cells.type):
        cells = cells.cast(cells.type.value_type)
    kind = cells.type
    if pa.types.is_duration(kind):
        return np.asarray(cells.to_numpy() / np.timedelta64(1, "D"))
    if pa.types.is_floating(kind) or (pa.types.is_integer(kind) and not as_text):
        values = to_numpy(cells.cast(pa.float64(), safe=False).combine_chunks())
        largest = np.fmax.reduce(np.abs(values), initial=0)
        if as_text and kind != pa.float64() and largest >= 2**24:
            raise DataError(f"Column {name!r} was rounded to 32-bit floats. Export it as text.")
        if pa.types.is_floating(kind) or largest < EXACT:
            return values
    try:
        words = cells.cast(pa.large_string()).combine_chunks()
    except pa.ArrowException:
        raise DataError(f"Column {name!r} holds lists, records or raw bytes. Remove it.") from None
    if pa.types.is_timestamp(kind):
        words = pc.replace_substring_regex(words, r" 00:00:00(\.0+)?$", "")
    return pc.coalesce(words, texts([""])[0])

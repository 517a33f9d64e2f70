"""Reading CSV and its kin, block by block, so that numbers are never all held as text."""

import csv
import io
import itertools
import shutil
import statistics
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import partial
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from unpooled.arrays import Floats, Ints
from unpooled.errors import DataError
from unpooled.tables.arrow import Texts, holds, matches, take, texts, to_numpy
from unpooled.tables.cells import EXACT, Marks, decimal_marks, plain_numbers
from unpooled.tables.table import NO_ROWS, Header

# Arrow reads ahead on its own thread, which would hang or abort an exiting process if it had to
# call Python. So it only gets streams of its own, over its own memory, that need no decoding.
Opener = Callable[[], pa.NativeFile]

UNKNOWN_ENCODING = "This is not text in an encoding that can be recognised. Save it as UTF-8."
SAMPLE_LINES = 100
BLOCK = 1 << 20  # bytes; a row must fit


@dataclass(frozen=True)
class Delimited:
    open: Opener
    separator: str
    header: Header
    header_lines: int  # with any titles above it
    marks: Marks
    quotes_after_spaces: bool

    def read(self, names: list[str], text: Collection[str]) -> dict[str, Floats | Texts]:
        """Columns of plain numbers as floats, and the others as text."""
        numbers = {name: bytearray() for name in names if name not in text}
        words: dict[str, list[Texts]] = {name: [] for name in names if name in text}
        for count, block in enumerate(self._blocks(names)):
            for name, cells in block.items():
                if name in numbers and (values := self._numbers(cells)) is not None:
                    numbers[name] += values.data
                elif numbers.pop(name, None) is not None and count == 0:
                    words[name] = []
                if name in words:
                    words[name].append(cells)
        columns: dict[str, Floats | Texts] = {name: self._join(words[name]) for name in words}
        for name, raw in numbers.items():
            if np.fmax.reduce(np.abs(floats := np.frombuffer(raw)), initial=np.nan) < EXACT:
                columns[name] = floats
        # What is left began like numbers, or has none that a float holds exactly.
        again = [name for name in names if name not in columns]
        return columns | self.read(again, again) if again else columns

    def _numbers(self, cells: Texts) -> Floats | None:
        if self.marks.in_1_point_234 != "." and holds(cells, b"."):
            return None
        # A cast that fails is slow, so a few cells go first.
        return None if plain_numbers(cells[:8]) is None else plain_numbers(cells)

    def _join(self, blocks: list[Texts]) -> Texts:
        cells = pa.concat_arrays([texts([]), *blocks])
        blocks.clear()
        if len(cells) and self.separator in (last := cells[-1].as_py()) and last.endswith("\n"):
            raise DataError("A quote is opened and never closed. Remove it, or write it twice.")
        if self.quotes_after_spaces:
            cells = pc.replace_substring_regex(cells, '^ +"(.*)" *$', r"\1")
        return cells

    def _blocks(self, names: list[str]) -> Iterator[dict[str, Texts]]:
        """Without blank rows, which are the same rows whichever columns are asked for."""
        done = 0
        for batch in self._batches(names):
            if len(_blank_rows(batch)):
                break
            done += 1
            yield dict(zip(names, batch.columns, strict=True))
        else:
            return
        for batch in itertools.islice(self._batches(self.header.names), done, None):
            filled = np.delete(np.arange(len(batch)), _blank_rows(batch))
            yield {name: take(batch[name], filled) for name in names}

    def _batches(self, names: list[str]) -> Iterator[pa.RecordBatch]:
        ragged = []

        def on_ragged(row: pyarrow.csv.InvalidRow) -> str:
            if not row.text.strip(f"{self.separator} \t\x1a"):
                return "skip"
            ragged.append(row)
            return "error"

        reading = pyarrow.csv.ReadOptions(
            use_threads=False,
            block_size=max(BLOCK, 8192 * min(len(self.header.names), 2048)),
            skip_rows=self.header_lines,
            column_names=self.header.names,
        )
        parsing = pyarrow.csv.ParseOptions(
            delimiter=self.separator, newlines_in_values=True, invalid_row_handler=on_ragged
        )
        converting = pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.large_string()), include_columns=names
        )
        try:
            yield from pyarrow.csv.open_csv(self.open(), reading, parsing, converting)
        except pa.ArrowInvalid:
            if not ragged:
                raise
            raise DataError(
                f"A row has {ragged[0].actual_columns} cells where the header has "
                f"{ragged[0].expected_columns}. Remove notes below the table, and put cells "
                "that hold the separator in quotes.",
                detail=f"Near line {ragged[0].number}: {ragged[0].text[:200]!r}",
            ) from None


def inspect(open_: Opener) -> Delimited:
    """Find the table in a text file: how it is written, and where its header stands."""
    if (encoding := _encoding(open_)) != "utf_8":
        open_ = in_memory(pa.transcoding_input_stream(open_(), encoding, "utf_8"))
    with io.TextIOWrapper(open_(), "utf_8_sig", newline="") as stream:
        lines = list(itertools.islice(iter(lambda: stream.readline(BLOCK), ""), SAMPLE_LINES))
    if any("\0" in line for line in lines[:1]):
        raise DataError(UNKNOWN_ENCODING)
    samples = {separator: _rows(lines, separator) for separator in "\t;|,"}
    separator = max(samples, key=lambda separator: _regularity(samples[separator]))
    rows = samples[separator]
    if not rows or min(rows) == len(lines):
        raise DataError(NO_ROWS)
    line = _header_line(rows)
    below = texts(cell for end, row in rows.items() if end > line for cell in row)
    spaced = any(f'{separator} "' in line for line in lines)
    marks = decimal_marks(below, separator)
    return Delimited(open_, separator, Header(rows[line]), line, marks, spaced)


def in_memory(stream: IO[bytes]) -> Opener:
    sink = pa.BufferOutputStream()
    shutil.copyfileobj(stream, sink)
    return partial(pa.BufferReader, sink.getvalue())


def _encoding(open_: Opener) -> str:
    """Judged on the first block that is not plain ASCII, however far down it is."""
    with io.BufferedReader(open_()) as stream:
        while block := stream.read(BLOCK >> 4):
            if block.isascii():
                continue
            block += stream.readline(BLOCK)
            try:
                block.decode()
            except UnicodeDecodeError:
                return _windows_encoding(block + b" " * (len(block) % 2))  # whole UTF-16 units
            break
    return "utf_8"


def _windows_encoding(block: bytes) -> str:
    import charset_normalizer

    # Given more choices, it takes a column of "£" or "µg" for Japanese.
    found = charset_normalizer.from_bytes(block, cp_isolation=["utf_16", "cp1252"]).best()
    if found is None:
        raise DataError(UNKNOWN_ENCODING)
    return found.encoding


def _rows(lines: list[str], separator: str) -> dict[int, list[str]]:
    """The rows that are not blank, by the line on which each ends."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows = {}
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                rows[reader.line_num] = cells
    except csv.Error:  # one huge cell, as the wrong separator makes of a wide row
        pass
    return rows


def _regularity(rows: dict[int, list[str]]) -> tuple[float, int]:
    """What share of the rows have the usual width, and that width. One column is the last resort.

    Library sniffers are misled by decimal commas and by titles.
    """
    widths = [len(row) for row in rows.values()]
    usual = statistics.mode(widths[::-1] or [1])
    return (widths.count(usual) / len(widths), usual) if usual > 1 else (0, -sum(widths))


def _header_line(rows: dict[int, list[str]]) -> int:
    width = statistics.median_high(_extent(row) for row in rows.values())
    # Titles and group names leave most cells empty. A header may leave its first, over an index.
    wide = (line for line, row in rows.items() if 2 * (1 + sum(map(bool, row[1:]))) > width)
    line = next(wide, min(rows))
    names = [name for name in rows[line] if name]
    numbered = names == [str(place) for place in range(len(names))]  # as pandas does by default
    if not numbered and plain_numbers(texts(names)) is not None:
        raise DataError("The table starts with numbers. It needs a header that names each column.")
    return line


def _extent(row: list[str]) -> int:
    return max(place for place, cell in enumerate(row, 1) if cell)


def _blank_rows(batch: pa.RecordBatch) -> Ints:
    rows = np.flatnonzero(to_numpy(pc.binary_length(pc.ascii_trim_whitespace(batch[0]))) == 0)
    for place in range(1, batch.num_columns):
        if not len(rows):
            break
        rows = rows[matches(take(batch[place], rows), r"\s*")]
    return rows

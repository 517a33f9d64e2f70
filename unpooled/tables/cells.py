"""What cells mean: missing, a number, a date or a level."""

import datetime
import itertools
import re
import unicodedata
from collections.abc import Reversible
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unpooled.arrays import Flags, Floats, Ints
from unpooled.errors import DataError
from unpooled.tables.arrow import Texts, matches, take, texts, to_numpy

EXACT = 2.0**53  # from here on, a float stands for several whole numbers
DAY_ZERO = datetime.date(1899, 12, 30)  # as in spreadsheets, so that their day numbers agree
MISSING = frozenset(
    {"", "?", "na", "n/a", "n.a.", "nan", "nat", "<na>", "null", "\\n"}
    | {"#n/a", "#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!"}
)
NO_NUMBER = MISSING | {"none", "-", "--", "."}  # among words, these may be real levels
MANY = 20  # more different values than a list of codes usually has

_PLAIN = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?|[+-]?\d+,\d\d?")
_SPELLINGS = {"[\u00a0\u202f’']": " ", "−": "-", r"^\((.+)\)$": r"-\1", r"^(.+)-$": r"-\1"}
_WITH_UNIT = r"[-+<>~≤≥$€£¥ ]*([a-z]+\.? )?[-+]?\pN[\pN., ]*([%$€£¥]|[a-z°µ/]+)?"
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = rf"(\d{{1,4}}[-/.]\d\d?[-/.]\d{{1,4}}|\d\d?[- ]?{_MONTH}[- ]?\d+|{_MONTH} \d\d?, \d+)"
_DATE += r"([ t]\d\d?:.*)?"
_DAYS = ["%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y", "%d.%m.%Y"]
_DAYS += ["%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d%b%Y", "%b %d, %Y", "%B %d, %Y"]
_TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")


class Marks(NamedTuple):
    """The decimal mark to assume where a column leaves it open. None refuses to guess."""

    in_1_point_234: str | None = "."
    in_1_comma_234: str | None = None


class Quantities(NamedTuple):
    values: Floats
    kind: Literal["number", "date"]


def fold(text: str) -> str:
    """One spelling for words that differ only in letter case, spacing or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def level(cell: str | float) -> str:
    """One spelling for a category, whether it was saved as 1, 1.0, "01" or TRUE."""
    if isinstance(cell, float):
        return str(int(cell)) if cell.is_integer() else repr(cell)
    word = fold(cell)
    if word.isdecimal():
        return word.lstrip("0") or "0"
    if _PLAIN.fullmatch(word) and abs(number := float(word.replace(",", "."))) < EXACT:
        return level(number)
    return {"true": "1", "false": "0"}.get(word, word)


def spellings_of(cells: Reversible[str]) -> dict[str, str]:
    """By level, the first cell that spells it, so that words keep their owner's letter case."""
    return {level(cell): cell for cell in reversed(cells) if any(map(str.isalpha, cell))}


def day_number(day: datetime.date) -> int:
    return (day - DAY_ZERO).days


def missing_levels(levels: set[str]) -> frozenset[str]:
    """Among number codes "None" is missing too. Among two-letter codes, NA is a place."""
    if all(_PLAIN.fullmatch(level) for level in levels - NO_NUMBER):
        return NO_NUMBER
    words = levels - MISSING
    codes = len(words) > 1 and all(len(word) == 2 and word.isalpha() for word in words)
    return MISSING - {"na"} if codes else MISSING


def decimal_marks(sample: Texts, separator: str) -> Marks:
    """What a file's unmistakable numbers, such as 12,5, say about the others."""
    point, comma = (matches(sample, _number(mark)) for mark in ".,")
    seen = "." * bool((point & ~comma).any()) + "," * bool((comma & ~point).any())
    # Semicolons are the habit of countries that write a thousand as 1.000.
    if len(seen) != 1:
        return Marks(None if separator == ";" else ".", None)
    return Marks(seen if seen == "." or separator == ";" else None, seen)


def plain_numbers(cells: Texts) -> Floats | None:
    """The quick way, for cells written as programs write numbers."""
    try:
        return to_numpy(cells.cast(pa.float64()))
    except pa.ArrowInvalid:
        cells = pc.ascii_trim_whitespace(cells)
    try:
        present = pc.if_else(_is_no_number(cells), pa.nulls(len(cells), cells.type), cells)
        return to_numpy(present.cast(pa.float64()))
    except pa.ArrowInvalid:
        return None


def quantities(name: str, words: Texts, counts: Ints, marks: Marks) -> Quantities | None:
    """Type a column from its different cells and how often each occurs. None means categories."""
    present = np.flatnonzero(~to_numpy(_is_no_number(words)))
    values = np.full(len(words), np.nan)
    words, counts = take(words, present), counts[present]
    if matches(words, "true|false|[01]").all():
        values[present] = matches(words, "true|1")
        return Quantities(values, "number")
    if _prevail(dated := matches(words, _DATE), counts):
        _refuse_strays(name, words, dated, counts, "dates")
        values[present] = _days(name, words)
        return Quantities(values, "date")
    spelt = words
    for pattern, replacement in _SPELLINGS.items():
        spelt = pc.replace_substring_regex(spelt, pattern, replacement)
    fits = {mark: matches(spelt, _number(mark)) for mark in ".,"}
    if not _prevail(fits["."] | fits[","], counts):
        with_unit = matches(spelt, _WITH_UNIT)
        if with_unit.sum() <= MANY or not _prevail(with_unit, counts):
            return None
    _refuse_strays(name, words, max(fits.values(), key=np.count_nonzero), counts, "numbers")
    readings = {mark: _parse(spelt, mark) for mark in fits if fits[mark].all()}
    if len(readings) == 2 and not np.array_equal(readings["."], readings[","]):
        mark = marks.in_1_comma_234 if matches(spelt, ".*,.*").any() else marks.in_1_point_234
        if mark is None:
            raise DataError(
                f"Column {name!r} has numbers like 1,234 or 1.234, where the mark could set off "
                "decimals or thousands. Save it without thousands separators, or as Parquet."
            )
        readings = {mark: readings[mark]}
    values[present] = readings.popitem()[1]
    return Quantities(values, "number")


def _is_no_number(cells: Texts) -> pa.BooleanArray:
    return pc.is_in(pc.ascii_lower(cells), texts(NO_NUMBER).cast(cells.type))


def _prevail(flags: Flags, counts: Ints) -> bool:
    """Whether the flagged cells fill most rows, or are most of many different cells."""
    return bool(2 * counts[flags].sum() >= counts.sum() or flags.sum() > max(MANY, len(flags) / 2))


def _refuse_strays(name: str, words: Texts, fit: Flags, counts: Ints, kind: str) -> None:
    if not fit.all():
        raise DataError(
            f"Column {name!r} looks like {kind}, but {counts[~fit].sum():,} of its cells hold "
            "something else, such as a word, a unit or another notation. Correct or empty them, "
            "or name the column in categorical= or exclude=.",
            detail=f"Such as {take(words, np.flatnonzero(~fit)[:5]).to_pylist()}.",
        )


def _number(mark: str) -> str:
    group = "[, ]" if mark == "." else "[. ]"
    whole = rf"(\d+|[1-9]\d{{0,2}}({group}\d{{3}})+)"
    return rf"[+-]?(({whole}([{mark}]\d*)?|[{mark}]\d+)(e[+-]?\d+)?|inf|infinity)"


def _parse(words: Texts, mark: str) -> Floats:
    digits = pc.replace_substring_regex(words, "[, ]" if mark == "." else "[. ]", "")
    return to_numpy(pc.replace_substring(digits, ",", ".").cast(pa.float64()))


def _days(name: str, words: Texts) -> Floats:
    import pandas as pd

    cells = words.to_pandas()
    forms = ["".join(parts) for parts in itertools.product(_DAYS, _TIMES)]
    readings = []
    for form in ["ISO8601"] if matches(words, r"\d{4}\D.*").all() else forms:
        try:
            moments = pd.to_datetime(cells, format=form, utc=True).dt.as_unit("us")
        except ValueError:
            continue
        since = moments.dt.tz_localize(None).to_numpy() - np.datetime64(DAY_ZERO)
        readings.append(since / np.timedelta64(1, "D"))
    if readings and all(np.array_equal(readings[0], other) for other in readings):
        return np.asarray(readings[0])
    cause = "could be day first or month first" if readings else "are invalid or of unknown form"
    raise DataError(
        f"Column {name!r} has dates that {cause}. Write them like 2024-01-31, "
        "or name the column in categorical= or exclude=."
    )

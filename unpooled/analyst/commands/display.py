"""Results in a terminal. Markup is off and control characters are spelt out: text stays text."""

from collections.abc import Container, Iterator
from typing import TYPE_CHECKING

import rich.table
from rich import box
from rich.cells import cell_len
from rich.console import Console

from unpooled.models.saved import Saved
from unpooled.text import printable

if TYPE_CHECKING:
    import pandas as pd

    from unpooled.report.parts import Column, Table

console = Console(markup=False, highlight=False, emoji=False)


def say(text: str, style: str | None = None) -> None:
    console.print(printable(text), style=style, soft_wrap=True)


def table(header: list[str], rows: list[list[str]], numbers: Container[int] = ()) -> None:
    """The columns whose places are in `numbers` are set right, and are never broken."""
    shown = rich.table.Table(
        box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0)
    )
    for place, name in enumerate(map(printable, header)):
        if place not in numbers:
            shown.add_column(name, overflow="fold")
        else:
            shown.add_column(name, justify="right", no_wrap=True)
    for row in rows:
        shown.add_row(*map(printable, row))
    console.print(shown)


def show(*results: Saved, everything: bool = False) -> None:
    """The brief sections of the results' report, or all that a terminal can show."""
    from unpooled.report.outline import outline  # slow to import
    from unpooled.report.parts import Absent, Table

    report = outline(results)
    say(report.title, "bold")
    for line in filter(None, (report.facts, report.answer, *report.cautions)):
        console.print(printable(line))
    for title, parts, brief in report.sections:
        shown = [p for p in parts if isinstance(p, str | Table | Absent) and (brief or everything)]
        if shown:
            console.print(f"\n{title}", style="bold")
        for part in shown:
            if isinstance(part, Table):
                _show_table(part)
            else:
                console.print(printable(part if isinstance(part, str) else part.reason))
    console.print()


def show_frame(frame: "pd.DataFrame") -> None:
    from unpooled.report.parts import Table  # slow to import

    _show_table(Table(frame))


def _show_table(whole: "Table") -> None:
    columns, keys = whole.columns(), whole.frame.index.nlevels
    for extra in whole.extras:
        if sum(map(_width, columns)) > console.width:
            columns = [column for column in columns if column.name != extra]
    names, rest = columns[:keys], columns[keys:]
    for block in _blocks(
        rest, console.width - min(sum(map(_width, names)), 2 * console.width // 3)
    ):
        rows = [list(row) for row in zip(*(c.cells for c in names + block), strict=True)]
        numbers = [place for place, column in enumerate(names + block) if column.numeric]
        table([column.name for column in names + block], rows, numbers)


def _blocks(columns: "list[Column]", room: int) -> Iterator["list[Column]"]:
    """Columns that do not fit beside the rows' names go in a further table."""
    block: list[Column] = []
    for column in columns:
        if block and column.numeric and sum(map(_width, [*block, column])) > room:
            yield block
            block = []
        block.append(column)
    yield from filter(None, [block])


def _width(column: "Column") -> int:
    return 2 + max(map(cell_len, [column.name, *column.cells]))

"""The commands that score rows, and write the scores to a file."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import typer

from unpooled.analyst.commands import display
from unpooled.analyst.commands.jobfile import ModelPath, model_path, opened
from unpooled.analyst.models import load
from unpooled.analyst.vertical_models import InPieces, VerticalLinear
from unpooled.errors import SpecError
from unpooled.files import write_private
from unpooled.models.pieces import LinearPiece
from unpooled.models.scorecard import ReleasedScorecard
from unpooled.party.program import examples
from unpooled.text import DEFUSING, spreadsheet_text

if TYPE_CHECKING:
    import pandas as pd


def _table_name(out: Path) -> Path:
    if out.suffix not in (".csv", ".parquet"):
        raise SpecError(f"--out must end in .csv or .parquet, unlike {out}.")
    return out


app = typer.Typer()
Source = Annotated[
    Path, typer.Argument(metavar="JOB.toml|MODEL.json", help="A job, or a model that is whole.")
]
Data = Annotated[str, typer.Argument(help="A dataset's name for a vertical model, else a file.")]
Out = Annotated[Path, typer.Option(help="A .csv or .parquet file.", callback=_table_name)]
Id = Annotated[list[str] | None, typer.Option(help="Score only this id. Repeatable.")]
Ids = Annotated[Path | None, typer.Option(help="Score only the ids in this table.")]


@app.command(
    rich_help_panel="Score",
    epilog=examples(
        "unpooled predict job.toml new --out scores.csv",
        "unpooled predict job.toml new --id C1041 --out one.csv",
        "unpooled predict job.model.json patients.csv --out scores.csv",
    ),
)
def predict(
    job: Source, data: Data, out: Out, model: ModelPath = None, id: Id = None, ids: Ids = None
) -> None:
    """Score with a model that `fit` saved. A horizontal one needs no federation."""
    fitted, chosen = _scorer(job, model, id, ids)
    if not isinstance(fitted, InPieces):
        return _write(_numbered(fitted.predict(data)), out)
    with opened(job) as (_, federation):
        scores = federation.predict(fitted, data, chosen)
    if fitted.population and not chosen:
        psi = fitted.stability(scores).psi.sum()
        display.say(f"Population stability index against training: {psi:.3f}.")
    return _write(scores, out)


@app.command(rich_help_panel="Score", epilog=examples("unpooled points job.toml new --out p.csv"))
def points(
    job: Source,
    data: Data,
    out: Out,
    model: ModelPath = None,
    reasons: Annotated[int, typer.Option(help="How many main reasons to give.")] = 3,
    partner_reasons: Annotated[bool, typer.Option(help="Count partners' columns too.")] = False,
    id: Id = None,
    ids: Ids = None,
) -> None:
    """Give each row a scorecard's points, and the main reasons for them."""
    card, chosen = _scorer(job, model, id, ids)
    if isinstance(card, ReleasedScorecard):
        return _write(_numbered(card.points(data, reasons)), out)
    if not isinstance(card, VerticalLinear):
        raise SpecError("Name a scorecard's job file, or a released scorecard.")
    with opened(job) as (_, federation):
        found = federation.points(
            card, data, chosen, reasons=reasons, partner_reasons=partner_reasons
        )
    return _write(found, out)


def _scorer(
    job: Path, model: Path | None, typed: list[str] | None, file: Path | None
) -> tuple[Any, list[tuple[str, ...]] | None]:
    """The model, and the ids given with --id or --ids."""
    fitted = load(job if job.suffix == ".json" else model_path(job, model))
    if isinstance(fitted, LinearPiece):
        raise SpecError("That is one silo's piece, which scores nothing alone. Name the job file.")
    if not hasattr(fitted, "predict"):
        raise SpecError("That file holds statistics. Name a model that `fit` saved.")
    if not isinstance(fitted, InPieces):
        if typed or file:
            raise SpecError("--id and --ids are for vertical models. Give a table of those rows.")
        return fitted, None
    if job.suffix == ".json":
        raise SpecError("A vertical model needs its federation: name the job file instead.")
    if file is None:
        return fitted, [(id_,) for id_ in typed] if typed else None
    if typed:
        raise SpecError("Give --id or --ids, not both.")
    from unpooled.tables import read  # slow to import

    columns = fitted.data.id_columns
    table = read(file, text=columns, only=columns)
    cells = (table.column(name).id_cells.to_pylist() for name in columns)
    return fitted, list(zip(*cells, strict=True))


def _numbered(scores: "pd.Series[float] | pd.DataFrame") -> "pd.Series[float] | pd.DataFrame":
    return scores.set_axis(np.arange(1, len(scores) + 1)).rename_axis("row")


def _write(scores: "pd.Series[float] | pd.DataFrame", out: Path) -> None:
    table = scores.reset_index(allow_duplicates=True)
    if out.suffix == ".parquet":
        write_private(out, table.to_parquet(index=False))
    else:
        write_private(out, _csv(table))
    unmatched = int(table.iloc[:, scores.index.nlevels].isna().sum())
    lacking = f"; {unmatched:,} are unmatched and have no score" * bool(unmatched)
    display.say(f"Saved {len(table):,} rows to {out}{lacking}.")


def _csv(table: "pd.DataFrame") -> bytes:
    """All text is quoted: "a;=1" would be two cells to a spreadsheet that divides at semicolons."""
    import pyarrow as pa  # slow to import
    from pyarrow import compute, csv

    columns, file = [], pa.BufferOutputStream()
    for _, column in table.items():
        cells = pa.array(column)
        if column.dtype.kind not in "iuf":
            cells = compute.replace_substring_regex(cells.cast(pa.large_string()), *DEFUSING)
        columns.append(cells)
    csv.write_csv(pa.table(columns, [spreadsheet_text(name) for name in table.columns]), file)
    return bytes(file.getvalue())

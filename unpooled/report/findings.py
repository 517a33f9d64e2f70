"""The sections on what a model or a statistic says of the columns."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from unpooled.analyst.vertical_models import VerticalLinear
from unpooled.errors import SpecError
from unpooled.models.averaged import Parametric
from unpooled.models.clusters import Clusters
from unpooled.models.description import Description
from unpooled.models.linear import Linear
from unpooled.models.pieces import LinearPiece, Whole
from unpooled.models.screening import Evidence
from unpooled.models.trees import Trees
from unpooled.report.parts import Absent, Part, Table, listed
from unpooled.specs.linear import LinearModel
from unpooled.specs.strategies import LinearSVM
from unpooled.tasks.vertical import VerticalFit

_LONGEST = 20  # of a ranking
_MOST_HISTOGRAMS = 100


def importance(result: Any) -> Iterator[Part]:
    if isinstance(result, Trees):
        shares = result.importance().rename_axis("column")
        measure = "splits" if result.trees[0].gains is None else "gain"
        yield f"Each column's share of the {measure}{_cut(len(shares))}."
        yield Table(shares.head(_LONGEST).to_frame(), bar="importance")
    elif isinstance(result, VerticalFit):
        hidden = "" if result.importance_shares else " Sealed trees hide the silos' shares too."
        yield Absent(f"Each silo keeps its columns' names until all consent to a release.{hidden}")


def coefficients(result: Any) -> Iterator[Part]:
    if isinstance(result, Linear | Whole | LinearPiece) or _averaged_linear(result):
        table = result.summary().dropna(axis=1, how="all")
        if "points" in table and table["bin"].iloc[0] == "":  # it would dwarf the other bars
            yield f"Every row starts with {table.points.iloc[0]:,} base points. More is less risk."
            table = table[1:]
        if "points" in table:
            yield "A gap or a level that has no line here gets no points."
        notes = table.pop("note") if "note" in table else pd.Series()
        table = table.drop(columns=table.filter(regex="^(statistic|.*_ratio_)").columns)
        extras = list(table.filter(regex="^ci_|_ratio$"))
        yield Table(table, bar="points" if "points" in table else None, extras=extras)
        if "ci_low" in table:
            yield "Tests are Wald's, and intervals are at 95%."
        if isinstance(result, Linear):
            yield from result.notes
        if not hasattr(result, "warnings") or "std_err" not in table:
            yield from (f"Note: {note}." for note in notes.unique() if note)
    elif isinstance(result, Parametric):
        yield Absent("This model is not linear, so no one number tells a column's effect.")
    elif isinstance(result, VerticalLinear):
        yield Absent(f"Until all consent to a release, a silo's {result.summary().note.iloc[0]}.")


def _averaged_linear(result: object) -> bool:
    return isinstance(result, Parametric) and isinstance(result.spec, LinearModel | LinearSVM)


def clusters(result: object) -> Iterator[Part]:
    if isinstance(result, Clusters):
        sizes = pd.DataFrame({"rows": result.sizes}).rename_axis("cluster")
        if result.groups:
            sizes["silos"] = list(map(listed, result.groups))
        yield Table(sizes, bar="rows")
        yield "Each cluster's centre, in the columns' own units. A level's value is its share."
        yield Table(result.summary())


def columns(result: object) -> Iterator[Part]:
    if isinstance(result, Description):
        yield Table(result.summary().drop(columns=["missing", "variance"]), extras=["kind"])
        if result.privacy:
            yield (
                "Every figure carries noise. In the mean and the spread, a value beyond low or "
                "high counts as that bound. Levels that were not declared count as missing."
            )
        else:
            yield f"A dash does not apply, or could tell of under {result.min_rows} rows."
        for cross in result.crosses:
            yield Table(result.crosstab(*cross.names).rename_axis(" by ".join(cross.names)))
    elif isinstance(result, Evidence):
        yield "Information value: how well each column divides the classes, by itself."
        yield Table(result.information_value().to_frame(), bar="iv")
        yield "Weight of evidence by bin: above zero, the positive class is rarer than overall."
        yield Table(result.bins(), bar="woe")


def histograms(result: object) -> Iterator[Part]:
    if isinstance(result, Description):
        for column in result.columns[:_MOST_HISTOGRAMS]:
            counts = result.histogram(column.name).rename(_range).rename_axis(column.name)
            yield Table(counts.to_frame(), bar="rows")
        if len(result.columns) > _MOST_HISTOGRAMS:
            yield f"These are the first {_MOST_HISTOGRAMS}. The saved statistics have them all."


def correlations(result: object) -> Iterator[Part]:
    if isinstance(result, Description):
        try:
            pairs = strongest(result.correlations())
        except SpecError as error:
            yield Absent(str(error))
        else:
            yield f"Pearson's, between columns of numbers{_cut(len(pairs))}."
            yield Table(pairs.head(_LONGEST), bar="correlation")


def strongest(matrix: pd.DataFrame) -> pd.DataFrame:
    """Each pair of columns once."""
    ones, others = np.nonzero(np.triu(matrix.notna(), 1))
    names = np.array([n if isinstance(n, str) else ": ".join(n) for n in matrix.index], object)
    index = pd.MultiIndex.from_arrays([names[ones], names[others]], names=["column", "with"])
    pairs = pd.DataFrame({"correlation": matrix.to_numpy()[ones, others]}, index)
    return pairs.sort_values("correlation", key=abs, ascending=False)


def _cut(count: int) -> str:
    return f": the largest {_LONGEST} of {count:,}" * (count > _LONGEST)


def _range(bin_: object) -> object:
    return f"[{bin_.left:.10g}, {bin_.right:.10g})" if isinstance(bin_, pd.Interval) else bin_

"""A points scorecard: whole points for each bin of each column. More points mean less risk."""

import datetime
from typing import TYPE_CHECKING, Literal, Self

import numpy as np
from pydantic import model_validator

from unpooled.arrays import Floats, Ints, Record
from unpooled.learning.binning import Binning
from unpooled.models.saved import Saved
from unpooled.models.schema import Schema, Source, Variable, index_of, predictions
from unpooled.specs.linear import Reasons, Scorecard

if TYPE_CHECKING:
    import pandas as pd

    from unpooled.models.sklearn_export import FrozenClassifier
    from unpooled.tables import Table


class Line(Record):
    variable: Variable
    binning: Binning
    points: Ints  # by bin, the missing one first

    @model_validator(mode="after")
    def _one_for_each_bin(self) -> Self:
        levels = self.variable.level_count
        if self.points.shape != (self.binning.bin_count,) or levels != self.binning.levels:
            raise ValueError("the points do not match the bins")
        return self

    @property
    def labels(self) -> list[str]:
        if self.variable.levels is not None:
            return ["missing or rare", *self.variable.levels]
        edges = [self._spell(edge) for edge in self.binning.edges.tolist()]
        ends = zip(["-inf", *edges], [*edges, "inf"], strict=True)
        return ["missing", *(f"[{low}, {high})" for low, high in ends)]

    def _spell(self, edge: float) -> str:
        from unpooled.tables.cells import DAY_ZERO  # slow to import

        if self.variable.kind == "date":
            return str(DAY_ZERO + datetime.timedelta(edge))
        return f"{edge:.15g}"


class Card(Record):
    """Some silos' lines. The label holder's have the base points."""

    spec: Scorecard
    lines: list[Line]
    base: int | None

    @property
    def names(self) -> list[str]:
        return [line.variable.name for line in self.lines]

    def summary(self) -> "pd.DataFrame":
        """The table of points, by column and bin. A gap has a line only if it gets points."""
        import pandas as pd  # slow to import

        rows = [] if self.base is None else [("base points", "", self.base)]
        for name, line in zip(self.names, self.lines, strict=True):
            entries = [(name, *entry) for entry in zip(line.labels, line.points, strict=True)]
            rows += entries if line.points[0] else entries[1:]
        return pd.DataFrame(rows, columns=["column", "bin", "points"]).set_index("column")

    def assess(self, table: "Table") -> tuple[Ints, Ints]:
        """Each row's points, and (lines, rows): how many fewer than the line's best it got."""
        lost = np.empty((len(self.lines), table.rows), np.int64)
        for row, line in zip(lost, self.lines, strict=True):
            row[:] = (
                line.points.max() - line.points[line.binning.apply(line.variable.values(table))]
            )
        best = (self.base or 0) + sum(int(line.points.max()) for line in self.lines)
        return best - lost.sum(axis=0), lost

    def margins(self, table: "Table") -> Floats:
        """(1, rows): these lines' part of the log-odds of the positive class."""
        even = 0 if self.base is None else self.spec.even_points
        return (even - self.assess(table)[0])[None] / self.spec.factor


class ReleasedScorecard(Card, Saved):
    kind: Literal["released_scorecard"] = "released_scorecard"
    classes: list[str]

    @property
    def inputs(self) -> list[str]:
        return self.names

    def predict(self, source: Source) -> "pd.Series[float] | pd.DataFrame":
        """The probability of the positive class for which each row's points stand."""
        return predictions(source, "binary", self.classes, self.margins(self._read(source)))

    def points(self, source: Source, reasons: int = 3) -> "pd.DataFrame":
        """Each row's points, and the columns in which it lost most."""
        total, lost = self.assess(self._read(source))
        count = Reasons(reasons=reasons).reasons
        columns = main_reasons(np.arange(len(lost))[:, None], lost, count)[0]
        return points_frame(
            np.vstack([total, columns]).T.astype(np.float64), self.names, index_of(source)
        )

    def to_sklearn(self) -> "FrozenClassifier":
        from unpooled.models.sklearn_export import FrozenClassifier  # slow to import

        return FrozenClassifier(self)

    def _read(self, source: Source) -> "Table":
        return Schema(variables=[line.variable for line in self.lines], classes=[]).read(source)


def main_reasons(columns: Ints, lost: Ints, count: int) -> tuple[Ints, Ints]:
    """From (candidates, rows) to (count, rows), the largest loss first. No loss has column −1."""
    spare = (0, count), (0, 0)
    columns, lost = np.pad(np.broadcast_to(columns, lost.shape), spare), np.pad(lost, spare)
    order = np.argsort(-lost, axis=0, kind="stable")[:count]
    lost = np.take_along_axis(lost, order, axis=0)
    return np.where(lost > 0, np.take_along_axis(columns, order, axis=0), -1), lost


def points_frame(values: Floats, names: list[str], index: "pd.Index | None") -> "pd.DataFrame":
    """`values` has each row's points and then its reasons' places among `names`, or NaNs."""
    import pandas as pd  # slow to import

    words = np.array([*names, None], object)[np.nan_to_num(values[:, 1:], nan=-1).astype(int)]
    frame = pd.DataFrame(
        words, index, [f"reason_{n + 1}" for n in range(words.shape[1])], dtype=str
    )
    frame.insert(0, "points", values[:, 0])
    return frame.astype({"points": "Int64"})

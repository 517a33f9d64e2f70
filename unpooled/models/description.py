"""Statistics over all silos' rows, as pandas objects."""

from typing import TYPE_CHECKING, Literal

import numpy as np

from unpooled.arrays import Floats, Record
from unpooled.errors import SpecError
from unpooled.models.saved import HorizontalResult
from unpooled.models.schema import Kind
from unpooled.specs.base import suggestion
from unpooled.specs.summaries import Statistics

if TYPE_CHECKING:
    import pandas as pd

MAX_CORRELATED = 400


class Column(Record):
    """NaN and None stand for what is withheld, or does not apply."""

    name: str
    kind: Kind
    count: int | None
    mean: float
    variance: float
    quantiles: list[float]
    edges: list[float]  # of a numeric column: the least value of each bin but the first
    levels: list[str]  # of a category: a bin each. One more bin may hold all the others.
    histogram: list[int | None]
    limits: dict[str, float] = {}  # if private: the noise, the bounds and the rows beyond them

    @property
    def bins(self) -> "pd.Index[str] | pd.IntervalIndex[pd.Interval[float]]":
        import pandas as pd  # slow to import

        if self.kind == "category":
            return pd.Index([*self.levels, "(other)"][: len(self.histogram)], name=self.name)
        breaks = [-np.inf, *self.edges, np.inf][: len(self.histogram) + 1]
        return pd.IntervalIndex.from_breaks(breaks, "left", self.name)


class Cross(Record):
    names: tuple[str, str]
    counts: Floats  # by the two histograms' bins, each followed by its missing rows


class Description(HorizontalResult):
    kind: Literal["description"] = "description"
    task = "describe"

    spec: Statistics
    columns: list[Column]
    correlated: list[str] | None  # None where there are too many
    pearson: Floats
    crosses: list[Cross]

    def summary(self) -> "pd.DataFrame":
        """By column: counts, the missing rate, mean, sample variance and quantiles."""
        import pandas as pd

        names = pd.Index([column.name for column in self.columns], name="column")
        count = pd.Series([column.count for column in self.columns], names, "Int64")
        variance = np.array([column.variance for column in self.columns])
        shares = [f"{100 * share:g}%" for share in self.spec.quantiles]
        return pd.DataFrame(
            {
                "kind": [column.kind for column in self.columns],
                "count": count,
                "missing": self.rows - count,
                "missing_rate": (self.rows - count.astype(float)) / self.rows,
                "mean": [column.mean for column in self.columns],
                "variance": variance,
                "std": np.sqrt(variance),
            },
            names,
        ).join(
            [
                pd.DataFrame([column.quantiles for column in self.columns], names, shares),
                pd.DataFrame([column.limits for column in self.columns], names),
            ]
        )

    def histogram(self, name: str) -> "pd.Series[int]":
        """Rows by range or level. A small bin is merged into another. One is NA if it would
        otherwise tell a small count of missing cells.
        """
        import pandas as pd

        column = self._column(name)
        return pd.Series(column.histogram, column.bins, "Int64", "rows")

    def correlations(self) -> "pd.DataFrame":
        """Pearson's, each over the rows that have both values."""
        import pandas as pd

        if self.correlated is None:
            raise SpecError(
                f"Correlations are computed for up to {MAX_CORRELATED} numeric columns. "
                "Describe fewer, with exclude=."
            )
        size = len(self.correlated)
        return pd.DataFrame(self.pearson.reshape(size, size), self.correlated, self.correlated)

    def crosstab(self, down: str, across: str) -> "pd.DataFrame":
        """Rows by two columns' bins. Small cells are NA, and so are others that would tell them."""
        import pandas as pd

        first, second = self._column(down), self._column(across)
        tables = {cross.names: cross.counts for cross in self.crosses}
        tables |= {cross.names[::-1]: cross.counts.T for cross in self.crosses}
        if (counts := tables.get((first.name, second.name))) is None:
            raise SpecError(f"Ask for that table first: describe(data, cross=[{(down, across)}]).")
        index, columns = (
            pd.Index([*map(str, column.bins), "(missing)"][:size], name=column.name)
            for column, size in zip((first, second), counts.shape, strict=True)
        )
        return pd.DataFrame(counts, index, columns).astype("Int64")

    def _column(self, name: str) -> Column:
        from unpooled.tables.cells import fold

        by_name = {fold(column.name): column for column in self.columns}
        if fold(name) not in by_name:
            raise SpecError(f"No column {name!r} was described.{suggestion(name, by_name)}")
        return by_name[fold(name)]

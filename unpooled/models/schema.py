"""The columns that a model expects, and how a table's cells become their values."""

import math
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np

from unpooled.arrays import Floats, Record
from unpooled.errors import DataError
from unpooled.learning.losses import means
from unpooled.specs.base import Objective

if TYPE_CHECKING:
    import pandas as pd

    from unpooled.tables import Table

Source: TypeAlias = "str | os.PathLike[str] | pd.DataFrame"
Kind = Literal["number", "date", "category"]


class Variable(Record):
    name: str
    kind: Kind
    levels: list[str] | None = None  # of a category

    @property
    def level_count(self) -> int | None:
        return None if self.levels is None else len(self.levels)

    def values(self, table: "Table") -> Floats:
        """Numbers, day numbers or places among the levels. NaN where missing, rare or unseen."""
        from unpooled.tables import Feature  # slow to import

        values = table.values(Feature(name=self.name, levels=self.levels))
        typed = table.column(self.name).quantities if self.levels is None else None
        if typed and typed.kind != self.kind and not np.isnan(values).all():
            raise DataError(f"Column {self.name!r} must hold {self.kind}s, as it did in training.")
        return values


class Schema(Record):
    variables: list[Variable]
    classes: list[str]  # of the label, if it has any; of two, the positive one is last

    @property
    def names(self) -> list[str]:
        return [variable.name for variable in self.variables]

    def names_with(self, offset: str | None) -> list[str]:
        return [*self.names, offset] if offset else self.names

    def read(self, source: Source, offset: str | None = None) -> "Table":
        """The variables' columns of a file or DataFrame, and any offset's."""
        from unpooled.tables import read

        source = os.fspath(source) if isinstance(source, os.PathLike) else source
        return read(source, only=self.names_with(offset))

    def values(self, table: "Table", *constants: float) -> Floats:
        """(variables, rows), and below them a row for each constant."""
        values = np.empty((len(self.variables) + len(constants), table.rows))
        for row, variable in zip(values, self.variables, strict=False):
            row[:] = variable.values(table)
        values[len(self.variables) :] = np.reshape(constants, (-1, 1))
        return values


def in_order(levels: Iterable[str]) -> list[str]:
    """Numbers by size, then words."""

    def place(level: str) -> tuple[float, str]:
        try:
            number = float(level)
        except ValueError:
            number = math.inf
        return number if math.isfinite(number) else math.inf, level

    return sorted(levels, key=place)


def class_labels(classes: list[str]) -> Any:
    """Numbers where all classes are numbers, since scikit-learn compares them with labels."""
    for kind in (int, float):
        try:
            return np.array([kind(name) for name in classes])
        except ValueError:
            continue
    return np.array(classes, object)


def as_frame(rows: Any, names: list[str]) -> "pd.DataFrame":
    """A plain array, as scikit-learn may pass one."""
    import pandas as pd  # slow to import

    if np.shape(rows)[1:] != (len(names),):
        raise DataError(f"A plain array needs these columns, in this order: {names}.")
    return pd.DataFrame(rows, columns=names)


def index_of(source: Source) -> "pd.Index | None":
    import pandas as pd  # slow to import

    return source.index if isinstance(source, pd.DataFrame) else None


def predictions(
    source: Source, objective: Objective, classes: list[str], margins: Floats
) -> "pd.Series[float] | pd.DataFrame":
    """Means or probabilities from (outputs, rows) margins, under a DataFrame's own index."""
    import pandas as pd  # slow to import

    if objective == "multiclass":
        return pd.DataFrame(means(objective, margins).T, index_of(source), classes)
    return pd.Series(means(objective, margins)[0], index_of(source), name="score")


def offsets(table: "Table", name: str | None) -> Floats:
    return np.zeros(table.rows) if name is None else table.complete(name, "offset")

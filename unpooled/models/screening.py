"""What the jobs that look at a partner's columns, before any model, give the analyst."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Literal

import numpy as np

from unpooled.arrays import Floats, Record
from unpooled.models.saved import Saved

if TYPE_CHECKING:
    import pandas as pd


class ColumnEvidence(Record):
    silo: str
    column: str
    bins: list[str]
    negatives: list[int]
    positives: list[int]


class Evidence(Saved):
    kind: Literal["evidence"] = "evidence"
    classes: list[str]  # the positive one last
    columns: list[ColumnEvidence]

    def bins(self) -> pd.DataFrame:
        """By silo, column and bin. `woe` is ln(share of negatives / share of positives)."""
        import pandas as pd

        def table(column: ColumnEvidence) -> pd.DataFrame:
            counts = np.array([column.negatives, column.positives])
            negative, positive = counts / counts.sum(axis=1, keepdims=True)
            woe = np.log(negative / positive)
            cells = {"rows": counts.sum(axis=0), "positives": counts[1], "woe": woe}
            return pd.DataFrame(cells | {"iv": (negative - positive) * woe}, column.bins)

        tables = {(column.silo, column.column): table(column) for column in self.columns}
        return pd.concat(dict(sorted(tables.items())), names=["silo", "column", "bin"])

    def information_value(self) -> pd.Series[float]:
        """By silo and column, the most telling first."""
        return self.bins().iv.groupby(["silo", "column"]).sum().sort_values(ascending=False)


class Correlations(Record):
    columns: list[tuple[str, str]]  # silo and column
    values: Floats  # NaN within a silo
    blanked: list[str]  # silos at which a few extreme rows counted as missing

    def table(self) -> pd.DataFrame:
        import pandas as pd

        for silo in self.blanked:
            warnings.warn(
                f"A few rows at {silo} are so extreme that correlations would give them away, "
                "so they count as missing there.",
                stacklevel=3,
            )
        index = pd.MultiIndex.from_tuples(self.columns, names=["silo", "column"])
        return pd.DataFrame(self.values, index, index).sort_index().sort_index(axis=1)

"""Trees with all that they need to score a table, however they were trained."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Literal

import numpy as np

from unpooled.arrays import Floats, Octets
from unpooled.errors import SpecError
from unpooled.learning.binning import Binning
from unpooled.learning.losses import one_vs_rest
from unpooled.learning.tree import margins_of
from unpooled.models.ensemble import Ensemble
from unpooled.models.evaluation import Fitted
from unpooled.models.saved import Saved
from unpooled.models.schema import Schema, Source, offsets, predictions
from unpooled.specs.base import suggestion
from unpooled.specs.trees import TreeSpec
from unpooled.threads import on_cores

if TYPE_CHECKING:
    import pandas as pd

    from unpooled.models.lightgbm_export import LightGBMBooster
    from unpooled.models.sklearn_export import FrozenClassifier, FrozenRegressor
    from unpooled.models.xgboost_export import XGBoostBooster
    from unpooled.tables import Table

_BLOCK_ROWS = 1 << 15  # descend all trees together, while they are in the cache


class Trees(Ensemble):
    @property
    def classes(self) -> list[str]:
        return self.columns.classes

    @property
    def inputs(self) -> list[str]:
        """The columns that `predict` reads. Any offset is last."""
        return self.columns.names_with(self.offset)

    @property
    def rounds(self) -> int:
        return len(self.trees) // len(self.start)

    def predict(self, source: Source) -> "pd.Series[float] | pd.DataFrame":
        """For a DataFrame or a file: the mean or the probability, or one column for each class."""
        margins = self.margins(self.columns.read(source, self.offset))
        return predictions(source, self.objective, self.classes, margins)

    def margins(self, table: "Table") -> Floats:
        """(outputs, rows), with any offset, as `losses.means` takes them."""
        bins = bin_table(table, self.columns, self.binnings)
        blocks = np.split(bins, range(_BLOCK_ROWS, len(bins), _BLOCK_ROWS))
        margins = on_cores(partial(margins_of, self.start, self.trees), blocks)
        total = np.hstack(margins) + offsets(table, self.offset)
        return one_vs_rest(self.objective, total) if self.one_vs_rest else total

    def features(self, source: Source) -> Floats:
        """(rows, columns) as the exports read them, and in the order of their SHAP values."""
        return self.columns.values(self.columns.read(source)).T

    def importance(self) -> "pd.Series[float]":
        """Each column's share of the gain, largest first. Of the splits, if gains are unknown."""
        import pandas as pd  # slow to import

        totals = np.zeros(len(self.binnings))
        for tree in self.trees:
            np.add.at(totals, tree.splits.columns, 1 if tree.gains is None else tree.gains)
        shares = pd.Series(totals / (totals.sum() or 1), self.columns.names, name="importance")
        return shares.sort_values(ascending=False, kind="stable")

    def to_xgboost(self) -> "XGBoostBooster":
        """An `xgboost.Booster`, whose `predict` also takes a DataFrame as ours does."""
        from unpooled.models.xgboost_export import XGBoostBooster

        return XGBoostBooster(self)

    def to_lightgbm(self) -> "LightGBMBooster":
        """A `lightgbm.Booster`, whose `predict` takes a DataFrame as ours does."""
        from unpooled.models.lightgbm_export import LightGBMBooster

        return LightGBMBooster(self)

    def to_sklearn(self) -> "FrozenClassifier | FrozenRegressor":
        """A fitted scikit-learn estimator."""
        from unpooled.models.sklearn_export import FrozenClassifier, FrozenRegressor

        return FrozenClassifier(self) if self.classes else FrozenRegressor(self)


class TreeModel(Trees, Saved):
    """Trees alone, with no account of their training."""

    kind: Literal["trees"] = "trees"


class HorizontalTrees(Trees, Fitted):
    kind: Literal["horizontal_trees"] = "horizontal_trees"
    task = "fit_trees"

    spec: TreeSpec
    history: dict[str, list[float]]  # of boosting, "train" and "holdout": each round's loss


def monotone_signs(columns: Schema, constraints: Mapping[str, int]) -> list[int]:
    from unpooled.tables.cells import fold

    places = {fold(name): place for place, name in enumerate(columns.names)}
    signs = [0] * len(places)
    for name, sign in constraints.items():
        if (place := places.get(fold(name))) is None:
            raise SpecError(
                f"monotone_constraints= names {name!r}, which is no column to learn from."
                f"{suggestion(name, columns.names)}"
            )
        if sign and columns.variables[place].levels is not None:
            raise SpecError(
                f"monotone_constraints= names {name!r}, whose categories have no order. "
                "Give it as numbers, or drop the constraint."
            )
        signs[place] = sign
    return signs


def bin_table(table: "Table", columns: Schema, binnings: list[Binning]) -> Octets:
    """(rows, columns)"""
    by_column = np.empty((len(binnings), table.rows), np.uint8)
    for bins, variable, binning in zip(by_column, columns.variables, binnings, strict=True):
        bins[:] = binning.apply(variable.values(table))
    return by_column.T.copy()

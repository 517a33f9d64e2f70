"""Centres that rows, or silos, lie around."""

from typing import TYPE_CHECKING, Literal, Self

import numpy as np
from pydantic import model_validator

from unpooled.arrays import Floats, Ints
from unpooled.learning.glm import Terms
from unpooled.models.saved import HorizontalResult
from unpooled.models.schema import Schema, Source, index_of
from unpooled.specs.summaries import Clustering

if TYPE_CHECKING:
    import pandas as pd


class Clusters(HorizontalResult):
    kind: Literal["clusters"] = "clusters"
    task = "cluster"

    spec: Clustering
    columns: Schema
    terms: Terms
    centres: Floats  # (clusters, terms), standardised; the largest cluster first
    sizes: list[int]  # in rows
    groups: list[tuple[str, ...]]  # each cluster's silos, if those were clustered

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.centres.shape != (len(self.sizes), len(self.terms.names)):
            raise ValueError("the centres do not match the terms")
        self.terms.check_variables(len(self.columns.variables))
        return self

    def summary(self) -> "pd.DataFrame":
        """By term and cluster: the centres in the columns' own units, and a level's as a share."""
        import pandas as pd  # slow to import

        centres = self.centres * self.terms.scale + self.terms.mean
        return pd.DataFrame(centres.T, self.terms.names).rename_axis(
            index="term", columns="cluster"
        )

    def predict(self, source: Source) -> "pd.Series[int]":
        """For a DataFrame or a file: each row's nearest cluster."""
        import pandas as pd

        points = self.terms.standardised(self.columns.values(self.columns.read(source)))[1:].T
        return pd.Series(nearest(points, self.centres), index_of(source), name="cluster")

    def learned(self) -> dict[str, str]:
        learned = super().learned()
        learned[self.driver] += " By consent, also each silo's own centroids and their rows."
        return learned


def nearest(points: Floats, centres: Floats) -> Ints:
    return np.asarray((np.square(centres).sum(axis=1) - 2 * points @ centres.T).argmin(axis=1))

"""What a joint model is worth, as the label holder reports it and as the analyst reads it."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from unpooled.arrays import Floats, Ints, Record
from unpooled.errors import SpecError
from unpooled.party.receipt import Receipted

if TYPE_CHECKING:
    import pandas as pd


class Band(Record):
    """Held-out rows with similar scores."""

    rows: int
    predicted: float
    observed: float
    lift: float | None  # observed, over that of all held-out rows; None for regression


class Population(Record):
    """The training rows, by band of score."""

    edges: list[float]  # the least score of each band but the first
    rows: list[int]

    def count(self, scores: Floats) -> Ints:
        return np.bincount(np.searchsorted(self.edges, scores, "right"), minlength=len(self.rows))

    def psi_terms(self, counts: Ints) -> Floats:
        """Each band's part of the population stability index. An empty one counts half a row."""
        then = np.array(self.rows) / sum(self.rows)
        now = np.maximum(counts, 0.5) / counts.sum()
        return np.asarray((now - then) * np.log(now / then))


class Worth(Receipted):
    """Empty where there is no holdout. For several classes, a score is the largest probability."""

    metrics: dict[str, float] = {}  # on the holdout
    metrics_alone: dict[str, float] = {}  # the same, from the label holder's columns, if any
    bands: list[Band] = []  # from the lowest scores to the highest
    bands_alone: list[Band] = []
    population: Population | None = None
    psi: float | None = None  # of the holdout's scores against the training rows'
    importance_shares: dict[str, float] = {}  # by silo; empty for sealed trees

    def quality(self) -> pd.DataFrame:
        """Each held-out metric: alone, together, and the change."""
        import pandas as pd

        self._need_holdout()
        table = pd.DataFrame({"alone": self.metrics_alone, "together": self.metrics})
        table["change"] = table.together - table.alone
        return table.dropna(axis=1, how="all").rename_axis("metric")

    def calibration(self, *, alone: bool = False) -> pd.DataFrame:
        """By tenth of the held-out scores, lowest first: rows, predicted, observed and lift."""
        import pandas as pd

        self._need_holdout()
        bands = self.bands_alone if alone else self.bands
        index = pd.RangeIndex(1, len(bands) + 1, name="band")
        return pd.DataFrame([dict(band) for band in bands], index).dropna(axis=1, how="all")

    def importance(self) -> pd.Series[float]:
        """Each silo's share."""
        import pandas as pd

        if not self.importance_shares:
            raise SpecError("Sealed trees hide importance. See quality(), alone and together.")
        return pd.Series(self.importance_shares, dtype=float, name="share").rename_axis("silo")

    def stability(self, scores: pd.Series[float] | pd.DataFrame) -> pd.DataFrame:
        """A later table's scores against the training rows'. The `psi` column sums to the PSI."""
        import pandas as pd

        if self.population is None:
            raise SpecError("This model did not score its training rows: nothing to compare with.")
        if not isinstance(scores, pd.Series | pd.DataFrame):
            raise SpecError("stability() takes the scores that federation.predict gave.")
        later = pd.DataFrame(scores).dropna().to_numpy(float).max(axis=1)
        if not len(later):
            raise SpecError("None of these ids has a score. Score a table that the silos share.")
        bands = self.population
        breaks = [-np.inf, *bands.edges, np.inf]
        columns = {
            "training": np.array(bands.rows) / sum(bands.rows),
            "later": bands.count(later) / len(later),
            "psi": bands.psi_terms(bands.count(later)),
        }
        return pd.DataFrame(columns, pd.IntervalIndex.from_breaks(breaks, "left", "score"))

    def _need_holdout(self) -> None:
        if not self.metrics:
            raise SpecError("Quality is measured on held-out rows: fit again with holdout=.")

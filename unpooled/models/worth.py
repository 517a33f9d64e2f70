"""What a joint model is worth, as the label holder reports it and as the analyst reads it."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from unpooled.arrays import Floats, Ints, Record
from unpooled.errors import SpecError
from unpooled.models.quality import Band, Quality, Tested, Trained
from unpooled.party.receipt import Receipted

if TYPE_CHECKING:
    import pandas as pd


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


class Worth(Tested, Receipted):
    """Empty where there is no holdout. For several classes, a score is the largest probability."""

    metrics: dict[str, float] = {}  # on the holdout
    metrics_alone: dict[str, float] = {}  # the same, from the label holder's columns, if any
    bands: list[Band] = []  # from the lowest scores to the highest
    bands_alone: list[Band] = []
    population: Population | None = None
    psi: float | None = None  # of the holdout's scores against the training rows'
    importance_shares: dict[str, float] = {}  # by silo; empty for sealed trees

    def qualities(self) -> dict[Trained, Quality]:
        found: dict[Trained, tuple[dict[str, float], list[Band]]] = {
            "alone": (self.metrics_alone, self.bands_alone),
            "together": (self.metrics, self.bands),
        }
        return {
            how: Quality(rows=sum(band.rows for band in bands), metrics=metrics, bands=bands)
            for how, (metrics, bands) in found.items()
            if metrics
        }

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

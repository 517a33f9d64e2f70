"""How well a model does on rows that it has not seen, in one shape for every kind of result."""

from typing import TYPE_CHECKING, Literal, get_args

from unpooled.arrays import Floats, Record
from unpooled.errors import SpecError
from unpooled.specs.base import Objective

if TYPE_CHECKING:
    import pandas as pd

Trained = Literal["alone", "together", "personal"]
TRAINED: tuple[Trained, ...] = get_args(Trained)


class Band(Record):
    """Held-out rows with similar scores. For several classes, those are of the likeliest class."""

    rows: int
    predicted: float
    observed: float
    lift: float | None = None  # observed, over that of all held-out rows; for rates and counts


def bands_of(objective: Objective, sums: Floats) -> list[Band]:
    """From (4, bands): rows, weight, and the weighted prediction and outcome."""
    overall = sums[3].sum() / sums[1].sum() if objective in ("binary", "poisson") else 0
    return [
        Band(
            rows=round(rows),
            predicted=mean,
            observed=seen,
            lift=seen / overall if overall else None,
        )
        for rows, mean, seen in zip(sums[0], *sums[2:] / sums[1], strict=True)
    ]


class Quality(Record):
    rows: int
    metrics: dict[str, float]
    bands: list[Band]  # from the lowest scores to the highest

    def calibration(self) -> "pd.DataFrame":
        import pandas as pd  # slow to import

        index = pd.RangeIndex(1, len(self.bands) + 1, name="band")
        return pd.DataFrame(map(dict, self.bands), index).dropna(axis=1, how="all")


class Tested(Record):
    """A result that may have been tested on held-out rows. Each also has its `metrics`."""

    def qualities(self) -> dict[Trained, Quality]:
        """Of the models that were tested, in the order of TRAINED."""
        raise NotImplementedError

    def why_untested(self) -> str:
        return "Quality is measured on held-out rows, and this job had none. Fit with holdout=."

    def quality(self) -> "pd.DataFrame":
        """By metric: together, and where they were tested alone, the change and personal."""
        import pandas as pd

        names = pd.Index(self._quality_of("together").metrics, name="metric")
        table = pd.DataFrame({how: each.metrics for how, each in self.qualities().items()}, names)
        if "alone" in table:
            table.insert(2, "change", table.together - table.alone)
        return table

    def calibration(self, *, alone: bool = False) -> "pd.DataFrame":
        """In up to ten bands of scores, the lowest first: rows, predicted, observed and lift."""
        return self._quality_of("alone" if alone else "together").calibration()

    def _quality_of(self, how: Trained) -> Quality:
        if not (found := self.qualities()):
            raise SpecError(self.why_untested())
        if how not in found:
            raise SpecError("This result tested no model trained alone. See quality().")
        return found[how]

"""How well a model does on rows that it has not seen."""

from typing import TYPE_CHECKING, Literal, get_args

from unpooled.arrays import Record
from unpooled.errors import SpecError
from unpooled.learned import WORDS
from unpooled.models.saved import HorizontalResult, Saved
from unpooled.specs import Objective
from unpooled.tasks import Alone

if TYPE_CHECKING:
    import pandas as pd

Trained = Literal["alone", "together", "personal"]
TRAINED: tuple[Trained, ...] = get_args(Trained)


class Group(Record):
    """Rows with like predictions. For several classes, those are of the likeliest class."""

    rows: int
    predicted: float
    observed: float


class Quality(Record):
    rows: int
    metrics: dict[str, float]
    groups: list[Group]  # from the lowest predictions to the highest

    def calibration(self) -> "pd.DataFrame":
        import pandas as pd  # slow to import

        return pd.DataFrame(map(dict, self.groups)).rename_axis("group")


class Fitted(HorizontalResult):
    """What every horizontal model tells of its training."""

    id: str  # of the job, under which each silo keeps a copy
    quality: Quality | None = None  # on the holdout
    withheld: str | None = None  # why a holdout has none

    @property
    def metrics(self) -> dict[str, float]:
        return self.quality.metrics if self.quality else {}

    def calibration(self) -> "pd.DataFrame":
        """Mean prediction and outcome on the holdout, in up to ten groups of rows."""
        if self.quality is None:
            raise SpecError(self.withheld or "No rows were held out. Fit with holdout=.")
        return self.quality.calibration()

    def learned(self) -> dict[str, str]:
        learned = super().learned()
        if self.quality:
            learned[self.driver] += f" On the holdout, {WORDS[Evaluation.task].leader}."
        return learned


class SiloQuality(Saved):
    """One silo's own figures."""

    kind: Literal["silo_quality"] = "silo_quality"
    rows: int
    metrics: dict[Trained, dict[str, float]]


class Spread(Record):
    """Of one metric over the silos, each counting once."""

    silos: int
    mean: float
    spread: float  # the standard deviation
    at_worst: float | None = None  # a bound, which follows from those three
    worst: float | None = None  # these two only by consent
    worst_silo: str | None = None


class Evaluation(HorizontalResult):
    kind: Literal["evaluation"] = "evaluation"
    task = "evaluate"

    id: str  # of the job, under which each silo keeps its own figures
    objective: Objective
    together: Quality
    alone: Quality | None  # of each silo's own model on its own rows, pooled
    personal: Quality | None  # likewise, of each silo's personal model
    library: Alone | None  # that trained alone
    spreads: dict[Trained, dict[str, Spread]]  # by metric, where enough silos hide each other
    silo_qualities: dict[str, SiloQuality]  # empty unless disclosed
    notes: list[str]  # what is withheld, and why

    @property
    def metrics(self) -> dict[str, float]:
        return self.together.metrics

    @property
    def metrics_alone(self) -> dict[str, float]:
        return self.alone.metrics if self.alone else {}

    def summary(self) -> "pd.DataFrame":
        """By metric, over the pooled rows: alone, together and personal."""
        import pandas as pd

        found = {how: each.metrics for how in TRAINED if (each := getattr(self, how))}
        return pd.DataFrame(found).rename_axis("metric")

    def calibration(self) -> "pd.DataFrame":
        """Mean prediction and outcome, in up to ten groups of rows."""
        return self.together.calibration()

    def fairness(self) -> "pd.DataFrame":
        """By metric and model, over the silos: mean, spread, and the worst or a bound on it."""
        import pandas as pd

        rows = [
            {"metric": metric, "model": how, **found.model_dump(exclude_none=True)}
            for metric in self.metrics
            for how in TRAINED
            if (found := self.spreads.get(how, {}).get(metric))
        ]
        if not rows:
            raise SpecError(" ".join(self.notes))
        return pd.DataFrame(rows).set_index(["metric", "model"])

    def by_silo(self) -> "pd.DataFrame":
        """By silo and metric: alone, together and personal."""
        import pandas as pd

        if not self.silo_qualities:
            raise SpecError("Ask for that first: evaluate(model, data, by_silo=True).")
        rows = [
            (silo, metric, own.rows, *(own.metrics.get(how, {}).get(metric) for how in TRAINED))
            for silo, own in self.silo_qualities.items()
            for metric in own.metrics.get("together", {})
        ]
        frame = pd.DataFrame(rows, columns=["silo", "metric", "rows", *TRAINED])
        return frame.set_index(["silo", "metric"]).dropna(axis=1, how="all")

    def learned(self) -> dict[str, str]:
        learned = super().learned()
        if self.silo_qualities:
            for party in (self.driver, "analyst"):
                learned[party] += " By consent, also each silo's own metrics and count of rows."
        elif self.spreads:
            learned[self.driver] += " Also the mean and spread of the silos' own metrics."
        return learned

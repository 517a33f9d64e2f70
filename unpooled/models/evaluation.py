"""What a horizontal model, and a later evaluation of it, tell of its quality."""

from typing import TYPE_CHECKING, Literal

from unpooled.arrays import Record
from unpooled.errors import SpecError
from unpooled.models.quality import TRAINED, Quality, Tested, Trained
from unpooled.models.saved import HorizontalResult, Saved
from unpooled.specs.base import Objective
from unpooled.tasks.horizontal import Alone
from unpooled.tasks.learned import WORDS

if TYPE_CHECKING:
    import pandas as pd


class Fitted(Tested, HorizontalResult):
    """What every horizontal model tells of its training."""

    id: str  # of the job, under which each silo keeps a copy
    on_holdout: Quality | None = None
    withheld: str | None = None  # why a holdout has none

    @property
    def metrics(self) -> dict[str, float]:
        return self.on_holdout.metrics if self.on_holdout else {}

    def qualities(self) -> dict[Trained, Quality]:
        return {"together": self.on_holdout} if self.on_holdout else {}

    def why_untested(self) -> str:
        return self.withheld or super().why_untested()

    def learned(self) -> dict[str, str]:
        learned = super().learned()
        if self.on_holdout:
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


class Evaluation(Tested, HorizontalResult):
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

    def qualities(self) -> dict[Trained, Quality]:
        return {how: each for how in TRAINED if (each := getattr(self, how))}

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

"""The tasks on tables with the same columns."""

from typing import ClassVar, Literal, Self

from pydantic import Field, JsonValue, model_validator

from unpooled.arrays import Record
from unpooled.errors import SpecError
from unpooled.policy import Disclosure
from unpooled.specs.base import Name, Objective
from unpooled.specs.data import Holdout, Horizontal
from unpooled.specs.linear import LinearModel
from unpooled.specs.privacy import Privacy
from unpooled.specs.strategies import AveragedSpec, Strategy
from unpooled.specs.summaries import Clustering, Statistics
from unpooled.specs.trees import BoostedTrees, TreeSpec
from unpooled.tasks.base import JobId, Task

Alone = Literal["xgboost", "lightgbm", "linear"]


class HorizontalTask(Task):
    """`algorithm` names the `horizontal.Algorithm` whose driver is given this task."""

    role = "horizontal.roles:silo"
    driver = "horizontal.roles:coordinator"
    algorithm: ClassVar[str]
    data: Horizontal

    @property
    def seed(self) -> int:
        """Picks the held-out rows."""
        return 0

    @property
    def quorum(self) -> float:
        """The least share of a round's silos over which its sum is opened."""
        return 0.0


class Describe(HorizontalTask):
    kind: Literal["describe"] = "describe"
    algorithm = "horizontal.statistics:ALGORITHM"
    spec: Statistics


class FitLinear(HorizontalTask):
    kind: Literal["fit_linear"] = "fit_linear"
    algorithm = "horizontal.linear:ALGORITHM"
    spec: LinearModel

    @property
    def seed(self) -> int:
        return self.spec.seed

    @property
    def disclosures(self) -> set[Disclosure]:
        return {"site_terms"} if self.spec.site_terms else set()


class FitTrees(HorizontalTask):
    kind: Literal["fit_trees"] = "fit_trees"
    algorithm = "horizontal.trees:ALGORITHM"
    spec: TreeSpec

    @property
    def seed(self) -> int:
        return self.spec.seed


class FitAveraged(HorizontalTask):
    kind: Literal["fit_averaged"] = "fit_averaged"
    algorithm = "horizontal.averaging.driver:ALGORITHM"
    spec: AveragedSpec
    strategy: Strategy

    @model_validator(mode="after")
    def _can_be_honoured(self) -> Self:
        self.strategy.check(self.spec, self.deadline)
        return self

    @property
    def seed(self) -> int:
        return self.spec.seed

    @property
    def deadline(self) -> float | None:
        return self.strategy.deadline if self.data.aggregation == "masks" else None

    @property
    def disclosures(self) -> set[Disclosure]:
        shown: set[Disclosure] = {"updates"} if self.strategy.shows_updates else set()
        return super().disclosures | shown


class PrivateTask(HorizontalTask):
    """Only these may read a dataset that has a budget."""

    privacy: Privacy
    holdout: Holdout | None = None  # not the data's, which is drawn in a way that is not private

    @model_validator(mode="after")
    def _can_be_private(self) -> Self:
        self.privacy.check(self.data, getattr(self, "spec", None), getattr(self, "strategy", None))
        if self.holdout and self.privacy.unit == "silo":
            raise SpecError('unit="silo" has no holdout metrics. Leave out holdout=.')
        return self

    @property
    def quorum(self) -> float:
        """Split noise is sized for the fewest silos over which a sum may be opened."""
        return 2 / 3 if self.privacy.noise == "split" else 0.0


class DescribePrivately(PrivateTask, Describe):
    kind: Literal["describe_privately"] = "describe_privately"  # type: ignore[assignment]
    algorithm = "horizontal.private.statistics:ALGORITHM"


class FitTreesPrivately(PrivateTask, FitTrees):
    kind: Literal["fit_trees_privately"] = "fit_trees_privately"  # type: ignore[assignment]
    algorithm = "horizontal.private.trees:ALGORITHM"
    spec: BoostedTrees


class FitAveragedPrivately(PrivateTask, FitAveraged):
    kind: Literal["fit_averaged_privately"] = "fit_averaged_privately"  # type: ignore[assignment]
    algorithm = "horizontal.private.averaging:ALGORITHM"


class Baseline(Record):
    """What each silo trains alone, to compare with."""

    library: Alone
    spec: BoostedTrees
    data: Horizontal


class Evaluate(HorizontalTask):
    kind: Literal["evaluate"] = "evaluate"
    algorithm = "horizontal.evaluation:ALGORITHM"
    objective: Objective
    classes: int = Field(ge=0, le=100)
    model: JobId | None  # the job that left each silo a copy
    outside: bytes | None  # or else the model itself, packed
    holdout_seed: int = Field(ge=0, lt=2**63)
    baseline: Baseline | None
    by_silo: bool

    @property
    def seed(self) -> int:
        return self.holdout_seed

    @property
    def disclosures(self) -> set[Disclosure]:
        outside: set[Disclosure] = set() if self.outside is None else {"outside_models"}
        return outside | {"silo_metrics"} if self.by_silo else outside


class Personalise(HorizontalTask):
    kind: Literal["personalise"] = "personalise"
    algorithm = "horizontal.personal:ALGORITHM"
    model: JobId
    spec: BoostedTrees  # of the rounds that a silo may add

    @property
    def seed(self) -> int:
        return self.spec.seed


class Cluster(HorizontalTask):
    kind: Literal["cluster"] = "cluster"
    algorithm = "horizontal.clustering:ALGORITHM"
    spec: Clustering

    @property
    def seed(self) -> int:
        return self.spec.seed

    @property
    def disclosures(self) -> set[Disclosure]:
        return {"centroids"}


class RunPlugIn(HorizontalTask):
    kind: Literal["run_plug_in"] = "run_plug_in"
    name: Name  # looked up among the installed entry points
    arguments: dict[str, JsonValue] = {}


class PlugInResult(Record):
    value: JsonValue

"""The jobs that an analyst can submit, and what each gives back."""

import hashlib
from typing import Annotated, ClassVar, Literal, Self, get_args

from pydantic import (
    Discriminator,
    Field,
    JsonValue,
    SerializationInfo,
    Tag,
    field_serializer,
    model_validator,
)

from unpooled.arrays import Floats, Record
from unpooled.errors import SpecError
from unpooled.policy import Disclosure
from unpooled.privacy import Privacy
from unpooled.specs import (
    Bins,
    BoostedTrees,
    Clustering,
    Holdout,
    Horizontal,
    LinearModel,
    LinearSpec,
    Name,
    Objective,
    Reasons,
    Statistics,
    TreeSpec,
    Vertical,
)
from unpooled.strategies import AveragedSpec, Strategy
from unpooled.wire.states import JOB_ID
from unpooled.worth import Worth

JobId = Annotated[str, Field(pattern=JOB_ID)]
Alone = Literal["xgboost", "lightgbm", "linear"]


class Task(Record):
    """`role` and `driver` name the functions that the silos and the coordinator run for it."""

    role: ClassVar[str]
    driver: ClassVar[str | None] = None

    @property
    def disclosures(self) -> set[Disclosure]:
        """What every silo's policy must allow."""
        return set() if self.deadline is None else {"dropouts"}

    @property
    def deadline(self) -> float | None:
        """Seconds after which a round goes on without late silos. None always waits for all."""
        return None


class ListDatasets(Task):
    kind: Literal["list_datasets"] = "list_datasets"
    role = "unpooled.job:list_datasets"


class SizeUp(Task):
    kind: Literal["size_up"] = "size_up"
    role = "horizontal.sizing:size_up"
    data: Annotated[
        Annotated[Vertical, Tag("True")] | Annotated[Horizontal, Tag("False")],
        Discriminator(lambda data: str("id" in getattr(data, "__dict__", data))),
    ]
    reads: bool  # or else it only times the machines and links
    max_bin: int = Field(ge=2, le=256)
    classes: bool  # whether to count them
    encrypts: bool


class Align(Task):
    kind: Literal["align"] = "align"
    role = "vertical.roles:align"
    data: Vertical


class Overlap(Record):
    label_holder: str
    matched: int  # rows that every silo has
    rows: dict[str, int]  # by silo

    def __str__(self) -> str:
        sizes = ", ".join(f"{silo} has {rows:,}" for silo, rows in self.rows.items())
        return f"{self.matched:,} rows in common ({sizes})."


class FitOpenTrees(Task):
    kind: Literal["fit_open_trees"] = "fit_open_trees"
    role = "vertical.roles:fit_open_trees"
    data: Vertical
    spec: BoostedTrees

    @model_validator(mode="after")
    def _says_so(self) -> Self:
        if self.data.disclosure != "open":  # or an operator would read "sealed" in the request
            raise ValueError('open trees need disclosure="open"')
        return self

    @property
    def disclosures(self) -> set[Disclosure]:
        return {"open_trees", "metrics"}


class FitSealedTrees(Task):
    kind: Literal["fit_sealed_trees"] = "fit_sealed_trees"
    role = "vertical.sealed.roles:fit"
    data: Vertical
    spec: BoostedTrees

    @model_validator(mode="after")
    def _can_be_honoured(self) -> Self:
        self.spec.check_sealed()
        return self

    @property
    def disclosures(self) -> set[Disclosure]:
        return {"metrics", "scores"} if self.data.holdout else {"metrics"}


class VerticalResult(Worth):
    overlap: Overlap
    training_rows: int
    holdout_rows: int
    classes: list[str]  # empty for regression and Poisson; for binary, the positive class is last


class VerticalFit(VerticalResult):
    rounds: int  # kept, after early stopping
    columns: dict[str, int]  # by silo
    splits: dict[str, int]  # by silo; of sealed trees, the nodes that it owns, decoys included
    history: dict[str, list[float]]  # "train" and "holdout": each round's loss, if open


class Score(Task):
    """Of any vertical model."""

    model: JobId  # the job that fitted it
    dataset: Name
    ids: bytes | None = None  # chosen ones, sealed to the label holder; None for all

    @field_serializer("ids", when_used="json-unless-none")
    def _only_on_the_wire(self, ids: bytes, info: SerializationInfo) -> bytes:
        """A log gets a digest: the label holder's key could open the ids there for years."""
        return hashlib.sha256(ids).digest() if info.context is None else ids


class ScoreOpenTrees(Score):
    kind: Literal["score_open_trees"] = "score_open_trees"
    role = "vertical.roles:score_open_trees"

    @property
    def disclosures(self) -> set[Disclosure]:
        return {"open_trees", "scores"}


class ScoreSealedTrees(Score):
    kind: Literal["score_sealed_trees"] = "score_sealed_trees"
    role = "vertical.sealed.roles:predict"

    @property
    def disclosures(self) -> set[Disclosure]:
        return {"scores"}


class ReleaseTrees(Task):
    kind: Literal["release_trees"] = "release_trees"
    role = "vertical.release:release"
    model: JobId
    disclosure: Literal["sealed", "open"]
    to: Name  # the silo that joins the pieces, and keeps a copy

    @property
    def disclosures(self) -> set[Disclosure]:
        return {"release"}


class Scores(Record):
    ids: list[str] | list[tuple[str, ...]]  # in the label holder's order; none for chosen ids
    values: Floats  # (ids, 1), or (ids, classes) for multi-class; NaN where unmatched


class FitVerticalLinear(Task):
    kind: Literal["fit_vertical_linear"] = "fit_vertical_linear"
    role = "vertical.linear.training:run"
    data: Vertical
    spec: LinearSpec
    columns_of: Name | None = None  # for a transfer: the one silo whose columns count

    @model_validator(mode="after")
    def _can_be_honoured(self) -> Self:
        self.spec.check_across(self.data)
        return self

    @property
    def disclosures(self) -> set[Disclosure]:
        by_row = self.data.holdout is not None and self.spec.objective == "multiclass"
        return {"metrics", "scores"} if by_row else {"metrics"}

    @property
    def by_cross_products(self) -> bool:
        return self.spec.objective == "regression" and not (self.spec.ridge or self.data.weight)


class VerticalLinearFit(VerticalResult):
    terms: dict[str, int]  # by silo
    steps: int
    converged: bool
    has_std_errors: bool
    warnings: list[str]


class ScoreLinear(Score):
    kind: Literal["score_linear"] = "score_linear"
    role = "vertical.linear.scoring:score"

    @property
    def disclosures(self) -> set[Disclosure]:
        return {"scores"}


class ScorePoints(Score):
    kind: Literal["score_points"] = "score_points"
    role = "vertical.linear.scoring:points"
    spec: Reasons

    @property
    def disclosures(self) -> set[Disclosure]:
        return {"scores", "reasons"} if self.spec.partner_reasons else {"scores"}


class Points(Scores):
    """The values are each row's points, then its reasons' places among `names`."""

    names: list[str]


class ReleaseLinear(Task):
    kind: Literal["release_linear"] = "release_linear"
    role = "vertical.release:release_linear"
    model: JobId
    to: Name  # the silo that joins the pieces, and keeps a copy

    @property
    def disclosures(self) -> set[Disclosure]:
        return {"release"}


class WeighEvidence(Task):
    kind: Literal["weigh_evidence"] = "weigh_evidence"
    role = "vertical.roles:weigh_evidence"
    data: Vertical
    spec: Bins

    @property
    def disclosures(self) -> set[Disclosure]:
        return {"weight_of_evidence"}


class Correlate(Task):
    kind: Literal["correlate"] = "correlate"
    role = "vertical.roles:correlate"
    data: Vertical

    @property
    def disclosures(self) -> set[Disclosure]:
        return {"correlations"}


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


AnyTask = Annotated[
    ListDatasets
    | SizeUp
    | Align
    | FitOpenTrees
    | ScoreOpenTrees
    | FitSealedTrees
    | ScoreSealedTrees
    | ReleaseTrees
    | FitVerticalLinear
    | ScoreLinear
    | ScorePoints
    | ReleaseLinear
    | WeighEvidence
    | Correlate
    | Describe
    | FitLinear
    | FitTrees
    | FitAveraged
    | DescribePrivately
    | FitTreesPrivately
    | FitAveragedPrivately
    | Evaluate
    | Personalise
    | Cluster
    | RunPlugIn,
    Field(discriminator="kind"),
]
TASKS: tuple[type[Task], ...] = get_args(get_args(AnyTask)[0])
ALGORITHMS: list[str] = [t.model_fields["kind"].default for t in TASKS if t is not ListDatasets]

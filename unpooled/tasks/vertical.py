"""The tasks on tables about the same people, and what each gives back."""

import hashlib
from typing import Literal, Self

from pydantic import SerializationInfo, field_serializer, model_validator

from unpooled.arrays import Floats, Record
from unpooled.models.worth import Worth
from unpooled.policy import Disclosure
from unpooled.specs.base import Name
from unpooled.specs.data import Vertical
from unpooled.specs.linear import LinearSpec, Reasons
from unpooled.specs.summaries import Bins
from unpooled.specs.trees import BoostedTrees
from unpooled.tasks.base import JobId, Task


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

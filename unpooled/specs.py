"""What an analyst asks for. Specs are data, never code, and each silo checks them again."""

import datetime
import difflib
import math
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AliasChoices,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    Tag,
    ValidationError,
    model_validator,
)

from unpooled.arrays import Record
from unpooled.errors import SpecError

Objective = Literal["binary", "multiclass", "regression", "poisson"]
IdRule = Literal["case", "punctuation", "zeros"]
_NAME = r"^[A-Za-z0-9][A-Za-z0-9_-]{0,62}$"  # safe in a certificate and as a folder's name
Name = Annotated[str, Field(pattern=_NAME)]
Share = Annotated[float, Field(gt=0, le=1)]
Columns = Annotated[tuple[str, ...], BeforeValidator(lambda x: [x] if isinstance(x, str) else x)]
Holdout = Annotated[float, Field(gt=0, lt=1)] | tuple[str, datetime.date]


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence to append to an error, or nothing where no known word is close."""
    by_folded = {name.casefold(): name for name in known}
    close = difflib.get_close_matches(word.casefold(), by_folded, n=1)
    return f" Did you mean {by_folded[close[0]]!r}?" if close else ""


def check_names(what: str, names: Iterable[object]) -> None:
    for name in names:
        if not isinstance(name, str) or not re.fullmatch(_NAME, name):
            shown = repr(name[:70]) if isinstance(name, str) else f"A {type(name).__name__}"
            raise SpecError(f"{shown} is no {what} name. Use up to 63 of A-Z, a-z, 0-9, _ and -.")


class Spec(Record):
    """A record that people type, so mistakes raise a SpecError in plain words."""

    model_config = ConfigDict(allow_inf_nan=False)
    _positional: ClassVar[str] = ""

    def __init__(self, *first: Any, **fields: Any) -> None:
        name = type(self).__name__
        if len(first) > bool(self._positional) or (first and self._positional in fields):
            raise SpecError(f"{name}: give all values but the first by name, and each once.")
        try:
            super().__init__(**dict(zip([self._positional], first, strict=False)), **fields)
        except ValidationError as error:
            problems = dict.fromkeys(self._describe(problem) for problem in error.errors())
            raise SpecError(f"{name}: {' '.join(problems)}") from None

    @classmethod
    def _describe(cls, problem: Any) -> str:
        key = str(problem["loc"][0]) if problem["loc"] else ""
        if problem["type"] == "extra_forbidden":
            aliases = {
                str(alias): field
                for field, info in cls.model_fields.items()
                for alias in getattr(info.validation_alias, "choices", [field])
            }
            if key in aliases:
                return f"{key!r} is another name for {aliases[key]!r}: give it once."
            return f"{key!r} is no known setting.{suggestion(key, aliases)}"
        if key == "holdout":
            return "'holdout' is a share such as 0.2, or a date column and the first day held out."
        message = problem["msg"].removeprefix("Value error, ").rstrip(".")
        return f"{key!r}: {message}." if key else f"{message}."


def _also(*names: str, **rules: Any) -> Any:
    """A field under XGBoost's and LightGBM's names for it. The first is ours."""
    return Field(validation_alias=AliasChoices(*names), **rules)


class BoostedTrees(Spec):
    """Gradient-boosted trees, grown depth-wise. Each setting means what it does in XGBoost."""

    _positional = "objective"

    objective: Objective
    n_estimators: int = _also(
        "n_estimators", "num_boost_round", "num_iterations", default=100, ge=1, le=10_000
    )
    learning_rate: float = _also("learning_rate", "eta", default=0.1, gt=0, le=1)
    max_depth: int = Field(default=5, ge=1, le=10)
    max_bin: int = Field(default=32, ge=2, le=256)
    min_child_weight: float = _also(
        "min_child_weight", "min_sum_hessian_in_leaf", default=1.0, ge=0
    )
    min_child_samples: int = _also("min_child_samples", "min_data_in_leaf", default=10, ge=1)
    gamma: float = _also(
        "gamma", "min_split_loss", "min_split_gain", "min_gain_to_split", default=0.0, ge=0
    )
    reg_lambda: float = _also("reg_lambda", "lambda", "lambda_l2", default=1.0, ge=0)
    reg_alpha: float = _also("reg_alpha", "alpha", "lambda_l1", default=0.0, ge=0)
    max_delta_step: float | None = Field(default=None, ge=0)  # 0.7 for Poisson, else no limit
    subsample: Share = _also("subsample", "bagging_fraction", default=1.0)
    colsample_bytree: Share = _also("colsample_bytree", "feature_fraction", default=1.0)
    colsample_bynode: Share = _also("colsample_bynode", "feature_fraction_bynode", default=1.0)
    scale_pos_weight: float = Field(default=1.0, gt=0)
    monotone_constraints: dict[str, Literal[-1, 0, 1]] = {}
    early_stopping_rounds: int | None = _also(
        "early_stopping_rounds", "early_stopping_round", default=None, ge=1
    )
    seed: int = _also("seed", "random_state", default=0, ge=0, lt=2**63)

    if TYPE_CHECKING:

        def __init__(self, objective: Objective, **settings: Any) -> None: ...

    @model_validator(mode="after")
    def _weights_need_two_classes(self) -> Self:
        if self.scale_pos_weight != 1 and self.objective != "binary":
            raise ValueError("scale_pos_weight is for the binary objective: use a weight column")
        return self

    def check_sealed(self) -> None:
        asked = {
            "early_stopping_rounds": self.early_stopping_rounds,
            "gamma": self.gamma,
            "reg_alpha": self.reg_alpha,
            "max_delta_step": self.max_delta_step is not None,
            "monotone_constraints": any(self.monotone_constraints.values()),
        }
        if names := " or ".join(name for name, value in asked.items() if value):
            raise SpecError(
                f'Sealed trees cannot honour {names}. Leave that out, or use disclosure="open", '
                "which shows the label holder more and needs every partner's consent."
            )


class _Unboosted(Spec):
    _positional = "objective"

    objective: Objective
    max_bin: int = Field(default=64, ge=2, le=256)
    min_child_samples: int = _also(
        "min_child_samples", "min_samples_leaf", "min_data_in_leaf", default=10, ge=1
    )
    monotone_constraints: dict[str, Literal[-1, 0, 1]] = {}
    seed: int = _also("seed", "random_state", default=0, ge=0, lt=2**63)


class DecisionTree(_Unboosted):
    """One tree, whose leaves hold their rows' mean. For several classes, one for each class."""

    kind: Literal["decision_tree"] = "decision_tree"
    max_depth: int = Field(default=5, ge=1, le=10)

    if TYPE_CHECKING:

        def __init__(self, objective: Objective, **settings: Any) -> None: ...


class RandomForest(_Unboosted):
    """The mean margin of trees that each learn from a sample of the rows and columns."""

    kind: Literal["random_forest"] = "random_forest"
    n_estimators: int = Field(default=100, ge=1, le=10_000)
    max_depth: int = Field(default=8, ge=1, le=10)
    subsample: Share = _also("subsample", "max_samples", "bagging_fraction", default=0.632)
    colsample_bytree: Share = _also("colsample_bytree", "feature_fraction", default=1.0)
    # By default the square root of the columns for classes, and otherwise a third of them.
    colsample_bynode: Share | None = _also(
        "colsample_bynode", "feature_fraction_bynode", default=None
    )

    if TYPE_CHECKING:

        def __init__(self, objective: Objective, **settings: Any) -> None: ...


def by_kind(default: str) -> Discriminator:
    """For a union of specs, of which one has no `kind`."""

    def kind(spec: Any) -> Any:
        fields = spec if isinstance(spec, dict) else getattr(spec, "__dict__", {})
        return fields.get("kind", default)

    return Discriminator(kind)


TreeSpec = Annotated[
    Annotated[BoostedTrees, Tag("boosted_trees")]
    | Annotated[RandomForest, Tag("random_forest")]
    | Annotated[DecisionTree, Tag("decision_tree")],
    by_kind("boosted_trees"),
]


class LinearModel(Spec):
    """A generalised linear model, by maximum likelihood unless it is given a penalty.

    As in glmnet, the penalty is lasso·Σ|β| + ridge·Σβ²/2 over standardised terms, and is added to
    the mean negative log-likelihood.
    """

    _positional = "objective"

    objective: Objective
    ridge: float = Field(default=0.0, ge=0)
    lasso: float = Field(default=0.0, ge=0)
    missing: Literal["mean", "drop"] = "mean"
    reference: dict[str, str | int | float | bool] = {}  # by column; by default the first level
    site_terms: bool = False
    max_iter: int = Field(default=100, ge=1, le=1000)
    seed: int = _also("seed", "random_state", default=0, ge=0, lt=2**63)  # picks the holdout

    if TYPE_CHECKING:

        def __init__(self, objective: Objective, **settings: Any) -> None: ...

    def check_across(self, _: "Vertical") -> None:
        """Refuse what a fit across columns cannot honour."""
        if self.lasso:
            raise SpecError("lasso= is for Horizontal data only. Use ridge=.")
        if self.site_terms:
            raise SpecError("site_terms= is for Horizontal data, where a row has one silo.")
        if self.missing == "drop":
            raise SpecError(
                'missing="drop" would tell the other silos in which rows a silo has gaps. '
                'Use "mean", or have each silo remove those rows from its dataset.'
            )


class Scorecard(Spec):
    """A logistic model on binned columns, in whole points. The positive class is the bad one.

    A row with `base_points` has `odds` of good to bad, which `points_to_double` more double.
    """

    objective: ClassVar[Objective] = "binary"
    kind: Literal["scorecard"] = "scorecard"
    base_points: float = Field(default=600, ge=-1e6, le=1e6)
    odds: float = Field(default=50, gt=0)
    points_to_double: float = _also("points_to_double", "pdo", default=20, ge=1, le=1e6)
    max_bin: int = Field(default=5, ge=2, le=50)
    ridge: float = Field(default=0.001, ge=0)  # keeps the points of a bin with one class finite
    max_iter: int = Field(default=100, ge=1, le=1000)
    seed: int = _also("seed", "random_state", default=0, ge=0, lt=2**63)  # picks the holdout

    if TYPE_CHECKING:

        def __init__(self, **settings: Any) -> None: ...

    @property
    def factor(self) -> float:
        """Points for each unit of log-odds."""
        return self.points_to_double / math.log(2)

    @property
    def even_points(self) -> float:
        return self.base_points - self.factor * math.log(self.odds)

    def check_across(self, data: "Vertical") -> None:
        if data.offset:
            raise SpecError("A scorecard has no line for an offset. Leave out offset=.")


LinearSpec = Annotated[
    Annotated[LinearModel, Tag("linear_model")] | Annotated[Scorecard, Tag("scorecard")],
    by_kind("linear_model"),
]


class Reasons(Spec):
    """How many main reasons go with a scorecard's points, and whether a partner's count."""

    reasons: int = Field(default=3, ge=0, le=10)
    partner_reasons: bool = False


class Statistics(Spec):
    """What `describe` reports beyond counts, means and variances."""

    quantiles: tuple[Annotated[float, Field(gt=0, lt=1)], ...] = Field(
        default=(0.05, 0.25, 0.5, 0.75, 0.95), max_length=99
    )
    bins: int = Field(default=10, ge=2, le=100)  # about as many in each histogram
    cross: tuple[tuple[str, str], ...] = Field(default=(), max_length=100)  # pairs of columns


class Clustering(Spec):
    """What `cluster` groups, and into how many."""

    clusters: int = Field(ge=2, le=100)
    of: Literal["rows", "silos"] = "rows"
    local: int | None = Field(default=None, ge=1, le=100)  # of rows at each silo; or `clusters`
    seed: int = _also("seed", "random_state", default=0, ge=0, lt=2**32)


class Bins(Spec):
    max_bin: int = Field(default=10, ge=2, le=100)  # for a column of numbers


class Data(Spec):
    """Which table to use at each silo, and what its columns mean."""

    _positional = "dataset"

    dataset: Name = "train"
    label: str | None = None
    positive: str | int | float | bool | None = None  # by default, the class that sorts last
    weight: str | None = None
    offset: str | None = None
    exclude: Columns = ()
    categorical: Columns = ()
    holdout: Holdout | None = None  # a share, or a date column and the first day held out
    silos: tuple[Name, ...] | None = None  # by default, all of the federation's
    key_bits: Literal[2048, 3072, 4096] = 2048


class Vertical(Data):
    """Tables about the same people, matched on the `id` column, or on several."""

    id: str | Annotated[tuple[str, ...], Field(min_length=1, max_length=10)]
    normalise: tuple[IdRule, ...] = ()  # differences between ids that all silos ignore
    disclosure: Literal["sealed", "open"] = "sealed"  # of boosted trees

    if TYPE_CHECKING:

        def __init__(
            self, dataset: str = "train", *, id: str | Iterable[str], **settings: Any
        ) -> None: ...

    @property
    def id_columns(self) -> tuple[str, ...]:
        return (self.id,) if isinstance(self.id, str) else self.id


class Horizontal(Data):
    """Tables with the same columns, about different people."""

    aggregation: Literal["masks", "paillier"] = "masks"  # with Paillier, the first silo leads

    if TYPE_CHECKING:

        def __init__(self, dataset: str = "train", **settings: Any) -> None: ...

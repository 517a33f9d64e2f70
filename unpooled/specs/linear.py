"""The settings of linear models and scorecards."""

import math
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from pydantic import Field, Tag

from unpooled.errors import SpecError
from unpooled.specs.base import Objective, Spec, also
from unpooled.specs.data import Vertical
from unpooled.specs.trees import by_kind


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
    seed: int = also("seed", "random_state", default=0, ge=0, lt=2**63)  # picks the holdout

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
    points_to_double: float = also("points_to_double", "pdo", default=20, ge=1, le=1e6)
    max_bin: int = Field(default=5, ge=2, le=50)
    ridge: float = Field(default=0.001, ge=0)  # keeps the points of a bin with one class finite
    max_iter: int = Field(default=100, ge=1, le=1000)
    seed: int = also("seed", "random_state", default=0, ge=0, lt=2**63)  # picks the holdout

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

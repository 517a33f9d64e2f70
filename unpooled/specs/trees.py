"""The settings of boosted trees, forests and single trees."""

from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Discriminator, Field, Tag, model_validator

from unpooled.errors import SpecError
from unpooled.specs.base import Objective, Share, Spec, also


class BoostedTrees(Spec):
    """Gradient-boosted trees, grown depth-wise. Each setting means what it does in XGBoost."""

    _positional = "objective"

    objective: Objective
    n_estimators: int = also(
        "n_estimators", "num_boost_round", "num_iterations", default=100, ge=1, le=10_000
    )
    learning_rate: float = also("learning_rate", "eta", default=0.1, gt=0, le=1)
    max_depth: int = Field(default=5, ge=1, le=10)
    max_bin: int = Field(default=32, ge=2, le=256)
    min_child_weight: float = also("min_child_weight", "min_sum_hessian_in_leaf", default=1.0, ge=0)
    min_child_samples: int = also("min_child_samples", "min_data_in_leaf", default=10, ge=1)
    gamma: float = also(
        "gamma", "min_split_loss", "min_split_gain", "min_gain_to_split", default=0.0, ge=0
    )
    reg_lambda: float = also("reg_lambda", "lambda", "lambda_l2", default=1.0, ge=0)
    reg_alpha: float = also("reg_alpha", "alpha", "lambda_l1", default=0.0, ge=0)
    max_delta_step: float | None = Field(default=None, ge=0)  # 0.7 for Poisson, else no limit
    subsample: Share = also("subsample", "bagging_fraction", default=1.0)
    colsample_bytree: Share = also("colsample_bytree", "feature_fraction", default=1.0)
    colsample_bynode: Share = also("colsample_bynode", "feature_fraction_bynode", default=1.0)
    scale_pos_weight: float = Field(default=1.0, gt=0)
    monotone_constraints: dict[str, Literal[-1, 0, 1]] = {}
    early_stopping_rounds: int | None = also(
        "early_stopping_rounds", "early_stopping_round", default=None, ge=1
    )
    seed: int = also("seed", "random_state", default=0, ge=0, lt=2**63)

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
    min_child_samples: int = also(
        "min_child_samples", "min_samples_leaf", "min_data_in_leaf", default=10, ge=1
    )
    monotone_constraints: dict[str, Literal[-1, 0, 1]] = {}
    seed: int = also("seed", "random_state", default=0, ge=0, lt=2**63)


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
    subsample: Share = also("subsample", "max_samples", "bagging_fraction", default=0.632)
    colsample_bytree: Share = also("colsample_bytree", "feature_fraction", default=1.0)
    # By default the square root of the columns for classes, and otherwise a third of them.
    colsample_bynode: Share | None = also(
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

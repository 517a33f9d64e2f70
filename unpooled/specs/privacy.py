"""Differential privacy: what a job promises, and what a dataset may spend. See docs/privacy.md."""

import datetime
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from unpooled.errors import SpecError
from unpooled.specs.base import Spec
from unpooled.specs.data import Horizontal
from unpooled.specs.linear import LinearModel
from unpooled.specs.strategies import LinearSVM, QFedAvg, Strategy
from unpooled.specs.trees import BoostedTrees

Bounds = tuple[float, float] | tuple[datetime.date, datetime.date]
Levels = Annotated[tuple[str | bool | int | float, ...], Field(min_length=1, max_length=255)]
MAX_BOUND = 1e30
_TREES = {
    "objective",
    "n_estimators",
    "learning_rate",
    "max_depth",
    "max_bin",
    "reg_lambda",
    "seed",
}
_NOT = {"lasso", "site_terms", "missing", "bits", "robust"}  # of other models, and strategies


class Budget(Spec):
    """A limit on all jobs over one dataset together. `noise="full"` refuses split noise."""

    _positional = "epsilon"

    epsilon: float = Field(ge=0.01, le=1000)
    delta: float = Field(default=1e-6, ge=1e-12, le=0.01)
    noise: Literal["split", "full"] = "split"

    if TYPE_CHECKING:

        def __init__(self, epsilon: float, **settings: Any) -> None: ...


class Privacy(Budget):
    """One job's guarantee, and what is public about its columns.

    A column without `levels` holds numbers. Without `bounds`, they are found at a share of ε.
    """

    unit: Literal["row", "silo"] = "row"
    clip: float | None = Field(default=None, ge=1e-6, le=1e6)  # a silo's longest update
    levels: dict[str, Levels] = {}
    bounds: dict[str, Bounds] = {}

    if TYPE_CHECKING:

        def __init__(self, epsilon: float, **settings: Any) -> None: ...

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        for name, (low, high) in self.bounds.items():
            huge = any(isinstance(end, float) and abs(end) > MAX_BOUND for end in (low, high))
            if huge or low >= high:  # type: ignore[operator]
                raise ValueError(f"give {name!r} a low and a higher bound, within ±{MAX_BOUND}")
        if self.unit == "row" and self.clip:
            raise ValueError('clip= is for unit="silo"')
        return self

    def check(
        self, data: Horizontal, spec: Spec | None = None, strategy: Strategy | None = None
    ) -> None:
        """Refuse what a private job cannot honour."""
        if self.unit == "silo" and strategy is None:
            raise SpecError('unit="silo" is for averaged models. Use unit="row".')
        if self.unit == "row" and strategy and not isinstance(spec, LinearModel | LinearSVM):
            raise SpecError(f'A {type(spec).__name__} is private only with unit="silo".')
        if isinstance(strategy, QFedAvg):
            raise SpecError("QFedAvg weighs silos by their losses, which are private. Use FedAvg.")
        asked = [name for name in ("weight", "offset", "holdout") if getattr(data, name)]
        for given in filter(None, (spec, strategy)):
            changed = set(given.model_dump(exclude_defaults=True))
            asked += sorted(changed - _TREES if isinstance(given, BoostedTrees) else changed & _NOT)
        if asked:
            raise SpecError(f"A private job cannot honour {' or '.join(asked)}. Leave that out.")

    @property
    def promise(self) -> str:
        unit = "adding or removing a row" if self.unit == "row" else "any change to one silo's rows"
        against = "all other parties together"
        if self.noise == "split":
            against = "whoever sees the totals, even together with any one other silo"
        return (
            f"Differential privacy with ε = {self.epsilon:g} and δ = {self.delta:g}, for {unit}, "
            f"against {against}."
        )

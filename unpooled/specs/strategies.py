"""What an analyst asks of averaging: a model, a strategy and a rule. See docs/averaging.md."""

from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, JsonValue, Tag, model_validator

from unpooled.errors import SpecError
from unpooled.specs.base import Name, Objective, Share, Spec
from unpooled.specs.linear import LinearModel
from unpooled.specs.trees import by_kind

Seed = Annotated[int, Field(ge=0, lt=2**63)]  # picks the holdout, the silos and the batches


class _Settings(Spec):
    if TYPE_CHECKING:

        def __init__(self, *first: Any, **settings: Any) -> None: ...


class LinearSVM(_Settings):
    """Minimises the mean hinge loss, plus ridge·Σβ²/2 over standardised terms."""

    _positional = "objective"

    kind: Literal["linear_svm"] = "linear_svm"
    objective: Literal["binary"] = "binary"
    ridge: float = Field(default=1e-4, ge=0)
    seed: Seed = 0


class NeuralNetwork(_Settings):
    """Dense layers with ReLU between them. `ridge` is on all weights, and no bias."""

    _positional = "objective"

    kind: Literal["neural_network"] = "neural_network"
    objective: Objective
    hidden: tuple[Annotated[int, Field(ge=1, le=1024)], ...] = Field(
        default=(32,), min_length=1, max_length=8
    )
    ridge: float | None = Field(default=None, ge=0)  # by default 5/rows, and at least 0.001
    seed: Seed = 0


class PlugInModel(_Settings):
    """A model that is installed at every party. `ridge` is on all its parameters."""

    _positional = "name"

    kind: Literal["plug_in_model"] = "plug_in_model"
    name: Name
    objective: Objective
    settings: dict[str, JsonValue] = {}
    ridge: float = Field(default=0.0, ge=0)
    seed: Seed = 0


AveragedSpec = Annotated[
    Annotated[LinearModel, Tag("linear_model")]
    | Annotated[LinearSVM, Tag("linear_svm")]
    | Annotated[NeuralNetwork, Tag("neural_network")]
    | Annotated[PlugInModel, Tag("plug_in_model")],
    by_kind("linear_model"),
]


class Clip(_Settings):
    """Shortens updates to `norm`, which by default follows the median of their lengths."""

    _positional = "norm"

    kind: Literal["clip"] = "clip"
    norm: float | None = Field(default=None, gt=0)


class GeometricMedian(_Settings):
    """By up to `iterations` secure sums a round."""

    kind: Literal["geometric_median"] = "geometric_median"
    iterations: int = Field(default=3, ge=1, le=20)


class Median(_Settings):
    """Of each parameter. Every silo shows its update."""

    kind: Literal["median"] = "median"
    trim: ClassVar[float] = 0.5


class TrimmedMean(_Settings):
    """Of each parameter, without the share `trim` at either end. Every silo shows its update."""

    _positional = "trim"

    kind: Literal["trimmed_mean"] = "trimmed_mean"
    trim: float = Field(default=0.25, gt=0, lt=0.5)


Rule = Annotated[Clip | GeometricMedian | Median | TrimmedMean, Field(discriminator="kind")]


class Rounds(_Settings):
    rounds: int = Field(default=50, ge=1, le=10_000)
    fraction: Share = 1.0  # of the silos, in each round
    learning_rate: float | None = Field(default=None, gt=0, le=1000)  # on standardised terms
    decay: bool = True  # the rate falls in a line, to nothing after the last round
    bits: int | None = Field(default=None, ge=2, le=24)  # for each parameter of an update
    robust: Rule | None = None
    deadline: float | None = Field(default=60, gt=0, le=86_400)  # seconds; None waits for all

    @property
    def shows_updates(self) -> bool:
        return isinstance(self.robust, Median | TrimmedMean)

    @model_validator(mode="after")
    def _can_be_honoured(self) -> Self:
        if self.shows_updates and (self.bits or self.fraction < 1):
            raise ValueError(
                "a median or trimmed mean takes every silo's whole update: leave out bits and "
                "fraction, or use GeometricMedian()"
            )
        return self

    def check(self, spec: AveragedSpec, deadline: float | None) -> None:
        if self.fraction < 1 and deadline is None:
            raise SpecError(
                "With Paillier, or with deadline=None, every silo is in every round. "
                "Leave out fraction=."
            )
        if isinstance(spec, LinearModel) and (spec.lasso or spec.site_terms):
            raise SpecError(
                "Averaging cannot honour lasso= or site_terms=. Leave out strategy= for the exact "
                "fit, or use ridge= and Ditto()."
            )


class FedSGD(Rounds):
    """One step a round, down the gradient of all the rows."""

    kind: Literal["fed_sgd"] = "fed_sgd"
    rounds: int = Field(default=200, ge=1, le=10_000)
    decay: bool = False


class _LocalEpochs(Rounds):
    batch_size: int = Field(default=32, ge=1, le=2**31)
    epochs: int = Field(default=5, ge=1, le=1000)


class FedAvg(_LocalEpochs):
    """Each silo trains for some epochs, and the updates are averaged (arXiv 1602.05629)."""

    kind: Literal["fed_avg"] = "fed_avg"


class FedProx(_LocalEpochs):
    """FedAvg, with mu·‖update‖²/2 added to each silo's loss (arXiv 1812.06127)."""

    kind: Literal["fed_prox"] = "fed_prox"
    mu: float = Field(default=0.01, ge=0)


class QFedAvg(_LocalEpochs):
    """FedAvg, in which a silo counts by its loss to the power q (q-FFL, arXiv 1905.10497)."""

    kind: Literal["q_fed_avg"] = "q_fed_avg"
    q: float = Field(default=1.0, ge=0, le=10)
    robust: None = None  # a rule would mute the very silos that this favours


class Ditto(_LocalEpochs):
    """FedAvg, after which each silo keeps a personal model (arXiv 2012.04221)."""

    kind: Literal["ditto"] = "ditto"
    strength: float | None = Field(default=None, gt=0)  # by default, each silo tunes its own


Strategy = Annotated[FedSGD | FedAvg | FedProx | QFedAvg | Ditto, Field(discriminator="kind")]

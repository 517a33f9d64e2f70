"""Models that are a vector of parameters, trained by averaging the silos' updates."""

import inspect
from typing import TYPE_CHECKING, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from unpooled.arrays import Floats
from unpooled.errors import SpecError
from unpooled.learning.dense import Dense
from unpooled.learning.descent import Learner
from unpooled.learning.glm import outputs_of, with_reference
from unpooled.models.evaluation import Fitted
from unpooled.models.linear import Linear, OverTerms
from unpooled.models.saved import Saved
from unpooled.models.schema import Source, offsets, predictions
from unpooled.plug_ins import installed
from unpooled.specs.linear import LinearModel
from unpooled.specs.strategies import LinearSVM, NeuralNetwork, PlugInModel, Strategy

if TYPE_CHECKING:
    import pandas as pd
    from sklearn.pipeline import Pipeline

    from unpooled.tables import Table

GROUP = "unpooled.models"
_BLOCK_ROWS = 4096


class Form(OverTerms):
    """All of a model but its parameters. A margin is centre + scale·output + offset."""

    centre: float = 0.0
    scale: float = Field(default=1.0, gt=0)  # of the label, for regression

    @model_validator(mode="after")
    def _terms_have_variables(self) -> Self:
        self.terms.check_variables(len(self.columns.variables))
        return self

    def learner(self) -> Learner:
        inputs = len(self.terms.names)
        outputs = outputs_of(self.objective, len(self.classes))
        if not isinstance(self.spec, PlugInModel):
            hidden = self.spec.hidden if isinstance(self.spec, NeuralNetwork) else ()
            return Dense((inputs, *hidden, outputs))
        make = installed(GROUP, self.spec.name)
        try:
            inspect.signature(make).bind(inputs, outputs, **self.spec.settings)
        except TypeError as error:
            raise SpecError(f"The settings do not suit {self.spec.name!r}: {error}.") from None
        learner: Learner = make(inputs, outputs, **self.spec.settings)
        return learner

    def inputs(self, table: "Table") -> Floats:
        """(rows, terms), standardised."""
        values, x = self.columns.values(table), np.empty((table.rows, len(self.terms.names)))
        for start in range(0, table.rows, _BLOCK_ROWS):
            block = slice(start, start + _BLOCK_ROWS)
            x[block] = self.terms.standardised(values[:, block])[1:].T
        return x


class Parametric(Form):
    parameters: Floats

    @model_validator(mode="after")
    def _parameters_fit(self) -> Self:
        dense = None if isinstance(self.spec, PlugInModel) else self.learner()
        size = dense.size if isinstance(dense, Dense) else self.parameters.size
        if self.parameters.shape != (size,) or not np.isfinite(self.parameters).all():
            raise ValueError("the parameters do not match the model, or are not finite")
        return self

    def predict(self, source: Source) -> "pd.Series[float] | pd.DataFrame":
        """For a DataFrame or a file. An SVM's score is the logistic of its margin."""
        margins = self.margins(self.columns.read(source, self.offset))
        return predictions(source, self.objective, self.classes, margins)

    def margins(self, table: "Table") -> Floats:
        """(outputs, rows), with any offset, as `losses.means` takes them."""
        learner = self.learner()
        blocks = np.split(self.inputs(table), range(_BLOCK_ROWS, table.rows, _BLOCK_ROWS))
        outputs = np.vstack([learner.forward(self.parameters, x) for x in blocks])
        margins = with_reference(self.objective, self.centre + self.scale * outputs.T)
        return margins + offsets(table, self.offset)

    def summary(self) -> "pd.DataFrame":
        """A linear model's coefficients, in the columns' own units. Averaging gives no errors."""
        kept = "^coef$" if isinstance(self.spec, LinearSVM) else "^coef$|_ratio$"
        return self._linear().summary().filter(regex=kept)

    def to_sklearn(self) -> "Pipeline":
        """A linear model as a fitted pipeline, which predicts the same."""
        return self._linear().to_sklearn()

    def _linear(self) -> Linear:
        if not isinstance(self.spec, LinearModel | LinearSVM):
            raise SpecError(f"A {type(self.spec).__name__} has no coefficients. Use predict.")
        standardised = self.parameters.reshape(1 + len(self.terms.names), -1).T
        coefficients = self.scale * standardised @ self.terms.unscaling.T
        coefficients[:, 0] += self.centre
        return Linear(
            spec=LinearModel(self.objective),
            columns=self.columns,
            offset=self.offset,
            sites=(),
            terms=self.terms,
            coefficients=coefficients,
            std_errors=np.full(coefficients.shape, np.nan),
            separated=np.zeros(coefficients.shape, np.bool_),
            left_out={},
            notes=[],
            converged=False,
            deviance=np.nan,
            residual_df=0,
        )


class AveragedModel(Parametric, Fitted):
    kind: Literal["averaged"] = "averaged"
    task = "fit_averaged"

    strategy: Strategy
    history: dict[str, list[float]]  # "loss", "bytes" and "silos", by round
    notes: list[str]
    warnings: list[str]

    def learned(self) -> dict[str, str]:
        learned = super().learned()
        if self.strategy.shows_updates:
            learned[self.driver] += " By consent, also each silo's own updates and losses."
        elif not self.privacy and min(self.history["silos"]) < len(self.silos):
            learned[self.driver] += (
                " Some rounds lacked a silo, which can tell its rows, and roughly its update."
            )
        return learned


class PersonalModel(Parametric, Saved):
    """One silo's own, which never leaves it."""

    kind: Literal["personal"] = "personal"

    id: str  # of the global model
    silo: str
    strength: float
    alone: bool  # on its own rows, training alone did better than any pull to the global model

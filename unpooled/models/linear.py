"""A fitted generalised linear model."""

from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from pydantic import model_validator

from unpooled.arrays import Flags, Floats, Record
from unpooled.errors import SpecError
from unpooled.learning.glm import Terms, outputs_of, with_reference
from unpooled.models.evaluation import Fitted
from unpooled.models.schema import Schema, Source, as_frame, class_labels, offsets, predictions
from unpooled.specs.base import Objective, suggestion
from unpooled.specs.linear import LinearModel
from unpooled.specs.strategies import AveragedSpec

if TYPE_CHECKING:
    import pandas as pd
    from sklearn.pipeline import Pipeline

    from unpooled.tables import Table

INTERCEPT = "intercept"
_RATIOS = {"binary": "odds_ratio", "multiclass": "odds_ratio", "poisson": "rate_ratio"}
_BLOCK_CELLS = 1 << 22


class OverTerms(Record):
    """A model whose inputs are the terms of its columns."""

    spec: AveragedSpec
    columns: Schema
    offset: str | None
    terms: Terms

    @property
    def objective(self) -> Objective:
        return self.spec.objective

    @property
    def classes(self) -> list[str]:
        return self.columns.classes


class Linear(OverTerms):
    """Coefficients in the columns' own units, as (outputs, terms) with the intercept first."""

    spec: LinearModel
    sites: tuple[str, ...]  # the levels of one more variable, after the columns; or none
    coefficients: Floats
    std_errors: Floats  # NaN under a penalty, separation or no convergence
    separated: Flags
    left_out: dict[str, str]  # terms and columns, each with the reason
    notes: list[str]
    converged: bool
    deviance: float
    residual_df: int

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        outputs = outputs_of(self.objective, len(self.classes))
        shapes = {self.coefficients.shape, self.std_errors.shape, self.separated.shape}
        if shapes != {(outputs, 1 + len(self.terms.names))}:
            raise ValueError("the coefficients do not match the terms")
        self.terms.check_variables(len(self.columns.variables) + bool(self.sites))
        return self

    @property
    def warnings(self) -> list[str]:
        """What keeps the coefficients from being read in the usual way."""
        found = [f"{name} is left out: {reason}." for name, reason in self.left_out.items()]
        if self.separated.any():
            names = np.array([INTERCEPT, *self.terms.names])[self.separated.any(axis=0)]
            found.append(
                f"Separation: some rows' outcomes are predicted perfectly, so there is no finite "
                f"estimate for {', '.join(names)}. Merge levels, exclude columns or set ridge=."
            )
        if not self.converged:
            found.append(
                f"The fit did not converge in {self.spec.max_iter} iterations, so it has no "
                "standard errors. Raise max_iter=, or set ridge=."
            )
        return found

    def summary(self, confidence: float = 0.95) -> "pd.DataFrame":
        """By term, or by class and term. Tests are Wald's: t for regression, otherwise z."""
        import pandas as pd  # slow to import
        from scipy import special

        if not 0 < confidence < 1:
            raise SpecError("confidence must be between 0 and 1, like 0.95.")
        objective, names = self.objective, [INTERCEPT, *self.terms.names, *self.left_out]
        unfitted = (0, 0), (0, len(self.left_out))
        coef, std_err = (
            np.pad(array, unfitted, constant_values=np.nan).ravel()
            for array in (self.coefficients, self.std_errors)
        )
        freedom = self.residual_df if objective == "regression" else np.inf
        reach = std_err * special.stdtrit(freedom, (1 + confidence) / 2)
        with np.errstate(all="ignore"):
            columns: dict[str, Any] = {
                "coef": coef,
                "std_err": std_err,
                "statistic": coef / std_err,
            }
            columns["p_value"] = 2 * special.stdtr(freedom, -np.abs(coef / std_err))
            columns |= {"ci_low": coef - reach, "ci_high": coef + reach}
            if ratio := _RATIOS.get(objective):
                for end, source in (("", "coef"), ("_low", "ci_low"), ("_high", "ci_high")):
                    columns[ratio + end] = np.exp(columns[source])
        columns["note"] = [
            note
            for flags in self.separated
            for note in (*np.where(flags, "separation", "").tolist(), *self.left_out.values())
        ]
        if objective == "multiclass":
            index = pd.MultiIndex.from_product([self.classes[1:], names], names=["class", "term"])
            return pd.DataFrame(columns, index)
        return pd.DataFrame(columns, pd.Index(names, name="term"))

    def predict(self, source: Source, site: str | None = None) -> "pd.Series[float] | pd.DataFrame":
        """For a DataFrame or a file. With site terms and no `site`, it is for the average site."""
        margins = self.margins(self.columns.read(source, self.offset), site)
        return predictions(source, self.objective, self.classes, margins)

    def margins(self, table: "Table", site: str | None = None) -> Floats:
        """(outputs, rows), with any offset, as `losses.means` takes them."""
        values, size = self._values(table, site), _BLOCK_CELLS // self.coefficients.shape[1]
        blocks = np.split(values, range(size, table.rows, size), axis=1)
        designs = (
            np.pad(self.terms.filled(b), ((1, 0), (0, 0)), constant_values=1) for b in blocks
        )
        margins = [with_reference(self.objective, self.coefficients @ each) for each in designs]
        return np.hstack(margins) + offsets(table, self.offset)

    def design(self, source: Any, site: str | None = None) -> Floats:
        """(rows, terms), then any offset. A plain array has the columns in the schema's order."""
        if isinstance(source, np.ndarray | list):
            source = as_frame(source, self.columns.names_with(self.offset))
        table = self.columns.read(source, self.offset)
        design = self.terms.filled(self._values(table, site))
        return (np.vstack([design, offsets(table, self.offset)]) if self.offset else design).T

    def to_sklearn(self, site: str | None = None) -> "Pipeline":
        """A fitted pipeline: `design`, then scikit-learn's own model with these coefficients."""
        from sklearn import linear_model
        from sklearn.pipeline import Pipeline
        from sklearn.preprocessing import FunctionTransformer

        objective = self.objective
        weights = np.pad(
            self.coefficients, ((0, 0), (0, 1 if self.offset else 0)), constant_values=1
        )
        if self.classes:
            model = linear_model.LogisticRegression(C=np.inf)
            model.classes_, order = np.unique(class_labels(self.classes), return_index=True)
            weights = np.pad(weights, ((1, 0), (0, 0)))[order]
            weights = weights[1:] - weights[0] if len(order) == 2 else weights
            model.intercept_, model.coef_ = weights[:, 0], weights[:, 1:]
        else:
            model = linear_model.LinearRegression()
            if objective == "poisson":  # fitting is the only public way to give it its link
                model = linear_model.PoissonRegressor(alpha=0).fit([[0], [1]], [1, 1])
            model.intercept_, model.coef_ = weights[0, 0], weights[0, 1:]
        model.n_features_in_ = weights.shape[1] - 1
        terms = FunctionTransformer(self.design, kw_args={"site": site})
        return Pipeline([("terms", terms), ("model", model)])

    def _values(self, table: "Table", site: str | None) -> Floats:
        if site is not None and site not in self.sites:
            raise SpecError(
                f"The model has no term for site {site!r}.{suggestion(site, self.sites)}"
            )
        code = np.nan if site is None else self.sites.index(site)
        return self.columns.values(table, code)


class HorizontalLinear(Linear, Fitted):
    kind: Literal["horizontal_linear"] = "horizontal_linear"
    task = "fit_linear"

    def learned(self) -> dict[str, str]:
        learned = super().learned()
        if self.sites:
            learned["whoever sees the totals"] = (
                "By way of the site terms, each silo's own row count, and its own sums of the "
                "label and of each term."
            )
        return learned

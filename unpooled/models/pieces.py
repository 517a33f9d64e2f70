"""What a silo keeps of a vertical linear model or scorecard, and how released pieces join."""

from collections import Counter
from typing import TYPE_CHECKING, Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from unpooled.arrays import Floats
from unpooled.errors import DataError
from unpooled.learning.glm import Terms
from unpooled.models.saved import Saved
from unpooled.models.schema import Schema
from unpooled.models.scorecard import Card, ReleasedScorecard
from unpooled.models.vertical_linear import OneVsRest, Part, ReleasedLinear
from unpooled.party.receipt import Receipted
from unpooled.specs.base import Objective
from unpooled.specs.data import Vertical

if TYPE_CHECKING:
    import pandas as pd

    from unpooled.tables import Table

Whole = ReleasedLinear | OneVsRest | ReleasedScorecard


class LinearPiece(Saved):
    """A row's score is the sum of all pieces' margins, so each has a share of the intercept."""

    kind: Literal["linear_piece"] = "linear_piece"
    id: str
    data: Vertical
    objective: Objective
    silo: str
    silos: list[str]  # the label holder first
    classes: list[str]  # at the label holder
    parts: list[Part]  # one for each output; none for a scorecard
    card: Card | None
    # Least squares only. The intercept's standard error needs all silos' columns, when whitened.
    loading: Floats | None  # the intercept, as a combination of this silo's coefficients
    covariance: Floats | None  # of all silos' coefficients, at the label holder

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if bool(self.parts) == bool(self.card):
            raise ValueError("a piece has coefficients or points")
        return self

    @property
    def columns(self) -> list[str]:
        return self.card.names if self.card else self.parts[0].columns.names

    def margins(self, table: "Table") -> Floats:
        """(outputs, rows), with any offset."""
        scorers: list[Card] | list[Part] = [self.card] if self.card else self.parts
        return np.vstack([scorer.margins(table) for scorer in scorers])

    def summary(self) -> "pd.DataFrame":
        """This silo's coefficients or points. A partner knows the classes only by number."""
        import pandas as pd  # slow to import

        if self.card:
            return self.card.summary()
        tables = [part.summary().drop("intercept") for part in self.parts]
        if len(tables) == 1:
            return tables[0]
        return pd.concat(tables, keys=self.classes or range(len(tables)), names=["class"])


class Released(Receipted):
    model: Annotated[Whole, Field(discriminator="kind")]


def join(pieces: list[LinearPiece]) -> Whole:
    """The label holder's comes first."""
    leader = pieces[0]
    check_distinct([name for piece in pieces for name in piece.columns])
    if leader.card:
        lines = [line for piece in pieces if piece.card for line in piece.card.lines]
        return ReleasedScorecard(**dict(leader.card) | {"lines": lines}, classes=leader.classes)
    models = [_joined(list(parts)) for parts in zip(*(p.parts for p in pieces), strict=True)]
    if len(models) > 1:
        return OneVsRest(models=models)
    if leader.covariance is not None:
        loading = np.concatenate([piece.loading for piece in pieces if piece.loading is not None])
        models[0].std_errors[0, 0] = np.sqrt(loading @ leader.covariance @ loading)
    return ReleasedLinear(**dict(models[0]))


def check_distinct(columns: list[str]) -> None:
    counts = Counter(map(str.casefold, columns))
    if twice := [name for name, count in counts.items() if count > 1]:
        raise DataError(
            f"Two silos have a column {twice[0]!r}, and one table cannot. "
            "Rename or exclude it, and fit again."
        )


def _joined(parts: list[Part]) -> Part:
    first = parts[0]
    starts = np.cumsum([0, *(len(part.columns.variables) for part in parts)])
    terms = Terms(
        names=[name for part in parts for name in part.terms.names],
        variable=np.concatenate(
            [p.terms.variable + at for p, at in zip(parts, starts, strict=False)]
        ),
        **{
            field: np.concatenate([getattr(part.terms, field) for part in parts])
            for field in ("level", "mean", "scale")
        },
    )
    by_term = {
        field: np.hstack([getattr(first, field), *(getattr(p, field)[:, 1:] for p in parts[1:])])
        for field in ("coefficients", "std_errors", "separated")
    }
    by_term["coefficients"][0, 0] = sum(part.coefficients[0, 0] for part in parts)
    variables = [variable for part in parts for variable in part.columns.variables]
    return first.model_copy(
        update=by_term
        | {
            "columns": Schema(variables=variables, classes=first.classes),
            "terms": terms,
            "left_out": {name: why for part in parts for name, why in part.left_out.items()},
            "notes": [note for part in parts for note in part.notes],
            "residual_df": first.residual_df - len(terms.names) + len(first.terms.names),
        }
    )

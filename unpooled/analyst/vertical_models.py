"""What an analyst holds of any vertical model, and of a linear one or a scorecard."""

from typing import TYPE_CHECKING, Any, Literal, NoReturn

from unpooled.errors import SpecError
from unpooled.models.saved import Saved
from unpooled.models.vertical_linear import NO_STD_ERRORS
from unpooled.specs.data import Vertical
from unpooled.specs.linear import LinearSpec, Scorecard
from unpooled.tasks.base import JobId
from unpooled.tasks.learned import RELAY
from unpooled.tasks.vertical import Scores, VerticalLinearFit, VerticalResult

if TYPE_CHECKING:
    import pandas as pd


class InPieces(VerticalResult, Saved):
    """Names a model whose pieces stay at the silos, and tells how training went."""

    id: JobId
    spec: Any
    data: Vertical

    @property
    def silos(self) -> list[str]:
        return list(self.overlap.rows)

    def predict(self, *_: object) -> NoReturn:
        raise SpecError(
            "A vertical model's pieces are at its silos. Score with federation.predict(model, "
            '"dataset"), or get an ordinary, exportable one with federation.release(model).'
        )

    def to_xgboost(self) -> NoReturn:
        self.predict()

    def to_lightgbm(self) -> NoReturn:
        self.predict()

    def to_sklearn(self) -> NoReturn:
        self.predict()

    def index_of(self, scores: Scores) -> "pd.Index":
        import pandas as pd  # slow to import

        return pd.Index(scores.ids).set_names(self.data.id_columns)

    def label_scores(self, scores: Scores) -> "pd.Series[float] | pd.DataFrame":
        import pandas as pd  # slow to import

        if self.spec.objective == "multiclass":
            return pd.DataFrame(scores.values, self.index_of(scores), self.classes)
        return pd.Series(scores.values[:, 0], self.index_of(scores), name="score")


class VerticalLinear(VerticalLinearFit, InPieces):
    kind: Literal["vertical_linear"] = "vertical_linear"
    spec: LinearSpec

    def summary(self) -> "pd.DataFrame":
        """By silo. The coefficients are in the silos' pieces until all consent to a release."""
        import pandas as pd  # slow to import

        note = f"coefficients and standard errors are in its models/{self.id}.json"
        if isinstance(self.spec, Scorecard):
            note = f"points are in its models/{self.id}.json"
        elif not self.has_std_errors:
            note = f"coefficients are in its models/{self.id}.json; {NO_STD_ERRORS}"
        table = pd.DataFrame({"terms": self.terms, "importance": self.importance_shares})
        return table.assign(converged=self.converged, note=note).rename_axis("silo")

    def learned(self) -> dict[str, str]:
        """What training showed each party, in plain words."""
        lead, objective = self.overlap.label_holder, self.spec.objective
        partners = [silo for silo in self.silos if silo != lead]
        own = "points" if isinstance(self.spec, Scorecard) else "coefficients"
        if self.has_std_errors:
            leader = "the cross products of its columns and label with unnamed mixtures of theirs"
            partner = "their covariance, and the label's standard deviation"
        else:
            leader = "its own gradient at each step, and inner products summed over the partners"
            label = {"regression": "standard deviation", "poisson": "mean"}.get(objective, "rates")
            partner = (
                f"its own gradient and each step's weights, and the label's {label}. So it can "
                "tell how the label varies with its columns, level by level"
            )
        scores = "The spread of each partner's scores"
        if objective != "multiclass":
            scores += ", and how many training scores fall in ten bands"
        if self.holdout_rows and objective == "multiclass":
            scores += ". Each held-out row's scores"
        elif self.holdout_rows:
            scores += ". Sums over bands of held-out rows"
        return {
            lead: f"Which of its ids {' and '.join(partners)} also had. Its own {own}, {leader}. "
            f"{scores}. No training row's residual, nor a partner's part of its score.",
            **dict.fromkeys(
                partners,
                f"Which of its rows were used. Its own {own}, {partner}. No row's label, "
                "residual or score.",
            ),
            "coordinator": RELAY,
            "analyst": "Row and term counts, each silo's importance, the metrics and any warnings.",
        }

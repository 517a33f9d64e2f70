"""Linear models that were fitted across columns: a silo's part, and the released whole."""

from typing import TYPE_CHECKING, Literal

import numpy as np
from pydantic import Field

from unpooled.learning.losses import one_vs_rest
from unpooled.models.linear import Linear
from unpooled.models.saved import Saved
from unpooled.models.schema import Source, class_labels, predictions

if TYPE_CHECKING:
    import pandas as pd
    from sklearn.pipeline import Pipeline

NO_STD_ERRORS = "no standard errors: across columns, only plain least squares has them"


class Part(Linear):
    """One output over some silos' columns. No fit opens a loss, so the deviance is NaN."""

    def summary(self, confidence: float = 0.95) -> "pd.DataFrame":
        table = super().summary(confidence)
        if np.isnan(self.std_errors).all():
            table = table.filter(regex="^(coef|.*_ratio|note)$")
            return table.assign(note=table["note"].replace("", NO_STD_ERRORS))
        return table


class ReleasedLinear(Part, Saved):
    kind: Literal["released_linear"] = "released_linear"


class OneVsRest(Saved):
    """A logistic model for each class. Their probabilities are scaled to add up to 1."""

    kind: Literal["one_vs_rest"] = "one_vs_rest"
    models: list[Part] = Field(min_length=2)

    @property
    def classes(self) -> list[str]:
        return [model.classes[-1] for model in self.models]

    def summary(self, confidence: float = 0.95) -> "pd.DataFrame":
        import pandas as pd  # slow to import

        tables = [model.summary(confidence) for model in self.models]
        return pd.concat(tables, keys=self.classes, names=["class"])

    def predict(self, source: Source) -> "pd.Series[float] | pd.DataFrame":
        table = self.models[0].columns.read(source)
        margins = np.vstack([model.margins(table) for model in self.models])
        return predictions(source, "multiclass", self.classes, one_vs_rest("multiclass", margins))

    def to_sklearn(self) -> "Pipeline":
        """A fitted pipeline that ends in scikit-learn's own OneVsRestClassifier."""
        from sklearn.multiclass import OneVsRestClassifier
        from sklearn.preprocessing import LabelBinarizer

        labels, order = np.unique(class_labels(self.classes), return_index=True)
        sides = self.models[0].columns.model_copy(update={"classes": ["0", "1"]})
        pipelines = [
            self.models[at].model_copy(update={"columns": sides}).to_sklearn() for at in order
        ]
        joined = OneVsRestClassifier(pipelines[0][-1])
        joined.estimators_ = [pipeline[-1] for pipeline in pipelines]
        joined.label_binarizer_, joined.classes_ = LabelBinarizer().fit(labels), labels
        return pipelines[0].set_params(model=joined)

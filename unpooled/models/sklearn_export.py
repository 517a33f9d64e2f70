"""Fitted trees and scorecards as scikit-learn estimators."""

from typing import Any, Protocol, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from unpooled.arrays import Floats
from unpooled.models.schema import as_frame, class_labels


class Model(Protocol):
    @property
    def inputs(self) -> list[str]: ...

    @property
    def classes(self) -> list[str]: ...

    def predict(self, source: pd.DataFrame) -> "pd.Series[float] | pd.DataFrame": ...


class _Frozen(BaseEstimator):  # type: ignore[misc]
    """Like scikit-learn's FrozenEstimator, it stays as it is when it is cloned or fitted."""

    def __init__(self, model: Model) -> None:
        self.model = model

    def fit(self, *_: Any, **__: Any) -> Self:
        return self

    @property
    def feature_names_in_(self) -> Any:
        """Also the order of a plain array's columns. Any offset is last."""
        return np.array(self.model.inputs, object)

    @property
    def n_features_in_(self) -> int:
        return len(self.feature_names_in_)

    @property
    def feature_importances_(self) -> Floats:
        if not hasattr(self.model, "importance"):
            raise AttributeError("A scorecard has points, not importances.")
        return np.asarray(self.model.importance().reindex(self.model.inputs, fill_value=0))

    def _means(self, rows: Any) -> Floats:
        if not isinstance(rows, pd.DataFrame):
            rows = as_frame(rows, self.model.inputs)
        return np.atleast_2d(self.model.predict(rows).to_numpy(np.float64).T)

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_clone__(self) -> Self:
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def __repr__(self) -> str:
        return f"{type(self).__name__}({type(self.model).__name__})"


class FrozenClassifier(ClassifierMixin, _Frozen):  # type: ignore[misc]
    @property
    def classes_(self) -> Any:
        """Sorted, as scikit-learn's scorers assume, whichever class the model takes as positive."""
        return np.sort(class_labels(self.model.classes))

    def predict_proba(self, X: Any) -> Floats:  # noqa: N803
        shares = self._means(X)
        shares = np.vstack([1 - shares, shares]) if len(shares) == 1 else shares
        return np.asarray(shares[np.argsort(class_labels(self.model.classes))].T)

    def predict(self, X: Any) -> Any:  # noqa: N803
        return self.classes_[self.predict_proba(X).argmax(axis=1)]


class FrozenRegressor(RegressorMixin, _Frozen):  # type: ignore[misc]
    def predict(self, X: Any) -> Floats:  # noqa: N803
        return self._means(X).ravel()

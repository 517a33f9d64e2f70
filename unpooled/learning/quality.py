"""Metrics and calibration from sums, which add up over any sets of rows."""

from typing import NamedTuple

import numpy as np

from unpooled.arrays import Floats
from unpooled.specs.base import Objective

_TINY = np.finfo(np.float64).eps
_NAMES: dict[Objective, tuple[str, ...]] = {
    "binary": ("log_loss", "brier", "accuracy"),
    "multiclass": ("log_loss", "brier", "accuracy"),
    "regression": ("rmse", "mae"),
    "poisson": ("deviance", "rmse", "mae"),
}


class Predicted(NamedTuple):
    objective: Objective
    y: Floats
    means: Floats  # (outputs, rows)
    weight: Floats

    def scores(self) -> list[tuple[Floats, Floats]]:
        """Predictions, each with what came true. The first is the one to calibrate.

        For several classes that is the likeliest class's probability, and each class's follows.
        """
        if self.objective != "multiclass":
            return [(self.means[0], self.y)]
        likeliest = self.means.max(axis=0), 1.0 * (self.means.argmax(axis=0) == self.y)
        return [likeliest, *((p, 1.0 * (self.y == code)) for code, p in enumerate(self.means))]

    def error_sums(self) -> Floats:
        """The weight, and the weighted sum behind each metric but the AUC."""
        y, mean = self.y, self.means[0]
        if self.objective in ("binary", "multiclass"):
            shares = np.vstack([1 - mean, mean]) if self.objective == "binary" else self.means
            right = shares[y.astype(np.int64), np.arange(len(y))]
            squares = np.square(shares).sum(axis=0) - 2 * right + 1
            brier = squares / 2 if self.objective == "binary" else squares
            errors = [-np.log(np.maximum(right, _TINY)), brier, shares.argmax(axis=0) == y]
        else:
            errors = [np.square(mean - y), np.abs(mean - y)]
        if self.objective == "poisson":
            ratio = np.where(y > 0, y, 1) / np.maximum(mean, 1e-300)
            errors.insert(0, 2 * (y * np.log(ratio) - y + mean))
        return np.array([self.weight.sum(), *(self.weight @ error for error in errors)])

    def group_sums(self, edges: list[Floats]) -> list[Floats]:
        """For each score, (4, groups): rows, weight, and the weighted prediction and outcome."""
        sums = []
        for (score, outcome), bounds in zip(self.scores(), edges, strict=True):
            groups = bounds.searchsorted(score, "right")
            terms = np.ones(len(score)), self.weight, self.weight * score, self.weight * outcome
            sums.append(np.array([np.bincount(groups, t, len(bounds) + 1) for t in terms], float))
        return sums

    def sums_by_score(self) -> list[Floats]:
        """With a group for each different score, which makes the AUC exact."""
        return self.group_sums([np.unique(score)[1:] for score, _ in self.scores()])


def metrics_of(objective: Objective, errors: Floats, groups: list[Floats]) -> dict[str, float]:
    """Rows of one group count as tied. Several classes' AUC is the mean of each against the rest.

    The AUC is left out where the rows hold one class only.
    """
    found = dict(zip(_NAMES[objective], (errors[1:] / errors[0]).tolist(), strict=True))
    if "rmse" in found:
        return found | {"rmse": found["rmse"] ** 0.5}
    areas = []
    for _, weight, _, positive in groups[objective == "multiclass" :]:
        negative = np.maximum(weight - positive, 0)
        if pairs := positive.sum() * negative.sum():
            areas.append(positive @ (np.cumsum(negative) - negative / 2) / pairs)
    return ({"auc": float(np.mean(areas))} if areas else {}) | found

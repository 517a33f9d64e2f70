"""How good predictions are, where one machine has all the rows."""

import numpy as np

from unpooled.arrays import Floats
from unpooled.learning.quality import Predicted, metrics_of
from unpooled.specs.base import Objective


def metrics(objective: Objective, y: Floats, means: Floats, weight: Floats) -> dict[str, float]:
    """`means` is (outputs, rows). AUC and KS are left out where the rows hold one class only."""
    predicted = Predicted(objective, y, means, weight)
    by_score = predicted.sums_by_score()
    found = metrics_of(objective, predicted.error_sums(), by_score)
    if objective != "binary" or "auc" not in found:
        return found
    _, weights, _, positive = by_score[0].cumsum(axis=1)
    negative = weights - positive
    ks = np.abs(positive / positive[-1] - negative / negative[-1]).max()
    return {"auc": found["auc"], "ks": float(ks)} | found

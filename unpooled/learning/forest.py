"""Forests and single trees, from the boosting grower with the margins held still.

Every tree then fits the label itself, and its gain is the fall in variance, or in Gini impurity.
A leaf is grown as a Newton step from the start, and here becomes the link of its rows' mean.
"""

import math

import numpy as np

from unpooled.arrays import Floats
from unpooled.learning.losses import means
from unpooled.learning.tree import Tree
from unpooled.specs.base import Objective
from unpooled.specs.trees import BoostedTrees, DecisionTree, RandomForest

_TINY = 1e-12


def as_boosting(spec: RandomForest | DecisionTree, columns: int) -> BoostedTrees:
    settings = spec.model_dump(exclude={"kind"})
    if isinstance(spec, RandomForest) and spec.colsample_bynode is None:
        classes = spec.objective in ("binary", "multiclass")
        count = math.isqrt(columns) if classes else max(1, columns // 3)
        settings["colsample_bynode"] = min(1, (count + 0.5) / columns)
    fixed = {"learning_rate": 1, "min_child_weight": 0, "max_delta_step": 0, "reg_lambda": 0}
    settings.setdefault("n_estimators", 1)
    return BoostedTrees(settings.pop("objective"), **settings, **fixed)


def averaged(objective: Objective, start: Floats, trees: list[Tree]) -> list[Tree]:
    """Trees whose sum is the mean of the leaves' margins."""
    rates, rounds = means(objective, start[:, None]).ravel(), len(trees) // len(start)
    return [
        tree.model_copy(
            update={"values": _margins(objective, rates[number % len(rates)], tree.values) / rounds}
        )
        for number, tree in enumerate(trees)
    ]


def _margins(objective: Objective, rate: float, steps: Floats) -> Floats:
    def log_of_ratio(slope: float) -> Floats:
        return np.asarray(np.log(np.maximum(1 + slope * steps, _TINY)))

    if objective == "binary":
        return log_of_ratio(1 - rate) - log_of_ratio(-rate)
    if objective == "multiclass":
        return log_of_ratio(2 * (1 - rate))
    return log_of_ratio(1) if objective == "poisson" else steps

"""Train one model on tables that their owners may not share."""

from unpooled.analyst.federation import Federation
from unpooled.analyst.models import VerticalModel, load
from unpooled.analyst.vertical_models import VerticalLinear
from unpooled.errors import Error
from unpooled.models.clusters import Clusters
from unpooled.models.description import Description
from unpooled.models.evaluation import Evaluation
from unpooled.models.linear import HorizontalLinear
from unpooled.models.trees import HorizontalTrees, TreeModel
from unpooled.specs import (
    BoostedTrees,
    DecisionTree,
    Horizontal,
    LinearModel,
    RandomForest,
    Scorecard,
    Vertical,
)

__all__ = [
    "BoostedTrees",
    "Clusters",
    "DecisionTree",
    "Description",
    "Error",
    "Evaluation",
    "Federation",
    "Horizontal",
    "HorizontalLinear",
    "HorizontalTrees",
    "LinearModel",
    "RandomForest",
    "Scorecard",
    "TreeModel",
    "Vertical",
    "VerticalLinear",
    "VerticalModel",
    "load",
]

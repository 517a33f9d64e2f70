"""Train one model on tables that their owners may not share."""

from unpooled.analyst.federation import Federation
from unpooled.analyst.models import VerticalModel, load
from unpooled.analyst.vertical_models import VerticalLinear
from unpooled.errors import Error
from unpooled.models.averaged import AveragedModel
from unpooled.models.clusters import Clusters
from unpooled.models.description import Description
from unpooled.models.evaluation import Evaluation
from unpooled.models.linear import HorizontalLinear
from unpooled.models.trees import HorizontalTrees, TreeModel
from unpooled.privacy import Budget, Privacy
from unpooled.specs import (
    BoostedTrees,
    DecisionTree,
    Horizontal,
    LinearModel,
    RandomForest,
    Scorecard,
    Vertical,
)
from unpooled.strategies import (
    Clip,
    Ditto,
    FedAvg,
    FedProx,
    FedSGD,
    GeometricMedian,
    LinearSVM,
    Median,
    NeuralNetwork,
    PlugInModel,
    QFedAvg,
    TrimmedMean,
)

__all__ = [
    "AveragedModel",
    "BoostedTrees",
    "Budget",
    "Clip",
    "Clusters",
    "DecisionTree",
    "Description",
    "Ditto",
    "Error",
    "Evaluation",
    "FedAvg",
    "FedProx",
    "FedSGD",
    "Federation",
    "GeometricMedian",
    "Horizontal",
    "HorizontalLinear",
    "HorizontalTrees",
    "LinearModel",
    "LinearSVM",
    "Median",
    "NeuralNetwork",
    "PlugInModel",
    "Privacy",
    "QFedAvg",
    "RandomForest",
    "Scorecard",
    "TreeModel",
    "TrimmedMean",
    "Vertical",
    "VerticalLinear",
    "VerticalModel",
    "load",
]

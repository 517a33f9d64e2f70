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
from unpooled.specs.data import Horizontal, Vertical
from unpooled.specs.linear import LinearModel, Scorecard
from unpooled.specs.privacy import Budget, Privacy
from unpooled.specs.strategies import (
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
from unpooled.specs.trees import BoostedTrees, DecisionTree, RandomForest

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

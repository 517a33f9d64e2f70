"""From a spec and its data to the task that fits it, and from the finished job to the model."""

import warnings
from pathlib import Path
from typing import cast

from unpooled.analyst import evaluating
from unpooled.analyst.jobs import JobHandle
from unpooled.analyst.models import VerticalModel
from unpooled.analyst.vertical_models import VerticalLinear
from unpooled.errors import SpecError
from unpooled.models.averaged import AveragedModel
from unpooled.models.linear import HorizontalLinear
from unpooled.models.trees import HorizontalTrees
from unpooled.specs.data import Horizontal, Vertical
from unpooled.specs.linear import LinearModel, LinearSpec, Scorecard
from unpooled.specs.strategies import (
    AveragedSpec,
    FedAvg,
    LinearSVM,
    NeuralNetwork,
    PlugInModel,
    Rounds,
    Strategy,
)
from unpooled.specs.trees import BoostedTrees, DecisionTree, RandomForest, TreeSpec
from unpooled.tasks import AnyTask
from unpooled.tasks.horizontal import FitAveraged, FitLinear, FitTrees
from unpooled.tasks.vertical import (
    FitOpenTrees,
    FitSealedTrees,
    FitVerticalLinear,
    VerticalFit,
    VerticalLinearFit,
)

Model = VerticalModel | VerticalLinear | HorizontalLinear | HorizontalTrees | AveragedModel
AnySpec = TreeSpec | LinearSpec | AveragedSpec
_ONLY_AVERAGED = LinearSVM | NeuralNetwork | PlugInModel


def task_for(
    spec: AnySpec, data: Vertical | Horizontal, strategy: Strategy | None = None
) -> AnyTask:
    for given in (spec, data, strategy):
        if isinstance(cast(object, given), type):
            name = cast(type, given).__name__
            raise SpecError(f"{name} is a class. Give {name}(...), with its settings.")
    if strategy is not None or isinstance(spec, _ONLY_AVERAGED):
        return _averaging(spec, data, FedAvg() if strategy is None else strategy)
    match spec, data:
        case BoostedTrees(), Vertical(disclosure="open"):
            return FitOpenTrees(spec=spec, data=data)
        case BoostedTrees(), Vertical():
            return FitSealedTrees(spec=spec, data=data)
        case LinearModel() | Scorecard(), Vertical():
            return FitVerticalLinear(spec=spec, data=data)
        case LinearModel(), Horizontal():
            return FitLinear(spec=spec, data=data)
        case BoostedTrees() | RandomForest() | DecisionTree(), Horizontal():
            return FitTrees(spec=spec, data=data)
    raise SpecError(
        f"A {type(spec).__name__} cannot be fitted on {type(data).__name__} data. "
        "Give BoostedTrees, a LinearModel or a Scorecard and Vertical, or any model but a "
        "Scorecard and Horizontal, in that order."
    )


def _averaging(spec: AnySpec, data: Vertical | Horizontal, strategy: Strategy) -> FitAveraged:
    if not isinstance(strategy, Rounds):
        raise SpecError(
            "strategy= takes FedSGD(), FedAvg(), FedProx(), QFedAvg() or Ditto(). "
            "A robust rule goes inside it: FedAvg(robust=Clip())."
        )
    if not (isinstance(spec, LinearModel | _ONLY_AVERAGED) and isinstance(data, Horizontal)):
        raise SpecError(
            f"A {type(spec).__name__} on {type(data).__name__} data cannot be trained by "
            "averaging. That takes a LinearModel, LinearSVM, NeuralNetwork or PlugInModel, and "
            "Horizontal data."
        )
    return FitAveraged(spec=spec, data=data, strategy=strategy)


def model_of(job: JobHandle, folder: Path) -> Model:
    """The finished job's model, noted in the analyst's folder. Call it from the public method."""
    model = _fetch(job)
    cautions = [] if isinstance(model, VerticalModel | HorizontalTrees) else list(model.warnings)
    if isinstance(model, VerticalModel | VerticalLinear):
        model.save(folder / "models" / f"{job.id}.json")  # or its pieces could be orphaned
    else:
        evaluating.remember(folder, model)
        cautions += [model.withheld] if model.withheld else []
    for caution in cautions:
        warnings.warn(caution, stacklevel=3)
    return model


def _fetch(job: JobHandle) -> Model:
    match task := job.submitted().task:
        case FitOpenTrees() | FitSealedTrees():
            fit = dict(job.record(VerticalFit))
            return VerticalModel(id=job.id, spec=task.spec, data=task.data, **fit)
        case FitVerticalLinear():
            fit = dict(job.record(VerticalLinearFit))
            return VerticalLinear(id=job.id, spec=task.spec, data=task.data, **fit)
        case FitLinear():
            return job.record(HorizontalLinear)
        case FitAveraged():
            return job.record(AveragedModel)
        case FitTrees():
            return job.record(HorizontalTrees)
    raise SpecError(f"Job {job.id} fits no model, so nothing is fetched later. Run it again.")

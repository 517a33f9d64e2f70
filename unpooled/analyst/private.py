"""From a task and `privacy=` to the task that does the same privately."""

from typing import Any

from unpooled.errors import SpecError
from unpooled.specs.privacy import Privacy
from unpooled.specs.strategies import FedAvg, FedSGD
from unpooled.specs.trees import BoostedTrees
from unpooled.tasks import AnyTask
from unpooled.tasks.horizontal import (
    Describe,
    DescribePrivately,
    FitAveraged,
    FitAveragedPrivately,
    FitLinear,
    FitTrees,
    FitTreesPrivately,
    HorizontalTask,
)

_RANDOM_TREES = {"n_estimators": 300, "learning_rate": 0.3}  # each learns less than a grown one


def privately(task: AnyTask, privacy: Privacy | None) -> AnyTask:
    if privacy is None:
        return task
    if type(privacy) is not Privacy:
        raise SpecError("privacy= takes a Privacy, as in Privacy(epsilon=1).")
    if not isinstance(task, HorizontalTask):
        raise SpecError("privacy= is for Horizontal data only.")
    data = task.data.model_copy(update={"holdout": None})
    shared: dict[str, Any] = {"data": data, "holdout": task.data.holdout, "privacy": privacy}
    match task:
        case Describe():
            return DescribePrivately(spec=task.spec, **shared)
        case FitAveraged():
            return FitAveragedPrivately(spec=task.spec, strategy=task.strategy, **shared)
        case FitLinear():  # it waits for every silo, as the exact fit does
            rounds = FedSGD if privacy.unit == "row" else FedAvg
            return FitAveragedPrivately(spec=task.spec, strategy=rounds(deadline=None), **shared)
        case FitTrees(spec=BoostedTrees() as spec):
            unset = {
                k: value for k, value in _RANDOM_TREES.items() if k not in spec.model_fields_set
            }
            return FitTreesPrivately(spec=spec.model_copy(update=unset), **shared)
    raise SpecError("Forests and single trees have no private fit. Use BoostedTrees.")

"""From a call of `evaluate` or `personalise` to its task: which rows, and which model."""

import hashlib
from pathlib import Path
from typing import Any, get_args

from unpooled.errors import SpecError
from unpooled.files import write_private
from unpooled.models.averaged import AveragedModel
from unpooled.models.evaluation import Fitted
from unpooled.models.linear import HorizontalLinear
from unpooled.models.outside import Portable, pack
from unpooled.models.trees import HorizontalTrees, Trees
from unpooled.specs.data import Horizontal
from unpooled.specs.trees import BoostedTrees
from unpooled.tasks.horizontal import Alone, Baseline, Evaluate, Personalise

_HOW_SUMMED = {"aggregation", "key_bits", "silos"}


def remember(folder: Path, model: Fitted) -> None:
    """Note that this federation's silos hold a copy of the model."""
    write_private(_note(folder, model), b"")


def plan(
    folder: Path,
    silos: tuple[str, ...],
    model: Portable,
    data: Horizontal | str | None,
    alone: Alone | None,
    by_silo: bool,
) -> Evaluate:
    """`silos` are all of the federation's."""
    if not isinstance(model, Portable):
        raise SpecError(
            f"A {type(model).__name__} cannot be evaluated here. Give a horizontal model: "
            "a vertical one gets its metrics from a fit with holdout=."
        )
    if alone not in (*get_args(Alone), None):
        raise SpecError('alone= is "xgboost", "lightgbm", "linear" or None.')
    if alone == "linear" and isinstance(model, Trees):
        raise SpecError(
            'alone="linear" takes the terms of a linear or averaged model. Use "xgboost".'
        )
    fitted = (
        model if isinstance(model, HorizontalTrees | HorizontalLinear | AveragedModel) else None
    )
    test = _test_data(fitted, data, model.offset)
    silos = test.silos or silos
    ours = fitted if fitted and _note(folder, fitted).exists() else None
    kept = ours if ours and set(silos) <= set(ours.silos) else None
    if ours and set(silos) & set(ours.silos):
        _check_unseen(ours.data, test)
    training = test if test.holdout else fitted and fitted.data
    if training and training.dataset == test.dataset and not test.holdout:
        training = None
    if alone and not training:
        raise SpecError(
            "The silos need rows to train on alone. Give the data a holdout=, or use alone=None."
        )
    spec = BoostedTrees(model.objective)
    if isinstance(fitted, HorizontalTrees) and isinstance(fitted.spec, BoostedTrees):
        spec = fitted.spec.model_copy(update={"n_estimators": fitted.rounds})
    return Evaluate(
        data=test,
        objective=model.objective,
        classes=len(model.classes),
        model=kept.id if kept else None,
        outside=None if kept else pack(model, len(silos) + 1),
        holdout_seed=fitted.spec.seed if fitted else 0,
        baseline=Baseline(library=alone, spec=spec, data=training) if alone and training else None,
        by_silo=by_silo,
    )


def personalising(folder: Path, model: HorizontalTrees, max_rounds: int) -> Personalise:
    if not isinstance(model, HorizontalTrees) or not isinstance(model.spec, BoostedTrees):
        raise SpecError(
            "Only horizontal boosted trees are personalised after their fit. "
            "Fit an averaged model with strategy=Ditto(...)."
        )
    if not _note(folder, model).exists():
        raise SpecError("The silos hold no copy of this model. Use the federation that trained it.")
    settings: dict[str, Any] = dict(model.spec) | {"n_estimators": max_rounds}
    return Personalise(data=model.data, model=model.id, spec=BoostedTrees(**settings))


def _test_data(
    fitted: Fitted | None, data: Horizontal | str | None, offset: str | None
) -> Horizontal:
    """What the caller leaves unsaid is as it was in training."""
    known = fitted.data.model_dump() if fitted else {}
    if isinstance(data, str):
        data = Horizontal(data)
    if data is None:
        if not known.get("holdout"):
            raise SpecError("The model has no holdout of its own. Name a dataset to test it on.")
        data = Horizontal(**known)
    if not isinstance(data, Horizontal):
        raise SpecError(f"Expected Horizontal data here, not a {type(data).__name__}.")
    if known.get("dataset") != data.dataset:
        known.pop("holdout", None)
    known["offset"] = offset
    test = Horizontal(**known | data.model_dump(exclude_unset=True))
    if test.label is None:
        raise SpecError("Evaluation needs a label: name its column with label=.")
    return test


def _check_unseen(training: Horizontal, test: Horizontal) -> None:
    """Any setting of the data may change which rows a share holds out."""
    alike = training.model_dump(exclude=_HOW_SUMMED) == test.model_dump(exclude=_HOW_SUMMED)
    if training.dataset == test.dataset and not (alike and test.holdout):
        raise SpecError(
            f"Rows of {test.dataset!r} that trained the model would flatter it. Name another "
            "dataset, or fit with holdout= and leave the data out of the evaluation."
        )


def _note(folder: Path, model: Fitted) -> Path:
    """Named by its content, so that a model that was edited since is not taken for the copy."""
    return (
        folder / "models" / f"{hashlib.sha256(model.model_dump_json().encode()).hexdigest()}.kept"
    )

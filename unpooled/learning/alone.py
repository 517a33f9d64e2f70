"""What one silo makes of its own rows: the baseline that a federation must beat."""

from typing import Any, Literal

import numpy as np

from unpooled.arrays import Floats
from unpooled.errors import SpecError
from unpooled.learning import glm
from unpooled.learning.binning import Columns
from unpooled.learning.losses import loss_of, max_delta_step, plain_loss, start_of
from unpooled.learning.newton import minimise
from unpooled.specs.base import Objective
from unpooled.specs.trees import BoostedTrees
from unpooled.threads import CORES

Library = Literal["xgboost", "lightgbm"]
XGBOOST_OBJECTIVES = {
    "binary": "binary:logistic",
    "multiclass": "multi:softprob",
    "regression": "reg:squarederror",
    "poisson": "count:poisson",
}
_NAMED_ALIKE = {
    *("learning_rate", "max_depth", "max_bin", "min_child_weight", "reg_lambda", "reg_alpha"),
    *("subsample", "colsample_bytree", "colsample_bynode", "scale_pos_weight"),
}
_ROWS_PER_THREAD = 50_000


def margins_alone(
    library: Library,
    spec: BoostedTrees,
    columns: Columns,
    training: tuple[Floats, Floats, Floats, Floats],
    classes: int,
    test: Floats,
) -> Floats:
    """(outputs, test rows), before any offset. `training` is values, labels, weights and offsets.

    Values are (rows, columns). The start is ours, since neither library finds one under an offset.
    """
    values, y, weight, offset = training
    start = start_of(loss_of(spec, classes), y, weight, offset)
    base = start + offset[:, None]
    settings = spec.model_dump(include=_NAMED_ALIKE) | {
        "seed": spec.seed % 2**31,
        "nthread": min(CORES, 1 + len(y) // _ROWS_PER_THREAD),
        "verbosity": 0,
    }
    if spec.objective != "binary":
        del settings["scale_pos_weight"]
    if spec.objective == "multiclass":
        settings["num_class"] = classes
    if columns.monotone.any():
        settings["monotone_constraints"] = tuple(columns.monotone.tolist())
    train = _xgboost if library == "xgboost" else _lightgbm
    raw = train(spec, settings, columns, (values, y, weight, base), test)
    return np.asarray((raw.reshape(len(test), -1) + start).T)


def linear_alone(
    objective: Objective,
    training: tuple[Floats, Floats, Floats, Floats],
    classes: int,
    test: Floats,
) -> Floats:
    """As `margins_alone`, from designs of (1 + terms, rows).

    The ridge is scikit-learn's default, C=1: without one a small silo often has no finite fit.
    """
    design, y, weight, offset = training
    start = np.zeros((glm.outputs_of(objective, classes), len(design)))
    if objective != "multiclass":
        start[:, 0] = start_of(plain_loss(objective, classes), y, weight, offset)
    ridge = np.ones_like(start)
    ridge[:, 0] = 1e-9 if classes else 0  # a silo may lack a class
    weight = weight / weight.mean()

    def evaluate(point: Floats) -> glm.Derivatives | None:
        with np.errstate(all="ignore"):
            found = glm.derivatives(
                objective, point.reshape(start.shape), design, y, weight, offset
            )
        return found if all(np.isfinite(part).all() for part in found) else None

    best = minimise(evaluate, start.ravel(), ridge.ravel(), np.zeros(start.size), 100, False)
    return glm.with_reference(objective, best.point.reshape(start.shape) @ test)


def _xgboost(
    spec: BoostedTrees, settings: dict[str, Any], columns: Columns, training: Any, test: Floats
) -> Any:
    import xgboost

    values, y, weight, base = training
    kinds: dict[str, Any] = {
        "feature_types": ["c" if flag else "q" for flag in columns.categorical],
        "enable_categorical": True,
    }
    settings |= {
        "objective": XGBOOST_OBJECTIVES[spec.objective],
        "gamma": spec.gamma,
        "max_delta_step": max_delta_step(spec),
        "base_score": 0.5,  # of no account beside a base margin
    }
    rows = xgboost.DMatrix(values, y, weight=weight, base_margin=base, **kinds)
    new = xgboost.DMatrix(test, base_margin=np.zeros((len(test), base.shape[1])), **kinds)
    return xgboost.train(settings, rows, spec.n_estimators).predict(new, output_margin=True)


def _lightgbm(
    spec: BoostedTrees, settings: dict[str, Any], columns: Columns, training: Any, test: Floats
) -> Any:
    try:
        import lightgbm
    except OSError:
        raise SpecError(
            "LightGBM cannot start there. Its operator should install OpenMP (libgomp, or libomp "
            'on macOS), or use alone="xgboost".'
        ) from None

    values, y, weight, base = training
    if spec.objective == "poisson" and not y.any():  # it refuses them, and the start says it all
        return np.zeros(len(test))
    settings |= {
        "objective": spec.objective,
        "num_leaves": 2**spec.max_depth,
        "min_child_samples": spec.min_child_samples,
        "min_split_gain": spec.gamma,
        "subsample_freq": 1,
        "verbosity": -1,
    }
    categories = np.flatnonzero(columns.categorical).tolist()
    rows = lightgbm.Dataset(
        values, y, weight=weight, init_score=base.ravel("F"), categorical_feature=categories
    )
    return lightgbm.train(settings, rows, spec.n_estimators).predict(test, raw_score=True)

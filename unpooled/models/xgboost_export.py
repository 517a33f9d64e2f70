"""Trees in XGBoost's JSON format (doc/model.schema in its repository)."""

import json
from typing import Any

import numpy as np
import pandas as pd
import xgboost
from numpy.typing import NDArray

from unpooled.learning.alone import XGBOOST_OBJECTIVES
from unpooled.learning.binning import MISSING, Binning
from unpooled.models.ensemble import Ensemble
from unpooled.models.exporting import Node, roots, safe_names
from unpooled.models.schema import Source, offsets

_MEAN_AT_NO_MARGIN = {"binary": 0.5, "poisson": 1.0}
_NO_PARENT = 2**31 - 1
_LARGEST = np.float32(3e38)


class XGBoostBooster(xgboost.Booster):
    """Only its input differs from a plain Booster's. `save_model` writes an ordinary file."""

    def __init__(self, model: Ensemble) -> None:
        super().__init__(model_file=bytearray(json.dumps(_document(model)).encode()))
        self.source_model = model

    def dmatrix(self, source: Source) -> xgboost.DMatrix:
        """A DataFrame or a file, by column name, with any offset as the base margin."""
        model = self.source_model
        table = model.columns.read(source, model.offset)
        values = np.empty((table.rows, len(model.binnings)), np.float32)
        for place, variable in enumerate(model.columns.variables):
            values[:, place] = _narrowed(variable.values(table), model.binnings[place])
        return xgboost.DMatrix(
            values,
            base_margin=offsets(table, model.offset) if model.offset else None,
            feature_names=self.feature_names,
            feature_types=self.feature_types,
            enable_categorical=True,
        )

    def predict(self, data: Any, *args: Any, **options: Any) -> NDArray[Any]:
        matrix = data if isinstance(data, xgboost.DMatrix) else self.dmatrix(data)
        return super().predict(matrix, *args, **options)


def _thresholds(binning: Binning) -> NDArray[np.float32]:
    """The least float32 of each bin, and a last one above all. Edges that merge are set apart."""
    edges = np.clip(binning.edges, -_LARGEST / 2, _LARGEST / 2)
    bounds = np.array([-_LARGEST, *edges, _LARGEST], np.float32)
    if (np.diff(bounds[1:-1]) <= 0).any():
        for place in range(1, len(bounds) - 1):
            bounds[place] = max(bounds[place], np.nextafter(bounds[place - 1], _LARGEST))
    return bounds


def _narrowed(values: NDArray[np.float64], binning: Binning) -> NDArray[np.float64]:
    """XGBoost rounds to float32, which must not carry a value into another bin."""
    if binning.levels is not None:
        return values
    bounds, bins = _thresholds(binning), np.maximum(binning.apply(values), 1)
    return np.asarray(np.clip(values, bounds[bins - 1], np.nextafter(bounds[bins], -_LARGEST)))


def _document(model: Ensemble) -> dict[str, Any]:
    """XGBoost itself writes all but the trees, for a model of one row."""
    outputs, variables = len(model.start), model.columns.variables
    names = safe_names(model.columns.names, r"[\[\]<\x00-\x1f]")
    row = {
        name: pd.Categorical(variable.levels[:1], variable.levels) if variable.levels else [0.0]
        for name, variable in zip(names, variables, strict=True)
    }
    objective = "binary" if model.one_vs_rest else model.objective
    settings = {
        "objective": XGBOOST_OBJECTIVES[objective],
        "base_score": _MEAN_AT_NO_MARGIN.get(objective, 0.0),
        "num_class": outputs if objective == "multiclass" else 0,
    }
    labels = np.zeros((1, outputs if model.one_vs_rest else 1))
    empty = xgboost.DMatrix(pd.DataFrame(row), labels, enable_categorical=True)
    document: dict[str, Any] = json.loads(xgboost.train(settings, empty, 1).save_raw("json"))
    bounds = [
        _thresholds(binning) if binning.levels is None else None for binning in model.binnings
    ]
    trees = [_tree(number, root, bounds) for number, root in enumerate(roots(model))]
    booster = document["learner"]["gradient_booster"]["model"]
    booster["gbtree_model_param"]["num_trees"] = str(len(trees))
    booster["iteration_indptr"] = list(range(0, len(trees) + 1, outputs))
    booster["tree_info"] = [number % outputs for number in range(len(trees))]
    booster["trees"] = trees
    if not all(level.isascii() for variable in variables for level in variable.levels or ()):
        # XGBoost 3.2 cuts such names short and then confuses them. Without names it takes codes.
        booster["cats"] = {"enc": [], "feature_segments": [], "sorted_idx": []}
    return document


def _tree(number: int, root: Node, bounds: list[NDArray[np.float32] | None]) -> dict[str, Any]:
    nodes = root.walk()
    lefts, parents = [-1] * len(nodes), [_NO_PARENT]
    conditions = [node.value for node in nodes]
    levels: dict[int, list[int]] = {}  # that go right, by node
    for place, node in enumerate(nodes):
        if node.children:
            lefts[place] = len(parents)
            parents += [place, place]
            if (edges := bounds[node.column]) is not None:
                conditions[place] = float(edges[node.first_right])
            elif node.right[1:].any():
                levels[place] = np.flatnonzero(node.right[1:]).tolist()
            else:  # an empty set is not allowed, so name a level that does not exist
                levels[place] = [len(node.right) - 1]
    sizes = np.array([len(each) for each in levels.values()], np.int64)
    return {
        "id": number,
        "tree_param": {
            "num_deleted": "0",
            "num_feature": str(len(bounds)),
            "num_nodes": str(len(nodes)),
            "size_leaf_vector": "1",
        },
        "left_children": lefts,
        "right_children": [left + (left > 0) for left in lefts],
        "parents": parents,
        "split_indices": [node.column for node in nodes],
        "split_conditions": conditions,
        "split_type": [int(place in levels) for place in range(len(nodes))],
        "default_left": [int(bool(node.children) and not node.right[MISSING]) for node in nodes],
        "base_weights": [node.value for node in nodes],
        "loss_changes": [node.gain for node in nodes],
        "sum_hessian": [node.cover for node in nodes],
        "categories": [level for each in levels.values() for level in each],
        "categories_nodes": list(levels),
        "categories_segments": (np.cumsum(sizes) - sizes).tolist(),
        "categories_sizes": sizes.tolist(),
    }

"""Trees in LightGBM's text format (src/io/tree.cpp in its repository)."""

import json
import os
from collections.abc import Iterable
from typing import Any

import lightgbm
import numpy as np
import pandas as pd

from unpooled.learning.binning import MISSING, Binning
from unpooled.learning.losses import means
from unpooled.models.ensemble import Ensemble
from unpooled.models.exporting import Node, roots, safe_names
from unpooled.models.schema import offsets

_CATEGORICAL, _DEFAULT_LEFT, _NAN_IS_MISSING = 1, 2, 8  # bits of a split's decision_type
_ROOT_COUNT = 10**9  # its SHAP weighs nodes by whole counts
_PREDICT_PARAMETERS = "start_iteration", "num_iteration", "raw_score", "pred_leaf", "pred_contrib"
_LARGEST = np.finfo(np.float64).max
_SMALLEST = np.finfo(np.float64).smallest_normal


class LightGBMBooster(lightgbm.Booster):
    """Only its input differs from a plain Booster's. `save_model` writes an ordinary file."""

    def __init__(self, model: Ensemble) -> None:
        super().__init__(model_str=_text(model))
        self.source_model = model

    def predict(self, data: Any, *args: Any, **options: Any) -> Any:
        """A DataFrame or a file is read by column name, and its offset is added."""
        if not isinstance(data, pd.DataFrame | str | os.PathLike):
            return super().predict(data, *args, **options)
        model = self.source_model
        table = model.columns.read(data, model.offset)
        values = model.columns.values(table).T
        options |= zip(_PREDICT_PARAMETERS, args, strict=False)
        if model.offset is None or options.get("pred_leaf"):
            return super().predict(values, **options)
        margins: Any = super().predict(values, **options | {"raw_score": True})
        if options.get("pred_contrib"):
            margins[:, -1] += offsets(table, model.offset)
            return margins
        margins += offsets(table, model.offset)
        return margins if options.get("raw_score") else means(model.objective, margins)


def _text(model: Ensemble) -> str:
    outputs, variables = len(model.start), model.columns.variables
    objectives = {"binary": "binary sigmoid:1", "multiclass": f"multiclass num_class:{outputs}"}
    if model.one_vs_rest:
        objectives["multiclass"] = f"multiclassova num_class:{outputs} sigmoid:1"
    header = {
        "version": ["v4"],
        "num_class": [outputs],
        "num_tree_per_iteration": [outputs],
        "label_index": [0],
        "max_feature_idx": [len(variables) - 1],
        "objective": [objectives.get(model.objective, model.objective)],
        "feature_names": safe_names(model.columns.names, r'[\s\x00-\x1f",:=\[\]{}\\]'),
        "feature_infos": map(_range, model.binnings),
    }
    trees = [
        _lines({"Tree": [number]} | _tree(root, model.binnings))
        for number, root in enumerate(roots(model))
    ]
    levels = [variable.levels for variable in variables if variable.levels is not None]
    parts = ["tree\n" + _lines(header), *trees, "end of trees\n"]
    parts.append(f"parameters:\n[objective: {model.objective}]\n[num_class: {outputs}]\n")
    return "\n".join([*parts, "end of parameters\n", f"pandas_categorical:{json.dumps(levels)}\n"])


def _lines(fields: dict[str, Any]) -> str:
    return "".join(f"{name}={' '.join(map(str, values))}\n" for name, values in fields.items())


def _range(binning: Binning) -> str:
    if binning.levels is not None:
        return ":".join(map(str, range(-1, binning.levels)))
    return f"[{binning.edges[0]}:{binning.edges[-1]}]" if len(binning.edges) else "none"


def _tree(root: Node, binnings: list[Binning]) -> dict[str, Iterable[Any]]:
    nodes = root.walk()
    splits = [node for node in nodes if node.children]
    leaves = [node for node in nodes if not node.children]
    numbers = {id(node): place for place, node in enumerate(splits)}
    numbers |= {id(node): ~place for place, node in enumerate(leaves)}
    thresholds, decisions, children = [], [], []
    boundaries, words = [0], list[int]()
    for node in splits:
        binning, pair = binnings[node.column], [numbers[id(child)] for child in node.children]
        if binning.levels is None:
            thresholds.append(_threshold(binning, node.first_right))
            decisions.append(_NAN_IS_MISSING | (0 if node.right[MISSING] else _DEFAULT_LEFT))
        else:
            # The listed levels go left and missing values always right, so the sides may swap.
            listed = np.pad(node.right[1:] != node.right[MISSING], (0, 32 - binning.levels % 32))
            pair = pair if node.right[MISSING] else pair[::-1]
            thresholds.append(len(boundaries) - 1)
            decisions.append(_NAN_IS_MISSING | _CATEGORICAL)
            words += np.packbits(listed, bitorder="little").view("<u4").tolist()
            boundaries.append(len(words))
        children.append(pair)

    def count(node: Node) -> int:
        return sum(map(count, node.children)) or max(1, int(node.cover / root.cover * _ROOT_COUNT))

    return {
        "num_leaves": [len(leaves)],
        "num_cat": [len(boundaries) - 1],
        "split_feature": [node.column for node in splits],
        "split_gain": [node.gain for node in splits],
        "threshold": thresholds,
        "decision_type": decisions,
        "left_child": [left for left, _ in children],
        "right_child": [right for _, right in children],
        "leaf_value": [node.value for node in leaves],
        "leaf_weight": [node.cover for node in leaves],
        "leaf_count": map(count, leaves),
        "internal_value": [node.value for node in splits],
        "internal_weight": [node.cover for node in splits],
        "internal_count": map(count, splits),
        **({"cat_boundaries": boundaries, "cat_threshold": words} if words else {}),
        "is_linear": [0],
        "shrinkage": [1],
    }


def _threshold(binning: Binning, first_right: int) -> float:
    """The largest value that goes left."""
    if not 0 < first_right <= len(binning.edges):
        return float(_LARGEST if first_right else -_LARGEST)
    edge = binning.edges[first_right - 1]
    return float(np.nextafter(edge, -np.inf) if edge else -_SMALLEST)

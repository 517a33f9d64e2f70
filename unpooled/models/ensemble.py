"""The stored form of trees, which is all that the exports read."""

from typing import Self

from pydantic import model_validator

from unpooled.arrays import Floats, Record
from unpooled.learning.binning import Binning
from unpooled.learning.tree import Tree, level_of
from unpooled.models.schema import Schema
from unpooled.specs.base import Objective


class Ensemble(Record):
    """A margin is `start`, plus any offset, plus a leaf of each of that output's trees."""

    objective: Objective
    columns: Schema
    binnings: list[Binning]  # one for each variable
    offset: str | None = None
    start: Floats  # (outputs,)
    trees: list[Tree]  # number n belongs to output n mod the outputs
    one_vs_rest: bool = False  # each class was fitted against the rest, as sealed trees fit them

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        classes = len(self.columns.classes)
        outputs = classes if self.objective == "multiclass" else 1
        if {"binary": classes != 2, "multiclass": classes < 2}.get(self.objective, classes):
            raise ValueError("the classes do not suit the objective")
        if self.start.shape != (outputs,) or not self.trees or len(self.trees) % outputs:
            raise ValueError("the trees do not match the outputs")
        levels = [variable.level_count for variable in self.columns.variables]
        if levels != [binning.levels for binning in self.binnings]:
            raise ValueError("the binnings do not match the columns")
        for tree in self.trees:
            splits = tree.splits
            if (splits.columns >= len(levels)).any():
                raise ValueError("a split has no column")
            if (level_of(splits.nodes) >= tree.depth).any():
                raise ValueError("a split has no leaves")
        return self

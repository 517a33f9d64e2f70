"""What each silo keeps of a model of sealed trees. No piece holds a leaf's value."""

from typing import Literal, Self

from pydantic import model_validator

from unpooled.arrays import Floats, Octets, Record, Words
from unpooled.learning.tree import Splits
from unpooled.specs.base import Objective
from unpooled.tables import IdKey
from vertical.encoding import Encoding


class SealedTree(Record):
    """A full tree."""

    owners: Octets  # each node's, in heap order
    splits: Splits  # this silo's, in heap order
    leaves: Words  # 32-bit shares; none at a further partner

    @model_validator(mode="after")
    def _full(self) -> Self:
        leaves = self.owners.size + 1
        if leaves.bit_count() != 1 or self.leaves.shape not in ((0,), (leaves,)):
            raise ValueError("the tree is not full")
        return self


class Meaning(Record):
    """How scores become predictions: margin = start + step × score + offset."""

    objective: Objective
    classes: list[str]
    offset: str | None
    start: Floats  # by output
    step: float


class SealedPiece(Record):
    format: Literal[1] = 1
    key: IdKey
    silos: list[str]  # the label holder, the other holder of shares, then further partners
    outputs: int
    encodings: list[Encoding]
    trees: list[SealedTree]
    meaning: Meaning | None  # at the label holder

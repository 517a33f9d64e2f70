"""What each silo keeps of a model of open trees. No piece can score a row alone."""

from typing import Literal

from unpooled.arrays import Floats, Ints, Record
from unpooled.learning.tree import Splits, Tree
from unpooled.specs.base import Objective
from unpooled.tables import IdKey
from vertical.encoding import Encoding


class SharedTree(Record):
    own: Tree  # all leaves, and the label holder's splits
    partner_nodes: dict[str, Ints]  # every node whose split a partner was given
    undone: Ints  # those of them whose turns do not count; none in a finished model
    gains: dict[str, float]  # by silo: what its splits took off the loss


class Forest(Record):
    """The label holder's part."""

    objective: Objective
    classes: list[str]
    offset: str | None
    start: Floats
    partners: list[str]
    trees: list[SharedTree]


class PartnerSplits(Record):
    """A partner's part."""

    label_holder: str
    trees: list[Splits]


class Piece(Record):
    format: Literal[1] = 1
    key: IdKey
    max_depth: int
    encodings: list[Encoding]
    part: Forest | PartnerSplits

"""What an analyst holds of a trained model."""

import os
from typing import Annotated, Literal

from pydantic import Field

from unpooled.analyst.vertical_models import InPieces, VerticalLinear
from unpooled.models.averaged import AveragedModel, PersonalModel
from unpooled.models.clusters import Clusters
from unpooled.models.description import Description
from unpooled.models.evaluation import Evaluation, SiloQuality
from unpooled.models.linear import HorizontalLinear
from unpooled.models.pieces import LinearPiece, Whole
from unpooled.models.saved import read_saved
from unpooled.models.screening import Evidence
from unpooled.models.trees import HorizontalTrees, TreeModel
from unpooled.specs.trees import BoostedTrees
from unpooled.tasks.learned import RELAY, SEALED_REPORT
from unpooled.tasks.vertical import VerticalFit


class VerticalModel(VerticalFit, InPieces):
    kind: Literal["vertical_trees"] = "vertical_trees"
    spec: BoostedTrees

    def learned(self) -> dict[str, str]:
        """What training showed each party, in plain words."""
        lead = self.overlap.label_holder
        partners = [silo for silo in self.silos if silo != lead]
        if self.data.disclosure == "open":
            splits = "splits"
            report = "Row and column counts, each silo's splits and importance, and the metrics."
            seen = (
                "Each row's path through each tree, and gradient sums over unnamed bins of the "
                "other columns. From many trees' sums it could work out which rows share a bin, "
                "though not a column's name or values."
            )
        else:
            splits, report = "splits, decoys included", SEALED_REPORT
            seen = f"Who owns each node, and its own {self.splits[lead]} {splits}. "
            seen += "Each held-out row's final score. " * bool(self.holdout_rows)
            seen += "No histogram or leaf value, nor how a partner's split sends a row"
            seen += f", unless it colludes with {partners[0]}." if partners[1:] else "."
        return {
            lead: f"Which of its ids {' and '.join(partners)} also had. {seen}",
            **{
                partner: f"Which of its rows were used, who owns each node, and its own "
                f"{self.splits[partner]} {splits}. No label, gradient or leaf value."
                for partner in partners
            },
            "coordinator": RELAY,
            "analyst": report,
        }


AnySaved = (
    VerticalModel
    | VerticalLinear
    | LinearPiece
    | Whole
    | HorizontalLinear
    | HorizontalTrees
    | AveragedModel
    | PersonalModel
    | TreeModel
    | Description
    | Evaluation
    | SiloQuality
    | Evidence
    | Clusters
)


def load(path: str | os.PathLike[str]) -> AnySaved:
    """Whatever `save` wrote there. The file is plain JSON, and holds no code."""
    saved: AnySaved = read_saved(path, Annotated[AnySaved, Field(discriminator="kind")])
    return saved

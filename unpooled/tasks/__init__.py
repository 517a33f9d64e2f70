"""The jobs that an analyst can submit. Each names the roles that the parties run for it."""

from typing import Annotated, get_args

from pydantic import Field

from unpooled.tasks.base import ListDatasets, SizeUp, Task
from unpooled.tasks.horizontal import (
    Cluster,
    Describe,
    DescribePrivately,
    Evaluate,
    FitAveraged,
    FitAveragedPrivately,
    FitLinear,
    FitTrees,
    FitTreesPrivately,
    Personalise,
    RunPlugIn,
)
from unpooled.tasks.vertical import (
    Align,
    Correlate,
    FitOpenTrees,
    FitSealedTrees,
    FitVerticalLinear,
    ReleaseLinear,
    ReleaseTrees,
    ScoreLinear,
    ScoreOpenTrees,
    ScorePoints,
    ScoreSealedTrees,
    WeighEvidence,
)

AnyTask = Annotated[
    ListDatasets
    | SizeUp
    | Align
    | FitOpenTrees
    | ScoreOpenTrees
    | FitSealedTrees
    | ScoreSealedTrees
    | ReleaseTrees
    | FitVerticalLinear
    | ScoreLinear
    | ScorePoints
    | ReleaseLinear
    | WeighEvidence
    | Correlate
    | Describe
    | FitLinear
    | FitTrees
    | FitAveraged
    | DescribePrivately
    | FitTreesPrivately
    | FitAveragedPrivately
    | Evaluate
    | Personalise
    | Cluster
    | RunPlugIn,
    Field(discriminator="kind"),
]
TASKS: tuple[type[Task], ...] = get_args(get_args(AnyTask)[0])
ALGORITHMS: list[str] = [t.model_fields["kind"].default for t in TASKS if t is not ListDatasets]

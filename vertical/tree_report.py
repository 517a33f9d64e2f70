"""What the label holder tells the analyst of boosted trees, open or sealed."""

from collections.abc import Mapping

from unpooled.arrays import Floats
from unpooled.learning.boosting import boost
from unpooled.learning.local import LocalRows
from unpooled.specs.trees import BoostedTrees
from unpooled.tasks.vertical import VerticalResult
from vertical.holdout_report import holdout_report
from vertical.preparation import Leading


def tree_report(
    me: Leading,
    spec: BoostedTrees,
    min_rows: int,
    *,
    together: Floats,
    importance: Mapping[str, float],
    training: Floats | None = None,
) -> VerticalResult:
    """`holdout_report`, beside trees that the label holder grows from its own columns."""
    alone = together
    if together.size:
        rows = LocalRows(me.own.bins, me.own.columns, me.labels, spec)
        boost(rows, spec, min_rows)
        alone = rows.holdout_means()
    worth = holdout_report(
        spec.objective,
        me.labels,
        min_rows,
        together=together,
        alone=alone,
        importance=importance,
        training=training,
    )
    return VerticalResult(
        overlap=me.overlap,
        training_rows=me.labels.training,
        holdout_rows=together.shape[1],
        classes=me.classes,
        **dict(worth),
    )

"""Metrics and calibration over all silos' test rows, from sums. See docs/evaluation.md."""

import numpy as np

from horizontal.columns import counting, schema
from horizontal.columns.counting import Cells
from horizontal.columns.quantiles import well_filled
from horizontal.core import Algorithm, Silos, Site
from horizontal.partitions import additive, total, whole_silo
from unpooled.arrays import Floats
from unpooled.errors import DataError
from unpooled.learning.losses import means
from unpooled.learning.quality import Predicted, metrics_of
from unpooled.models.quality import Quality, bands_of
from unpooled.specs.base import Objective

STEPS = Algorithm(counting.STEPS)
_RANGES = 500  # of prediction, at least, where there are rows enough
_BANDS = 10


def predict(site: Site, objective: Objective, margins: Floats, name: str = "together") -> None:
    """Keep predictions for `site.held`, of which `quality` may then be asked by name."""
    y, weight, *_ = schema.read_target(site, site.held, objective)
    vars(site.state).setdefault("predicted", {})[name] = Predicted(
        objective, y, means(objective, margins), weight
    )


def shortfall(silos: Silos, objective: Objective) -> str | None:
    """Why nothing may rest on the test rows, if so. Ask before predicting for them."""
    rows, active = silos.sum(_count, objective, silos.enough_rows)
    if rows < silos.min_rows:
        return (
            f"There are fewer than {silos.min_rows:,} rows to test on, the least on which the "
            "silos allow metrics. Hold out more rows."
        )
    if active < silos.min_silos:
        return (
            f"Only {active} silos have {silos.enough_rows} or more rows to test on, and their "
            f"policies ask for {silos.min_silos}. Hold out more rows, or from an earlier date."
        )
    return None


def quality(silos: Silos, objective: Objective, classes: int, name: str = "together") -> Quality:
    def coarse(cells: Cells) -> Floats:
        return np.where(cells.rows * _RANGES > np.bincount(cells.column, cells.rows)[0], np.inf, 1)

    # 1. Cut the predictions into ranges, none of fewer than min_rows rows, without the labels.
    scores = 1 + classes if objective == "multiclass" else 1
    silos.broadcast(_sort, name)
    edges = [
        cells.low[well_filled(cells.rows, np.arange(1, len(cells.rows)), silos.min_rows)]
        for cells in counting.survey(silos, scores, coarse).by_column(scores)
    ]
    # 2. Sum the errors, and the outcomes by range.
    errors, *ranges = silos.sum(_sums, name, edges)
    # 3. Publish only metrics, and the ranges merged into a few bands.
    counts = ranges[0][0]
    tenths = (np.cumsum(counts) - counts / 2) * _BANDS // counts.sum()
    merged = np.add.reduceat(ranges[0], np.unique(tenths, return_index=True)[1], axis=1)
    metrics = metrics_of(objective, errors, ranges)
    return Quality(rows=int(counts.sum()), metrics=metrics, bands=bands_of(objective, merged))


@STEPS.step
@whole_silo
def _count(site: Site, objective: Objective, enough: int) -> tuple[int, int]:
    def weighed(part: Site) -> int:
        weight = schema.read_target(part, part.held, objective).weight
        part.held = part.held.take(np.flatnonzero(weight))
        return part.held.rows

    rows = total(site, weighed)
    return rows, rows >= enough


@STEPS.step
@additive
def _sort(site: Site, name: str) -> None:
    predicted: Predicted = site.state.predicted[name]
    if not np.isfinite(predicted.means).all():
        raise DataError("A prediction is infinite. Check the offsets, and look for huge values.")
    site.state.sorted = [np.sort(score) for score, _ in predicted.scores()]


@STEPS.step
@additive
def _sums(site: Site, name: str, edges: list[Floats]) -> tuple[Floats, ...]:
    predicted: Predicted = site.state.predicted[name]
    return predicted.error_sums(), *predicted.group_sums(edges)

"""How a private fit ends: one more noisy sum scores the holdout, and each silo keeps a copy."""

import math
from typing import Any, cast

import numpy as np

from horizontal.core import Algorithm, SiloLostError, Site
from horizontal.fitted import Piece
from horizontal.private import clipping, noise
from horizontal.private.rows import objective_of
from horizontal.private.survey import Survey
from unpooled.arrays import Ints
from unpooled.learning.losses import means
from unpooled.learning.quality import Predicted, metrics_of
from unpooled.models.quality import Band, Quality
from unpooled.specs.base import Objective

STEPS = Algorithm()
_EDGES = np.arange(-4, 4.5, 0.5)  # of log-odds
_ENOUGH = 50  # deviations of noise, in rows


def facts(found: Survey, objective: Objective, held: bool) -> dict[str, Any]:
    """The fields of a Fitted but its id. Each silo has `site.state.held_margins`."""
    if not held:
        return found.facts()
    reach, silos = found.reach(objective), found.purse.silos
    try:
        sums = silos.sum(_sums, reach) / clipping.UNIT
    except SiloLostError as error:
        return found.facts() | {"withheld": f"The holdout has no metrics. {error}"}
    deviation = found.purse.deviation(1, len(silos.job.silos) - len(silos.roll_call()))
    rows = sums.sum() if objective in ("binary", "multiclass") else sums[0, 0] * math.sqrt(3)
    if rows < _ENOUGH * deviation:
        withheld = "The holdout has no metrics, which noise would drown. Hold out more rows."
        return found.facts() | {"withheld": withheld}
    bands = []
    if objective == "binary":
        middles = means(objective, np.r_[_EDGES - 0.25, _EDGES[-1] + 0.25][None])
        y = np.repeat([0.0, 1.0], sums.shape[1])
        predicted = Predicted(objective, y, np.tile(middles, 2), sums.ravel())
        counts = sums.sum(axis=0)
        metrics = metrics_of(
            objective, predicted.error_sums(), [np.array([counts] * 3 + [sums[1]])]
        )
        metrics["auc"] = min(1, metrics.get("auc", 0.5))
        bands = [
            Band(rows=round(count), predicted=middle, observed=min(max(positive / count, 0), 1))
            for count, middle, positive in zip(counts, middles[0], sums[1], strict=True)
            if count > 5 * deviation
        ]
    elif objective == "multiclass":
        metrics = {"accuracy": min(1, sums[1, 0] / rows)}
    else:
        absolute, square = np.maximum(sums[1:, 0], 0) / sums[0, 0]
        metrics = {"rmse": reach * math.sqrt(square), "mae": reach * absolute}
    quality = Quality(rows=round(rows), metrics=metrics, bands=bands)
    return found.facts(quality.rows) | {"on_holdout": quality}


@STEPS.step
def keep(site: Site, piece: Piece) -> None:
    site.job.save_piece(piece)


@STEPS.step
def _sums(site: Site, reach: float) -> Ints:
    objective = cast(Objective, objective_of(site))
    y, margins = site.state.held[-1], site.state.held_margins
    y, margins = y[~np.isnan(y)], margins[:, ~np.isnan(y)]
    cells, size = np.zeros(len(y), np.int64), 1
    if objective == "binary":
        cells, size = _EDGES.searchsorted(margins[0], "right"), len(_EDGES) + 1
        vectors = np.array([1 - y, y])
    elif objective == "multiclass":
        right = 1.0 * (margins.argmax(axis=0) == y)
        vectors = np.array([1 - right, right])
    else:
        errors = np.minimum(np.abs(means(objective, margins)[0] - y) / reach, 1)
        vectors = errors ** np.arange(3)[:, None] / math.sqrt(3)
    # No other sum covers these rows, so this one may take all of ρ.
    return noise.release(site, 1.0, clipping.by_cell(vectors, cells, size), rows="held")

"""Is the partner worth it? The label holder's report on any vertical model."""

from collections.abc import Mapping

import numpy as np

from unpooled.arrays import Floats, Ints
from unpooled.errors import DataError
from unpooled.learning.local import Labels
from unpooled.learning.metrics import metrics
from unpooled.models.quality import Band, bands_of
from unpooled.models.worth import Population, Worth
from unpooled.specs.base import Objective
from vertical.banding import merge_small, tenths


def holdout_report(
    objective: Objective,
    labels: Labels,
    min_rows: int,
    *,
    together: Floats,
    alone: Floats,
    importance: Mapping[str, float],
    training: Floats | None = None,
) -> Worth:
    """`together` and `alone` are the holdout's means, (outputs, rows), and may have no rows.

    `training` has the joint model's means for the training rows, if the label holder may know
    them. `importance` is by silo, in any unit. `min_rows` is the strictest policy's.
    """
    check_enough(labels, min_rows)
    total = sum(importance.values()) or 1
    shares = {silo: part / total for silo, part in importance.items()}
    population = None if training is None else _population(training.max(axis=0), min_rows)
    y, weight = labels.y[labels.training :], labels.weight[labels.training :]
    if not len(y):
        return Worth(population=population, importance_shares=shares)

    def assess(means: Floats) -> tuple[dict[str, float], list[Band]]:
        counted = weight > 0
        bands = _bands(objective, y[counted], means[:, counted], weight[counted], min_rows)
        found = metrics(objective, y, means, weight)
        return found if bands[-1].lift is None else found | {"lift": bands[-1].lift}, bands

    (joint, bands), (own, bands_alone) = assess(together), assess(alone)
    scores = together.max(axis=0)
    return Worth(
        metrics=joint,
        metrics_alone=own,
        bands=bands,
        bands_alone=bands_alone,
        population=population,
        psi=float(population.psi_terms(population.count(scores)).sum()) if population else None,
        importance_shares=shares,
    )


def check_enough(labels: Labels, min_rows: int) -> None:
    """Rows of no weight count for nothing. The counts are not told, since they are small."""
    training, holdout = np.split(labels.weight, [labels.training])
    if np.count_nonzero(training) < min_rows:
        raise DataError(
            f"Fewer than {min_rows:,} rows are left to train on, the least that the silos allow. "
            "Hold out fewer rows, or use larger tables."
        )
    if len(holdout) and np.count_nonzero(holdout) < min_rows:
        raise DataError(
            f"The holdout has fewer than {min_rows:,} rows, the least on which the silos allow "
            "metrics. Hold out more rows, or none."
        )


def _bands(
    objective: Objective, y: Floats, means: Floats, weight: Floats, min_rows: int
) -> list[Band]:
    scores = means.max(axis=0)
    if objective == "multiclass":
        y = (means.argmax(axis=0) == y).astype(np.float64)
    band = _tenths(scores, min_rows)
    terms = np.ones(len(y)), weight, weight * scores, weight * y
    return bands_of(objective, np.array([np.bincount(band, term) for term in terms], np.float64))


def _population(scores: Floats, min_rows: int) -> Population:
    """A quantile is one row's score, so the edges lie halfway between the tenths' means."""
    tenth = _tenths(scores, min_rows)
    centres = np.bincount(tenth, scores) / np.bincount(tenth)
    edges = (centres[1:] + centres[:-1]) / 2
    counts = np.bincount(edges.searchsorted(scores, "right"), minlength=len(centres))
    return population_of(edges, counts, min_rows)


def population_of(edges: Floats, counts: Ints, min_rows: int) -> Population:
    groups = merge_small(counts[:, None], np.ones(len(counts), np.bool_), min_rows)
    rows = np.bincount(groups, counts).astype(np.int64)
    return Population(edges=edges[np.diff(groups) > 0].tolist(), rows=rows.tolist())


def _tenths(scores: Floats, min_rows: int) -> Ints:
    """Each row's band. Equal scores stay together."""
    _, places, counts = np.unique(scores, return_inverse=True, return_counts=True)
    return np.asarray(tenths(counts, min_rows)[places])

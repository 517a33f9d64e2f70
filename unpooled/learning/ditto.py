"""Ditto's personal model (arXiv 2012.04221): the least of loss + strength·‖v − anchor‖²/2."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from unpooled.arrays import Flags, Floats
from unpooled.learning.dense import Dense
from unpooled.learning.descent import Problem, Rows

STRENGTHS = (10.0, 1.0, 0.3, 0.1, 0.03, 0.01, 0.001)
_UNTUNED, _LEAST_ROWS = 1.0, 10  # the strength of a silo that has too few rows to tune on
_FOLDS, _ENOUGH_VALIDATION, _LEAST_ODDS = 5, 2000, 0.02
_INTERCEPT_PULL = 0.25  # over all rows together: a prior with a standard deviation of 2


class Personal(NamedTuple):
    parameters: Floats
    strength: float  # of the best candidate
    alone: bool  # that one is pulled towards the untrained model, as the global one does not help


def personalise(
    problem: Problem,
    rows: Rows,
    anchors: tuple[Floats, Floats],
    intercepts: Flags,
    strength: float | None,
    random: np.random.Generator,
) -> Personal:
    """Without a `strength`, cross-validation on the rows picks it, and also the anchor: the global
    model, or the untrained one.
    """

    def solve(rows: Rows, anchor: Floats, strength: float, start: Floats) -> Floats:
        # Silos differ most in how common the outcome is, and a few rows suffice to learn that.
        pull = np.where(intercepts, min(strength, _INTERCEPT_PULL / len(rows.y)), strength)
        unit = 1 / np.sqrt(1 + pull)  # or a strong pull would slow the solver

        def objective(scaled: Floats) -> tuple[float, Floats]:
            away = scaled * unit
            loss, gradient = problem.gradient(anchor + away, rows)
            return loss + pull @ away**2 / 2, (gradient + pull * away) * unit

        limits = {"maxiter": 100, "ftol": 1e-7}
        found = minimize(
            objective, (start - anchor) / unit, jac=True, method="L-BFGS-B", options=limits
        )
        return np.asarray(anchor + found.x * unit)

    count = len(rows.y)
    if strength or count < _LEAST_ROWS:
        strength, shared = strength or _UNTUNED, anchors[0]
        return Personal(solve(rows, shared, strength, shared) if count else shared, strength, False)

    # Sorting by label gives each fold its share of a rare class.
    folds = np.lexsort((random.random(count), rows.y)).argsort() % _FOLDS
    # The loss of large counts is that much steeper, and a pull must keep up with it.
    strengths = np.multiply(STRENGTHS, max(1, rows.y.mean()) if problem.loss == "poisson" else 1)
    losses = np.zeros((len(anchors), len(strengths)))
    used = min(_FOLDS, -(-_ENOUGH_VALIDATION * _FOLDS // count))
    for fold in range(used):
        training, validation = rows.take(folds != fold), rows.take(folds == fold)
        for scores, anchor in zip(losses, anchors, strict=True):
            found = anchor
            for place, each in enumerate(strengths):
                found = solve(training, anchor, each, found)
                scores[place] += problem.of_rows(found, validation)[0].sum()
    losses = np.nan_to_num(losses, nan=1e290, posinf=1e290)
    if problem.loss in ("regression", "poisson"):  # a log-likelihood is in units of the dispersion
        least = 1.0 if problem.loss == "poisson" else 1e-12
        losses /= max(2 * losses.min() / np.count_nonzero(folds < used), least)
    best = divmod(int(losses.argmin()), len(strengths))
    # A few rows cannot tell close candidates apart, so linear ones are blended by likelihood.
    linear = isinstance(problem.learner, Dense) and len(problem.learner.widths) == 2
    odds = np.exp(losses.min() - losses)
    chosen = np.argwhere(odds > _LEAST_ODDS).tolist() if linear else [best]
    fits = [solve(rows, anchors[at], strengths[place], anchors[at]) for at, place in chosen]
    blend = np.average(fits, axis=0, weights=[odds[at, place] for at, place in chosen])
    return Personal(blend, float(strengths[best[1]]), alone=bool(best[0]))

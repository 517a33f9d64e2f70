"""Ditto's personal model (arXiv 2012.04221): the least of loss + strength·‖v − anchor‖²/2."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from unpooled.arrays import Flags, Floats
from unpooled.learning.descent import Problem, Rows

STRENGTHS = (10.0, 1.0, 0.3, 0.1, 0.03, 0.01, 0.001)
_UNTUNED, _LEAST_ROWS = 1.0, 10  # the strength of a silo that has too few rows to tune on
_FOLDS, _ENOUGH_VALIDATION = 5, 2000
_INTERCEPT_PULL = 0.25  # over all rows together: a prior with a standard deviation of 2


class Personal(NamedTuple):
    parameters: Floats
    strength: float
    alone: bool  # pulled towards the untrained model, since the global one did harm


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

    count, alone = len(rows.y), False
    if strength is None and count >= _LEAST_ROWS:
        # Sorting by label gives each fold its share of a rare class.
        folds = np.lexsort((random.random(count), rows.y)).argsort() % _FOLDS
        losses = np.zeros((2, len(STRENGTHS)))
        for fold in range(min(_FOLDS, -(-_ENOUGH_VALIDATION * _FOLDS // count))):
            training, validation = rows.take(folds != fold), rows.take(folds == fold)
            for scores, anchor in zip(losses, anchors, strict=True):
                found = anchor
                for place, each in enumerate(STRENGTHS):
                    found = solve(training, anchor, each, found)
                    scores[place] += problem.of_rows(found, validation)[0].sum()
        which, place = divmod(int(np.nan_to_num(losses, nan=np.inf).argmin()), len(STRENGTHS))
        alone, strength = bool(which), STRENGTHS[place]
    anchor, strength = anchors[alone], strength or _UNTUNED
    return Personal(solve(rows, anchor, strength, anchor) if count else anchor, strength, alone)

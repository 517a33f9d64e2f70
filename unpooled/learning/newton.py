"""Newton's method with step halving, for a convex loss of which only sums are known.

With a lasso each step solves a penalised quadratic, as in Friedman, Hastie and Tibshirani (2010).
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from unpooled.arrays import Floats
from unpooled.errors import DataError
from unpooled.learning.glm import Derivatives

_SETTLED = 1e-9  # the squared length of a step, in standard errors
_JITTER = 1e-14  # keeps the Hessian invertible while separated terms run off
_SWEEPS = 1000
_LEAST_LOSS = 1e-30  # below it, a secure sum keeps too few digits for standard errors


class Minimum(NamedTuple):
    point: Floats
    loss: float
    first_hessian: Floats
    hessian: Floats
    converged: bool


def minimise(
    evaluate: Callable[[Floats], Derivatives | None],
    start: Floats,
    ridge: Floats,
    lasso: Floats,
    max_evaluations: int,
    quadratic: bool,
) -> Minimum:
    """`evaluate` gives None where the loss overflows. The penalties are by coefficient."""

    def penalised(loss: float, at: Floats) -> float:
        return float(loss + ridge @ at**2 / 2 + lasso @ np.abs(at))

    if (first := evaluate(start)) is None:
        raise DataError(
            "The loss is too large to compute with. Rescale the label, and check that a Poisson "
            "offset is the logarithm of the exposure."
        )
    if quadratic and first.loss < _LEAST_LOSS:
        raise DataError("The label is constant, or varies too little to compute with. Rescale it.")
    jitter = np.diag(_JITTER * np.diag(first.hessian))
    tolerance = math.inf if quadratic else max(_SETTLED, 10 * jitter[0, 0])
    point, here, evaluations, settled = start, first, 1, 0
    while True:
        curvature = here.hessian + jitter + np.diag(ridge)
        step = _step(point, here.gradient + ridge * point, curvature, lasso)
        # Twice in a row, so that the Hessian too is that of the minimum.
        settled = settled + 1 if step @ curvature @ step < tolerance else 0
        if settled == 2:
            point = point + step
            break
        highest = penalised(here.loss, point) * (1 + 1e-10) + 1e-4  # allows for rounding
        while evaluations < max_evaluations:
            there, evaluations = evaluate(point + step), evaluations + 1
            if there and (quadratic or penalised(there.loss, point + step) <= highest):
                point, here = point + step, there
                break
            step /= 2
        else:
            break
    hessians = first.hessian + jitter, here.hessian + jitter
    return Minimum(point, here.loss, *hessians, settled == 2)


def _step(point: Floats, gradient: Floats, curvature: Floats, lasso: Floats) -> Floats:
    if not lasso.any():
        return np.asarray(-np.linalg.solve(curvature, gradient), np.float64)
    # Coordinate descent finds which terms are zero, and a solve then finishes the others.
    target, pull = point.copy(), curvature @ point - gradient
    for _ in range(_SWEEPS):
        for term, row in enumerate(curvature):
            force = pull[term] - row @ target + row[term] * target[term]
            target[term] = math.copysign(max(abs(force) - lasso[term], 0), force) / row[term]
        active, signs = (target != 0) | (lasso == 0), np.sign(target)
        exact = np.zeros_like(point)
        exact[active] = np.linalg.solve(
            curvature[active][:, active], (pull - lasso * signs)[active]
        )
        flipped = (np.sign(exact) != signs) & (lasso > 0)
        if flipped.any():  # go as far as the first term that reaches zero
            shares = target[flipped] / (target - exact)[flipped]
            target += shares.min() * (exact - target)
            target[np.flatnonzero(flipped)[shares.argmin()]] = 0
            continue
        target = exact
        if (np.abs(pull - curvature @ target) <= lasso * (1 + 1e-9))[~active].all():
            break
    return target - point

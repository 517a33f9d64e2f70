"""L-BFGS over coefficients that stay with their owners.

Every vector of the method is a combination of past points and gradients. So the label holder can
choose each step from their inner products, summed over the silos, and send back the combination
(Chen, Wang and Zhou, "Large-scale L-BFGS using MapReduce", 2014). No loss is computed.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from unpooled.arrays import Floats, Record
from unpooled.wire.codec import malformed
from vertical.linear.residuals import MAX_SCORE
from vertical.linear.team import Team

_MEMORY = 48  # evaluations
_LONGEST = 2.0  # by which a step may move a silo's scores, as a root mean square
# Of the usual curvature, added to a silo's guess. Separated levels have next to none, and steps
# that chase them overshoot, for no gain in any finite coefficient.
_DAMPING = 0.3
_BOOST = 1.5  # the least scale: damping, and other silos' scores, make a silo's guess too steep
_SKEW = 0.03  # under which two steps' products with each other's gradients fit one quadratic


class Step(Record):
    """From the remembered point `base`, by a combination of points and of scaled gradients."""

    base: int
    weights: Floats  # (2, evaluations)
    settled: bool = False
    hopeless: bool = False


class Descent(NamedTuple):
    point: Floats
    steps: int
    converged: bool


def descend(
    team: Team,
    gradient: Callable[[Floats], Floats],
    curvature: Callable[[Floats], Floats],
    start: Floats,
    tolerance: float,
    max_steps: int,
) -> Descent:
    """Each silo gives its own part: `curvature` is its guess of its own block of the Hessian.

    It ends once the next step is expected to lower the loss by under half of `tolerance`, or
    once the scores run off, as they do where the columns separate the classes.
    """
    points = gradients = np.empty((0, len(start)))
    point, planner = start, _Planner(tolerance)
    for steps in range(1, max_steps + 1):
        points = np.vstack([points, point])[-_MEMORY:]
        gradients = np.vstack([gradients, gradient(point)])[-_MEMORY:]
        guess = curvature(point)
        guess += np.eye(len(guess)) * _DAMPING * np.median(np.diag(guess))
        scaled = np.linalg.solve(guess, gradients.T).T
        basis = np.stack([points - point, scaled])
        products = team.total("inner products", basis @ gradients.T)
        if team.leads:
            step = planner.next(*products, far=bool(np.linalg.norm(point - start) > MAX_SCORE))
            for link in team.partners:
                link.send(step)
        else:
            step = team.leader.recv(Step, weights=(2, len(points)))
            if not (0 <= step.base < len(points) and np.isfinite(step.weights).all()):
                raise malformed(team.leader.peer, Step, "it is out of range")
        if step.hopeless:
            break
        move = np.tensordot(step.weights, basis)
        point = points[step.base] + move / max(1, np.linalg.norm(move) / _LONGEST)
        if step.settled:
            return Descent(point, steps, True)
    return Descent(points[step.base], steps, False)


class _Planner:
    """The label holder's side. A vector is its weights on the remembered evaluations."""

    def __init__(self, tolerance: float) -> None:
        self._tolerance, self._base, self._count = tolerance, 0, 0
        self._pairs: list[tuple[int, int]] = []  # from which evaluation to which
        self._least = np.inf  # of the expected decreases
        self._share = 1.0  # of the full step that is taken

    def next(self, points: Floats, scaled: Floats, *, far: bool) -> Step:
        """The products of each point, and of each scaled gradient, with each gradient.

        `far` says that its own scores have moved by more than a partner's can make up for.
        """
        newest, self._count = self._count, self._count + 1
        oldest, unit = self._count - len(points), np.eye(len(points))
        if self._base < oldest:
            self._base = newest
        if self._base != newest:
            # The slope along the last step, at both its ends, stands in for a line search.
            slopes = points[-1] - points[self._base - oldest]
            before, after = slopes[self._base - oldest], slopes[-1]
            if after > 2 * abs(before):  # so far past the minimum that the curvature is another
                self._share *= max(0.1, abs(before) / (abs(before) + after))
            else:
                self._pairs.append((self._base, newest))
            if after < abs(before) / 2:
                self._base, self._share = newest, min(1, 4 * self._share)
        base = self._base - oldest
        changes = [unit[to - oldest] - unit[at - oldest] for at, to in self._pairs if at >= oldest]
        along, rest = _two_loops(_conjugate(changes, points), points, scaled, unit[base])
        decrease = abs(float((along @ points + rest @ scaled)[base]))
        self._least = min(self._least, decrease)
        return Step(
            base=base,
            weights=-self._share * np.stack([along, rest]),
            settled=bool(decrease < self._tolerance),
            hopeless=far and decrease > 2 * self._least,
        )


def _conjugate(changes: list[Floats], points: Floats) -> list[tuple[Floats, float]]:
    """The steps with the curvature along each, made conjugate as far back as the loss is quadratic.

    The method then keeps what earlier steps found, as it would after exact line searches.
    """
    pairs: list[tuple[Floats, float]] = []
    for change in changes:
        if (bend := float(change @ points @ change)) <= 0:
            continue
        for earlier, its_bend in reversed(pairs):
            shared = change @ points @ earlier
            if abs(shared - earlier @ points @ change) > _SKEW * math.sqrt(bend * its_bend):
                break
            left = change - earlier * shared / its_bend
            left_bend = float(left @ points @ left)
            if left_bend > 0.01 * bend:  # or only noise would be left
                change, bend = left, left_bend
        pairs.append((change, bend))
    return pairs


def _two_loops(
    pairs: list[tuple[Floats, float]], points: Floats, scaled: Floats, gradient: Floats
) -> tuple[Floats, Floats]:
    """The inverse Hessian times the gradient, as weights on points and on scaled gradients."""
    rest, shares = gradient, []
    for change, bend in reversed(pairs):
        shares.append(change @ points @ rest / bend)
        rest = rest - shares[-1] * change
    for change, bend in pairs[-1:]:
        rest = rest * max(_BOOST, bend / float(change @ scaled @ change))
    along = np.zeros(len(points))
    for (change, bend), share in zip(pairs, reversed(shares), strict=True):
        along += change * (share - (along @ points + rest @ scaled) @ change / bend)
    return along, rest

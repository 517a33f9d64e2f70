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
# Lengths in units of the last step's, whose square is the tolerance.
_NEAR = 10  # of the step at which probing starts
_PROBE = 50  # of a probe, so that the gradients' noise is small beside what it changes
_FINE = 1 / 25  # of the step at which probing ends
_ASTRAY = 25  # of a way that the probes find, beyond which it needs a fresh gradient
_PATIENCE, _MOST_PROBES = 6, 24
_SOFT, _SEPARATED = 0.1, 0.003  # of the usual curvature
_FLAT = 6e4  # times flatter than the silos' guesses: the columns' rounding then sets the minimum


class Step(Record):
    """From the remembered point `base`, by a combination of points and of scaled gradients."""

    base: int
    weights: Floats  # (2, evaluations)
    settled: bool = False
    hopeless: bool = False
    first_probe: bool = False


class Descent(NamedTuple):
    point: Floats
    steps: int
    converged: bool
    flat: bool = False  # the loss, along some direction; known to the label holder alone


def descend(
    team: Team,
    gradient: Callable[[Floats], Floats],
    curvature: Callable[[Floats], Floats],
    for_probes: Callable[[Floats], tuple[Floats, Floats]],
    start: Floats,
    tolerance: float,
    max_steps: int,
) -> Descent:
    """Each silo gives its own part: `curvature` is its guess of its own block of the Hessian.

    It ends once the next step is expected to lower the loss by under half of `tolerance`, or
    once the scores run off, as they do where the columns separate the classes, or once the loss
    proves too flat to place its minimum, as where two silos have much the same column.
    `for_probes` gives the silo's `stiffening` at a point.
    """
    points = gradients = np.empty((0, len(start)))
    point, planner = start, _Planner(tolerance, max_steps)
    stiffness, pull = np.zeros((len(start),) * 2), 0 * start  # added to the loss for the probes
    for steps in range(1, max_steps + 1):
        points = np.vstack([points, point])[-_MEMORY:]
        gradients = np.vstack([gradients, gradient(point)])[-_MEMORY:]
        guess = curvature(point)
        guess += np.eye(len(guess)) * _DAMPING * np.median(np.diag(guess))
        felt = gradients + points @ stiffness - pull
        scaled = np.linalg.solve(guess + stiffness, felt.T).T
        basis = np.stack([points - point, scaled])
        products = team.total("inner products", basis @ felt.T)
        if team.leads:
            step = planner.next(*products, far=bool(np.linalg.norm(point - start) > MAX_SCORE))
            for link in team.partners:
                link.send(step)
        else:
            step = team.leader.recv(Step, weights=(2, len(points)))
            if not (0 <= step.base < len(points) and np.isfinite(step.weights).all()):
                raise malformed(team.leader.peer, Step, "it is out of range")
        if step.first_probe:
            stiffness, pull = for_probes(points[step.base])
        move = np.tensordot(step.weights, basis)
        point = points[step.base] + move / max(1, np.linalg.norm(move) / _LONGEST)
        if step.settled or step.hopeless:
            return Descent(point, steps, not step.hopeless, planner.flat)
    return Descent(points[step.base], steps, False)


def stiffening(guess: Floats, anchor: Floats, point: Floats) -> tuple[Floats, Floats]:
    """A and b, where A·point − b is added to the gradient. `guess` has the intercept first.

    Separated terms are held where they are, or they would pass for a flat loss. A silo that has
    none lifts their `anchor`, which would hold the coefficients back where the loss is flat.
    """
    if len(guess) > len(point):  # the label holder's intercept follows this silo's terms
        guess = guess[1:, 1:] - np.outer(guess[0, 1:], guess[0, 1:]) / guess[0, 0]
    bends, directions = np.linalg.eigh(guess)
    usual = np.median(np.diag(guess))
    if bends[0] > _SOFT * usual:
        return -np.diag(anchor), 0 * point
    held = directions[:, bends < _SEPARATED * usual]
    return usual * held @ held.T, usual * held @ (point @ held)


class _Estimate(NamedTuple):
    """Of the minimum, after some probes."""

    here: Floats  # weights on the base and the probes, which give its point and its gradient
    gained: float  # the decrease from the base to there
    decrease: float  # that the next step is expected to add
    slope: float  # its gradient's squared length, as the silos' guesses scale it


class _Planner:
    """The label holder's side. A vector is its weights on the remembered evaluations."""

    def __init__(self, tolerance: float, max_steps: int) -> None:
        self._tolerance, self._max_steps, self._base, self._count = tolerance, max_steps, 0, 0
        self._pairs: list[tuple[int, int]] = []  # from which evaluation to which
        self._least = np.inf  # of the expected decreases
        self._share = 1.0  # of the full step that is taken
        self._estimates: list[_Estimate] = []  # while it probes
        self._probed = self.flat = False

    def next(self, points: Floats, scaled: Floats, *, far: bool) -> Step:
        """The products of each point, and of each scaled gradient, with each gradient.

        `far` says that its own scores have moved by more than a partner's can make up for.
        """
        newest, self._count = self._count, self._count + 1
        oldest, unit = self._count - len(points), np.eye(len(points))
        if self._base < oldest:
            self._base, self._estimates = newest, []
        if self._estimates:
            self._pairs.append((self._base, newest))
        elif self._base != newest:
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
        here, gained = unit[base], 0.0
        if self._estimates:  # to the minimum along the last probe, which needs no evaluation
            last, probe = self._estimates[-1], changes[-1]
            here = np.pad(last.here, (base, 1))
            slope, bend = probe @ points @ here, abs(probe @ points @ probe)
            here, gained = here - probe * slope / bend, last.gained + slope**2 / bend
        along, rest = _two_loops(_conjugate(changes, points), points, scaled, here)
        decrease = abs(float((along @ points + rest @ scaled) @ here))
        onward = -np.stack([along, rest])
        if self._estimates or (decrease < _NEAR**2 * self._tolerance and not self._probed):
            self._estimates.append(_Estimate(here[base:], gained, decrease, here @ scaled @ here))
            return self._probe(base, onward)
        self._least = min(self._least, decrease)
        hopeless = far and decrease > 2 * self._least
        return Step(
            base=base,
            weights=onward * (0 if hopeless else self._share),
            settled=bool(decrease < self._tolerance),
            hopeless=hopeless,
        )

    def _probe(self, base: int, onward: Floats) -> Step:
        """Conjugate gradients around the base, to far below the noise of one gradient.

        Where two silos' columns nearly repeat, the gradient is small even far from the minimum.
        Only when the rest of it is gone does a step lead that way, and find how flat the loss is.
        """
        found, tolerance = self._estimates, self._tolerance
        last, astray = found[-1], _ASTRAY**2 * tolerance
        flatness = max((last.gained - each.gained) / (each.slope or 1) for each in found)
        # Separated terms leave a gradient that no number of probes would take away.
        confirmed = [
            each
            for each in found[:-_PATIENCE]
            if each.decrease < tolerance and last.gained - each.gained < astray
        ]
        cut_short = False
        if flatness > _FLAT:
            end = min(found, key=lambda each: each.slope)
        elif last.decrease <= _FINE**2 * tolerance or len(found) > _MOST_PROBES:
            end = last
        elif confirmed:
            end = confirmed[0]
            del self._pairs[-_PATIENCE:]  # they went where the loss is not quadratic
        elif self._count == self._max_steps:  # the base is worse than what the probes have found
            end, cut_short = last, True
        else:
            length = _PROBE * math.sqrt(tolerance / last.decrease)
            return Step(base=base, weights=length * onward, first_probe=len(found) == 1)
        self._estimates, self._probed = [], True
        weights = onward * (end is last)
        weights[0, base : base + len(end.here)] += end.here
        weights[0, base] -= 1
        settled = bool(end.gained < astray and end.decrease < tolerance and not cut_short)
        # The first estimates of a flat loss are rough, so a stop needs a margin.
        self.flat = bool(flatness > (_FLAT / 3 if settled else _FLAT))
        return Step(base=base, weights=weights, settled=settled, hopeless=self.flat or cut_short)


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

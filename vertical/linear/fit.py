"""From each silo's whitened columns to its own coefficients.

Steps are numbered as in docs/protocols/vertical-linear.md. Plain least squares needs only the
cross products. Everything else descends on gradients, class by class where there are several.
"""

import itertools
import math
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from unpooled.arrays import Flags, Floats, Record
from unpooled.errors import DataError
from unpooled.job import Job
from unpooled.learning import glm, newton
from unpooled.learning.losses import means
from unpooled.specs.base import Objective
from unpooled.specs.linear import LinearModel
from vertical.linear import products, residuals
from vertical.linear.descent import descend, stiffening
from vertical.linear.design import Design, singled_out
from vertical.linear.products import Sizes
from vertical.linear.residuals import MAX_RESIDUAL, MAX_SCORE, NARROW, WIDE, Outcomes
from vertical.linear.team import Team

_SETTLED = 0.005  # the length of the last step, in standard errors
_NOISE = 2e-7  # what rounding adds to that length's square, for each column
_ANCHOR = 2e-4  # a ridge that keeps separated terms finite, in standard errors a unit of score
_SEPARATED = 300  # times a coefficient's variance at the start
_EMPTY = 40  # an indicator's variance, which is about 1 if just one of its rows has the outcome
_NULL = 1e-5  # a variance that the cross products' rounding and noise cannot tell from none
_RARE = 0.04  # the labels' variance under which narrow entries round too coarsely
_CHECKPOINT, _CHECKPOINT_SECONDS = "linear", 5


class Family(NamedTuple):
    """One output, as every party knows it. Residuals count in `unit`s, which are the label's."""

    objective: Objective  # never multi-class
    rate: float  # of the positive class, or the mean count in units; 0 for regression
    unit: float

    @property
    def variance(self) -> float:
        if self.objective == "regression":
            return 1.0
        return self.rate * (1 - self.rate) if self.objective == "binary" else self.rate

    @property
    def score_unit(self) -> float:
        return self.unit if self.objective == "regression" else 1.0

    @property
    def precision(self) -> float:
        """How much shorter standard errors may be than `variance` implies."""
        if self.objective == "poisson":
            return math.sqrt(min(self.unit, 100))
        return 10.0 if self.objective == "regression" else 1.0


class Estimate(NamedTuple):
    """One output at one silo. At the label holder the intercept comes first."""

    point: Floats  # by whitened column
    covariance: Floats | None  # of this silo's columns; at the label holder, of all silos'
    separated: Flags  # by term
    steps: int
    converged: bool
    out_of_range: bool = False  # this silo's scores were clipped where it matters
    collinear: bool = False  # across silos; known to the label holder alone


class Solution(Record):
    point: Floats
    covariance: Floats


class Progress(Record):
    coefficients: Floats  # (outputs so far, 1 + terms)


def fit_alone(
    family: Family, spec: LinearModel, design: Design, rows: Outcomes, min_rows: int
) -> Floats:
    """2. The label holder's fit on its own columns, from which the joint fit starts."""
    columns = _with_intercept(design)
    mean, start = np.average(rows.y, weights=rows.weight), np.zeros(len(columns))
    if family.objective != "regression":
        start[0] = math.log(mean / (1 - mean) if family.objective == "binary" else mean)
        start[0] -= np.average(rows.offset, weights=rows.weight)

    def evaluate(point: Floats) -> glm.Derivatives | None:
        with np.errstate(all="ignore"):
            found = glm.derivatives(family.objective, point[None], columns, *rows)
        return found if all(np.isfinite(part).all() for part in found) else None

    penalty, quadratic = _penalty(family, spec, design, True), family.objective == "regression"
    point = newton.minimise(evaluate, start, penalty, 0 * penalty, 100, quadratic).point
    if family.objective != "binary":
        left = rows.weight * (means(family.objective, point @ columns + rows.offset) - rows.y)
        exposed = singled_out(left[None] / (np.linalg.norm(left) or 1), min_rows)
        if exposed.any() or np.abs(rows.weight * rows.y).max() > MAX_RESIDUAL / 2:
            raise DataError(
                "A few rows' labels outweigh all the others, so a fit would give those rows away. "
                "Correct or remove the most extreme labels, or fit their logarithm."
            )
    return point


def least_squares(
    team: Team,
    sizes: Sizes,
    design: Design,
    y: Floats | None,
    progress: Callable[[str, int, int], None],
) -> Estimate:
    """`y` is at the label holder, with mean 0 and variance 1."""
    rows, unseparated = design.columns.shape[1], np.zeros(len(design.terms.names), np.bool_)
    # y stands in for the intercept. Rounding may have left it a mean as large as its spread.
    own = design.columns if y is None else np.vstack([y - y.mean(), design.columns])
    gram = products.cross_products(team, sizes, own, partial(progress, "fitting"))  # 3.
    if y is None:  # 4.
        solution = team.leader.recv(Solution, point=(len(own),), covariance=(len(own),) * 2)
        return Estimate(solution.point, solution.covariance, unseparated, 1, True)

    gram += np.eye(len(gram))
    gram[: len(own), : len(own)] = own @ own.T / rows
    variances, directions = np.linalg.eigh(gram[1:, 1:])
    told = variances > _NULL
    slopes = directions[:, told] @ (gram[0, 1:] @ directions[:, told] / variances[told])
    freedom = rows - 1 - np.count_nonzero(told)
    noise = max(gram[0, 0] - slopes @ gram[0, 1:], 0) / freedom if freedom > 0 else np.nan
    point, covariance = np.r_[0, slopes], np.eye(len(gram)) * noise
    covariance[1:, 1:] = noise * (directions / np.where(told, variances, 1e-8)) @ directions.T
    spans = itertools.pairwise(np.cumsum(sizes.widths))
    for link, (start, end) in zip(team.partners, spans, strict=True):
        link.send(Solution(point=point[start:end], covariance=covariance[start:end, start:end]))
    return Estimate(point[: len(own)], covariance, unseparated, 1, True, collinear=not told.all())


def by_descent(
    job: Job,
    team: Team,
    sizes: Sizes,
    spec: LinearModel,
    design: Design,
    families: list[Family],
    *,
    weighted: bool,
    resumed: bool,
    outcomes: list[Outcomes],
    starts: list[Floats],
) -> list[Estimate]:
    """`outcomes` are at the label holder only. Unless `resumed`, all partners start from zero."""
    columns = _with_intercept(design) if team.leads else design.columns
    on_grid, evaluations = products.rounded(columns), itertools.count()
    keeper = _Keeper(job, design, team.leads)

    def fit_one(output: int, family: Family) -> Estimate:
        objective, rows = family.objective, outcomes[output] if team.leads else None
        narrow = objective == "binary" and not weighted and family.variance > _RARE
        layout = NARROW if narrow else WIDE
        penalty = _penalty(family, spec, design, team.leads)
        start = keeper.restored(output, starts[output])

        def gradient(point: Floats) -> Floats:
            keeper.keep(output, point)
            if team.leads:
                job.progress("fitting", next(evaluations), 0)
            shares = residuals.shares_alone if point is start and not resumed else residuals.shares
            share = shares(team, objective, layout, point @ columns, rows)  # 5.
            return sums.of(on_grid, share) / 2.0**layout.unit_bits + penalty * point  # 6.

        def for_probes(point: Floats) -> tuple[Floats, Floats]:
            anchor = _anchor(family, design, team.leads)
            return stiffening(_own_curvature(family, design, rows, penalty, point), anchor, point)

        curvature = partial(_curvature, family, columns, rows, penalty)
        tolerance = (_SETTLED**2 + _NOISE * sum(sizes.widths)) / family.precision**2
        point, steps, converged, flat = descend(  # 7.
            team, gradient, curvature, for_probes, start, tolerance, spec.max_iter
        )
        keeper.keep(output, point)

        separated = _separated(family, design, rows, penalty, point)
        clipped = not team.leads and _clipped(objective, point @ columns)
        return Estimate(point, None, separated, steps, converged, clipped, flat)

    with products.gradients(team, sizes, on_grid, len(families) * spec.max_iter) as sums:
        return [fit_one(output, family) for output, family in enumerate(families)]


def resumes(job: Job) -> bool:
    return job.restore(_CHECKPOINT, Progress) is not None


def _with_intercept(design: Design) -> Floats:
    return np.vstack([np.ones(design.columns.shape[1]), design.columns])


def _penalty(family: Family, spec: LinearModel, design: Design, intercept: bool) -> Floats:
    rows = design.columns.shape[1]
    ridge = rows * spec.ridge / (family.unit if family.objective == "poisson" else 1)
    if not design.terms.names:  # a partner's column of zeros, whose gradient is only noise
        ridge = rows
    penalty = np.pad(ridge * design.stretch, (int(intercept), 0))
    return np.asarray(penalty + _anchor(family, design, intercept))


def _anchor(family: Family, design: Design, intercept: bool) -> Floats:
    columns, rows = design.columns.shape
    size = _ANCHOR * math.sqrt(rows * family.variance) / family.precision
    return np.pad(np.full(columns, size), (int(intercept), 0))


def _curvature(
    family: Family, columns: Floats, rows: Outcomes | None, penalty: Floats, point: Floats
) -> Floats:
    """The Hessian, as if the other silos' scores were the same for all rows."""
    scores, weight = point @ columns, rows.weight if rows else np.ones(columns.shape[1])
    scores = scores + rows.offset if rows else scores.clip(-MAX_SCORE, MAX_SCORE)
    if family.objective == "binary":
        chance = means("binary", scores + (not rows) * math.log(family.rate / (1 - family.rate)))
        weight = weight * (chance * (1 - chance) + 1e-9)
    elif family.objective == "poisson":
        weight = weight * np.exp(scores - scores.max())
        weight *= family.rate / weight.mean()
    return np.asarray(glm.gram(columns, weight) + np.diag(penalty))


def _own_curvature(
    family: Family, design: Design, rows: Outcomes | None, penalty: Floats, point: Floats
) -> Floats:
    """With the intercept first, at a partner too."""
    if not rows:
        penalty, point = np.r_[0, penalty], np.r_[0, point]
    return _curvature(family, _with_intercept(design), rows, penalty, point)


def _separated(
    family: Family, design: Design, rows: Outcomes | None, penalty: Floats, point: Floats
) -> Flags:
    """By term. Rows that are predicted perfectly lose all weight in the Hessian."""
    spread = np.linalg.inv(_own_curvature(family, design, rows, penalty, point))[1:, 1:]
    now = (design.unwhitening @ spread * design.unwhitening).sum(axis=1)
    first = np.square(design.unwhitening).sum(axis=1) / (design.columns.shape[1] * family.variance)
    # A level with few outcomes to expect has little to lose, so the fit stops early on its way out.
    empty = design.indicator & (now > _EMPTY * np.maximum(first, family.unit))
    return np.asarray(((now > _SEPARATED * first) | empty) & (family.objective != "regression"))


def _clipped(objective: Objective, scores: Floats) -> bool:
    """A few rows that are all but certain, or all but zero, lose nothing by it."""
    if objective == "regression" or (objective == "poisson" and scores.max() > MAX_SCORE):
        return bool(np.abs(scores).max() > MAX_SCORE)
    return bool(np.mean(np.abs(scores) > MAX_SCORE) > 0.02)


class _Keeper:
    """Checkpoints in terms, which outlast the rows' order. Any point is a valid start, so the
    silos need not have kept the same step."""

    def __init__(self, job: Job, design: Design, intercept: bool) -> None:
        self._job, self._kept_at = job, time.monotonic()
        self._to_terms = np.pad(design.unwhitening, ((1, 0), (int(intercept), 0)))
        self._to_terms[0, 0] = intercept
        earlier = job.restore(_CHECKPOINT, Progress)
        self._coefficients = list(earlier.coefficients) if earlier else []

    def restored(self, output: int, otherwise: Floats) -> Floats:
        if output >= len(self._coefficients):
            return otherwise
        lengths = np.linalg.norm(self._to_terms, axis=1).clip(min=1e-300)  # terms differ in scale
        system = self._to_terms / lengths[:, None], self._coefficients[output] / lengths
        return np.asarray(np.linalg.lstsq(*system)[0], np.float64)

    def keep(self, output: int, point: Floats) -> None:
        self._coefficients[output : output + 1] = [self._to_terms @ point]
        if time.monotonic() - self._kept_at >= _CHECKPOINT_SECONDS:
            self._job.checkpoint(_CHECKPOINT, Progress(coefficients=np.array(self._coefficients)))
            self._kept_at = time.monotonic()

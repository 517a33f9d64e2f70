"""Generalised linear models, by Newton steps on summed gradients and Hessians.

The sums are those of the pooled rows, so the coefficients and their standard errors are too.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from horizontal import fitted
from horizontal.columns import moments, schema
from horizontal.columns.terms import choose_terms
from horizontal.core import Algorithm, Silos, Site
from horizontal.partitions import additive, total, whole_silo
from horizontal.sums.fixed_point import short
from unpooled.arrays import Floats
from unpooled.errors import DataError
from unpooled.learning import glm
from unpooled.learning.glm import Derivatives, Terms
from unpooled.learning.newton import Minimum, minimise
from unpooled.models.linear import INTERCEPT, HorizontalLinear
from unpooled.specs.base import Objective
from unpooled.specs.linear import LinearModel
from unpooled.tasks.horizontal import FitLinear
from unpooled.threads import CORES, on_cores

ALGORITHM = Algorithm(schema.STEPS, moments.STEPS, fitted.STEPS)
MAX_COEFFICIENTS = 2500
_BLOCK_CELLS = 1 << 17  # of the design at a time, to stay in cache
_KEPT_CELLS = 1 << 23  # of the design, from one round to the next
_HESSIAN_CELLS = 1 << 22  # over all cores
_MAX_SUM = 1e40
_SEPARATED = 1e6  # times a coefficient's variance at the start


@ALGORITHM.driver
def fit(silos: Silos, task: FitLinear) -> HorizontalLinear:
    spec, objective = task.spec, task.spec.objective
    agreed = schema.agree_schema(silos, objective, complete=spec.missing == "drop")
    withheld = fitted.withheld(silos, objective)
    site_rows = silos.sum(_site_rows, silos.min_rows).tolist() if spec.site_terms else []
    terms, left_out, notes = choose_terms(silos, agreed, spec, site_rows)
    outputs = glm.outputs_of(objective, len(agreed.schema.classes))
    if (size := outputs * (1 + len(terms.names))) > MAX_COEFFICIENTS:
        raise DataError(
            f"The model would have {size:,} coefficients: the limit is {MAX_COEFFICIENTS:,}. "
            "Exclude columns, such as those with many levels, or use trees."
        )

    silos.broadcast(_load, objective, spec.site_terms)
    weight = silos.sum(_weight) if task.data.weight else agreed.rows
    mean_weight = weight / agreed.rows  # weights are divided by it, so their unit is of no account
    label, offset, products = silos.sum(_gram, terms, mean_weight)
    gram = _symmetric(products) / agreed.rows
    kept = np.ones(len(gram), np.bool_)
    names = [INTERCEPT, *terms.names]
    for term, others in glm.dependencies(gram).items() if not spec.ridge else ():
        kept[term] = False
        left_out[names[term]] = f"collinear with {_some([names[other] for other in others])}"
    terms = terms.where(kept[1:])

    start = np.zeros((outputs, kept.sum()))
    start[:, 0] = _link(objective, label / weight, task) - offset / weight
    variances = np.tile(np.maximum(np.diag(gram) - gram[0] ** 2, 0)[kept], outputs)
    variances[:: kept.sum()] = 0  # no penalty on intercepts
    ridge, lasso = spec.ridge * variances, spec.lasso * np.sqrt(variances)
    evaluations = iter(range(spec.max_iter))

    def evaluate(point: Floats) -> Derivatives | None:
        silos.job.progress("fitting", next(evaluations), 0)
        overflows, loss, gradient, hessian = silos.sum(
            _derivatives, objective, terms, point.reshape(start.shape), mean_weight
        )
        return None if overflows else Derivatives(loss, gradient, _symmetric(hessian))

    penalties = agreed.rows * ridge, agreed.rows * lasso
    found = minimise(evaluate, start.ravel(), *penalties, spec.max_iter, objective == "regression")
    model = HorizontalLinear(
        **agreed.facts(silos),
        **_estimates(spec, terms, found, agreed.rows, mean_weight),
        id=silos.job.id,
        withheld=withheld,
        spec=spec,
        columns=agreed.schema,
        offset=task.data.offset,
        sites=silos.job.silos if spec.site_terms else (),
        terms=terms,
        left_out=left_out,
        notes=notes,
    )
    return fitted.finish(silos, model)


def _estimates(
    spec: LinearModel, terms: Terms, found: Minimum, rows: int, mean_weight: float
) -> dict[str, Any]:
    unscaling = terms.unscaling
    coefficients = found.point.reshape(-1, len(unscaling)) @ unscaling.T

    def variances(hessian: Floats) -> Floats:
        # An inverse would spread the rounding of separated terms' huge variances over the rest.
        every = np.kron(np.eye(len(coefficients)), unscaling).T
        diagonal = (every * np.linalg.solve(hessian, every)).sum(axis=0)
        return np.asarray(np.abs(diagonal).reshape(coefficients.shape))

    freedom = rows - coefficients.size
    std_errors = np.full(coefficients.shape, np.nan)
    separated = np.zeros(coefficients.shape, np.bool_)
    if found.converged and not (spec.ridge or spec.lasso):
        variance = variances(found.hessian)
        if spec.objective == "regression":
            variance *= 2 * found.loss / freedom if freedom > 0 else np.nan
        else:
            # Rows that are predicted perfectly lose all weight in the Hessian.
            separated = variance > _SEPARATED * variances(found.first_hessian)
            variance /= mean_weight
        std_errors = np.where(separated, np.nan, np.sqrt(variance))
    return {
        "coefficients": coefficients,
        "std_errors": std_errors,
        "separated": separated,
        "converged": found.converged,
        "deviance": 2 * found.loss * mean_weight,
        "residual_df": freedom,
    }


def _link(objective: Objective, mean: float, task: FitLinear) -> float:
    if objective == "poisson" and not mean:
        raise DataError(f"The label {task.data.label!r} is zero in every row: nothing to learn.")
    if objective in ("binary", "poisson"):
        return float(np.log(mean / (1 - mean) if objective == "binary" else mean))
    return mean if objective == "regression" else 0.0


def _some(names: list[str]) -> str:
    return ", ".join(names[:8]) + (f" and {len(names) - 8} more" if len(names) > 8 else "")


def _symmetric(upper: Floats) -> Floats:
    size = int(np.sqrt(2 * len(upper)))
    matrix, places = np.empty((size, size)), np.triu_indices(size)
    matrix[places] = matrix.T[places] = upper
    return matrix


@ALGORITHM.step
@whole_silo
def _site_rows(site: Site, min_rows: int) -> Any:
    site.require("site_terms")
    rows = total(site, lambda part: part.table.rows)
    if rows < site.min_rows(min_rows):
        raise DataError("It has too few rows for a term of its own. Fit without site_terms.")
    return rows * (np.array(site.job.silos) == site.job.me)


@ALGORITHM.step
@additive
def _load(site: Site, objective: Objective, site_terms: bool) -> None:
    code = []
    if site_terms:
        site.require("site_terms")
        code = [site.job.silos.index(site.job.me)]
    site.state.values = site.state.schema.values(site.table, *code)
    site.state.target = schema.read_target(site, site.table, objective)


@ALGORITHM.step
@additive
def _weight(site: Site) -> float:
    return float(site.state.target.weight.sum())


@ALGORITHM.step
@whole_silo
def _gram(site: Site, terms: Terms, mean_weight: float) -> tuple[float, float, Any]:
    """The weighted sums of the labels, the offsets and the terms' products."""

    def of_part(part: Site) -> tuple[float, float, Floats]:
        y, weight, offset, _ = part.state.target
        scaled = weight / mean_weight
        (gram,) = _over_blocks(part, terms, lambda design, rows: [glm.gram(design, scaled[rows])])
        return float(weight @ y), float(weight @ offset), gram[np.triu_indices(len(gram))]

    label, offset, products = total(site, of_part)
    return label, offset, short(products)


@ALGORITHM.step
@whole_silo
def _derivatives(
    site: Site, objective: Objective, terms: Terms, coefficients: Floats, mean_weight: float
) -> tuple[bool, float, Floats, Any]:
    """The first says that they overflowed, as a step too long may make them."""

    def of_part(part: Site) -> tuple[float, Floats, Floats]:
        y, weight, offset, _ = part.state.target

        def of_block(design: Floats, rows: slice) -> Derivatives:
            with np.errstate(all="ignore"):
                own = y[rows], weight[rows] / mean_weight, offset[rows]
                return glm.derivatives(objective, coefficients, design, *own)

        loss, gradient, hessian = _over_blocks(part, terms, of_block)
        return loss, gradient, hessian[np.triu_indices(len(hessian))]

    loss, gradient, hessian = total(site, of_part)
    overflows = not all((np.abs(part) < _MAX_SUM).all() for part in (loss, gradient, hessian))
    if overflows:
        loss, gradient, hessian = 0.0, np.zeros_like(gradient), np.zeros_like(hessian)
    # Only with counts can the Hessian outgrow the terms' own products.
    return overflows, loss, gradient, hessian if objective == "poisson" else short(hessian)


def _over_blocks(site: Site, terms: Terms, sums: Callable[[Floats, slice], Any]) -> list[Any]:
    """Add up sums over blocks of rows, so that a large design is never whole in memory."""
    size = max(1024, _BLOCK_CELLS // (1 + len(terms.names)))
    blocks = [slice(start, start + size) for start in range(0, max(1, site.table.rows), size)]

    if vars(site.state).get("term_names") != terms.names:
        site.state.term_names, site.state.designs = terms.names, {}

    def design(rows: slice) -> Floats:
        made: Floats | None = site.state.designs.get(rows.start)
        if made is None:
            made = terms.standardised(site.state.values[:, rows])
            if rows.stop * len(made) <= _KEPT_CELLS:
                site.state.designs[rows.start] = made
        return made

    def add(parts: Any) -> list[Any]:
        added = list(next(parts))
        with np.errstate(all="ignore"):
            for part in parts:
                added = [one + other for one, other in zip(added, part, strict=True)]
        return added

    def of_share(share: list[slice]) -> list[Any]:
        return add(sums(design(rows), rows) for rows in share)

    # Each share holds Hessians of its own, which are large where terms are many.
    count = min(CORES, len(blocks), max(1, _HESSIAN_CELLS // (1 + len(terms.names)) ** 2))
    shares = [blocks[first::count] for first in range(count)]
    return add(iter(on_cores(of_share, shares)))

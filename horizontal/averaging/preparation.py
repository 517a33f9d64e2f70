"""Before the first round: the model's terms and units, and each silo's rows in them."""

from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from horizontal import plug_ins
from horizontal.columns import moments, schema
from horizontal.columns.terms import choose_terms
from horizontal.core import Algorithm, Silos, Site
from unpooled.arrays import Flags, Floats
from unpooled.errors import DataError, SpecError
from unpooled.learning.dense import Dense, DenseProblem
from unpooled.learning.descent import LossName, Problem, Rows
from unpooled.learning.glm import NUMBER
from unpooled.learning.losses import plain_loss
from unpooled.models.averaged import Form
from unpooled.specs.linear import LinearModel
from unpooled.specs.strategies import LinearSVM, NeuralNetwork
from unpooled.tasks.horizontal import FitAveraged

STEPS = Algorithm(schema.STEPS, moments.STEPS)
MAX_PARAMETERS = 1_000_000
MAX_CELLS = 2**29  # rows times terms at one silo, at 8 bytes each
_LEAST_RIDGE, _TOTAL_RIDGE = 1e-3, 5.0


class Plan(Form):
    """What all parties know before the first round."""

    variances: Floats  # of the standardised terms
    weight: float  # of all rows
    thin: int  # silos with too few rows to hide another's update
    rows: int = 0  # of all silos, where they are counted
    exposure: float = 1.0  # for counts, the mean of the offset's exponential

    @property
    def ridge(self) -> float:
        """By default a network is held back the more, the fewer rows it could learn by heart."""
        if self.spec.ridge is not None:
            return self.spec.ridge
        return max(_LEAST_RIDGE, _TOTAL_RIDGE / (self.rows or np.inf))

    @property
    def curvature(self) -> float:
        """Of a row's loss in its margin, where training starts."""
        if self.objective == "poisson":
            return float(np.exp(self.centre)) * self.exposure
        return 0.25 if self.objective == "binary" else 0.5 if self.classes else 1.0

    @property
    def form(self) -> dict[str, Any]:
        """The fields that a fitted model takes over."""
        return {name: getattr(self, name) for name in Form.model_fields}

    def start(self) -> Floats:
        learner = self.learner()
        size = learner.size if isinstance(learner, Dense) else 0
        start = np.zeros(0)
        if size <= MAX_PARAMETERS:
            start = np.array(learner.start(np.random.default_rng(self.spec.seed)), np.float64)
        if start.ndim != 1 or not 0 < start.size <= MAX_PARAMETERS:
            raise SpecError(
                f"The model must be one vector of up to {MAX_PARAMETERS:,} parameters. "
                "Use a smaller one, or exclude columns with many levels."
            )
        return start

    def problem(self) -> Problem:
        learner, ridge = self.learner(), np.full(self.start().shape, self.ridge)
        loss: LossName = "hinge" if isinstance(self.spec, LinearSVM) else self.objective
        if not isinstance(learner, Dense):
            return Problem(learner, loss, ridge)
        for layer in learner.layers(ridge):
            layer[0] = 0
            layer[1:] *= 1 if isinstance(self.spec, NeuralNetwork) else self.variances[:, None]
        return DenseProblem(learner, loss, ridge)

    def intercepts(self) -> Flags:
        learner, marks = self.learner(), np.zeros_like(self.start())
        if isinstance(learner, Dense):
            learner.layers(marks)[-1][0] = 1
        return marks > 0


@dataclass(frozen=True)
class Local:
    """A silo's `site.state.local`."""

    plan: Plan
    problem: Problem
    rows: Rows
    share: float  # of all rows' weight


def task_of(site: Site) -> FitAveraged:
    return cast(FitAveraged, site.task)


def prepare(silos: Silos, task: FitAveraged) -> tuple[Plan, dict[str, Any]]:
    """Also the fields that the fitted model reports of it. `load` must follow."""
    spec, objective = task.spec, task.spec.objective
    linear = spec if isinstance(spec, LinearModel) else LinearModel(objective)
    silos.broadcast(_admit)
    agreed = schema.agree_schema(silos, objective, complete=linear.missing == "drop")
    terms, left_out, notes = choose_terms(silos, agreed, linear, [])
    if not terms.names:
        raise DataError("No column is left to learn from. Exclude fewer.")
    form = Form(spec=spec, columns=agreed.schema, offset=task.data.offset, terms=terms)

    weight, thin, labels = silos.sum(_labels, silos.enough_rows)
    centre = 0.0
    if objective != "multiclass" and not isinstance(spec, LinearSVM):
        centre = float(plain_loss(objective, 0).start(labels / weight)[0])
    spread, means, squares = (total / weight for total in silos.sum(_spreads, form, centre))
    # Unit variance, or a column with a long tail would set the learning rate for all.
    units = np.where((terms.level == NUMBER) & (squares > 0), np.sqrt(squares), 1)
    changed = {
        "terms": terms.model_copy(update={"scale": terms.scale * units}),
        "centre": centre,
        "scale": spread if objective == "regression" and spread else 1.0,
        "exposure": labels[1] / weight if objective == "poisson" else 1.0,
        "rows": agreed.rows,
    }
    variances = np.maximum(squares - means**2, 0) / units**2
    plan = Plan(**dict(form) | changed, variances=variances, weight=weight, thin=thin)
    warnings = [f"{name} is left out: {reason}." for name, reason in left_out.items()]
    return plan, agreed.facts(silos) | {"notes": notes, "warnings": warnings}


@STEPS.step
def _admit(site: Site) -> None:
    plug_ins.check_model(site.job.policy, task_of(site).spec)


@STEPS.step
def _labels(site: Site, enough: int) -> tuple[float, bool, Floats]:
    objective = task_of(site).spec.objective
    y, weight, offset, _ = site.state.target = schema.read_target(site, site.table, objective)
    totals = [weight @ term for term in plain_loss(objective, 0).start_terms(y, offset)]
    return float(weight.sum()), site.table.rows < enough, np.array(totals, np.float64)


@STEPS.step
def _spreads(site: Site, form: Form, centre: float) -> tuple[float, Floats, Floats]:
    (y, weight, offset, _), x = site.state.target, _inputs(site, form)
    spread = weight @ np.abs(y - offset - centre) if form.objective == "regression" else 0
    return float(spread), weight @ x, np.einsum("r,rt,rt->t", weight, x, x)


@STEPS.step
def load(site: Site, plan: Plan) -> None:
    _admit(site)
    plan = plan.model_copy(update={"spec": task_of(site).spec, "columns": site.state.schema})
    y, weight, offset, _ = schema.read_target(site, site.table, plan.objective)
    site.state.local = local_of(plan, _inputs(site, plan), y, weight, offset)


def local_of(plan: Plan, x: Floats, y: Floats, weight: Floats, offset: Floats) -> Local:
    offset = offset + plan.centre
    if plan.objective == "regression":
        y, offset = (y - offset) / plan.scale, np.zeros(len(y))
    rows = Rows(x, np.array(y), weight * len(y) / (weight.sum() or 1), offset)
    return Local(plan, plan.problem(), rows, min(1, weight.sum() / (plan.weight or 1)))


def _inputs(site: Site, form: Form) -> Floats:
    if site.table.rows * len(form.terms.names) > MAX_CELLS:
        raise DataError(
            f"Its rows times the model's {len(form.terms.names):,} terms exceed {MAX_CELLS:,}. "
            "Exclude columns with many levels, or use the exact LinearModel or trees."
        )
    return form.inputs(site.table)

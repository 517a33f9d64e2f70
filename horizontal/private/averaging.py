"""Private averaging. With the row as the unit, a round is one step down the rows' clipped
gradients (Abadi et al., arXiv 1607.00133). With the silo, it is the mean of clipped updates
(McMahan et al., arXiv 1710.06963).
"""

import math
from typing import cast

import numpy as np

from horizontal import plug_ins
from horizontal.averaging import local
from horizontal.averaging.preparation import MAX_CELLS, Local, Plan
from horizontal.core import Algorithm, Silos, Site
from horizontal.fitted import Piece
from horizontal.private import clipping, holdout, noise, survey
from horizontal.private.noise import Purse
from unpooled.arrays import Floats, Ints, Record
from unpooled.errors import DataError, SpecError
from unpooled.learning.descent import Rows, with_reference
from unpooled.learning.glm import GAP, NUMBER
from unpooled.models.averaged import AveragedModel, Form
from unpooled.models.terms import Term, as_terms, indicators
from unpooled.specs import LinearModel
from unpooled.strategies import Ditto
from unpooled.tables.cells import fold, level
from unpooled.tasks import FitAveragedPrivately

ALGORITHM = Algorithm(survey.STEPS, holdout.STEPS, local.STEPS)
_SURVEY_SHARE = 0.05
_MOMENTUM = 0.9
_DRIFT = 0.7  # by which all rounds' noise may move a standardised coefficient


class Progress(Record):
    parameters: Floats
    velocity: Floats
    mean: Floats  # of the parameters, in which later rounds count for more
    history: dict[str, list[float]]


@ALGORITHM.driver
def fit(silos: Silos, task: FitAveragedPrivately) -> AveragedModel:
    job, strategy, purse = silos.job, task.strategy, Purse(silos, task.privacy)
    silos.broadcast(_admit)
    found = survey.survey(purse, task.spec.objective, _SURVEY_SHARE)
    plan = _plan(found, task)
    start = plan.start()
    silos.broadcast(_load, plan)

    share = purse.left / strategy.rounds
    wanted = max(math.ceil(strategy.fraction * len(job.silos) - 1e-9), silos.min_silos)
    fresh = Progress(
        parameters=start, velocity=0 * start, mean=start, history={"bytes": [], "silos": []}
    )
    parameters, velocity, mean, history = dict(job.restore("rounds", Progress) or fresh).values()
    ridge, reach = plan.problem().ridge, found.reach(plan.objective) / plan.scale

    def checkpoint() -> None:
        now = Progress(parameters=parameters, velocity=velocity, mean=mean, history=history)
        job.checkpoint("rounds", now)

    for number in range(len(history["silos"]), strategy.rounds):
        job.progress("training", number, strategy.rounds)
        # A round that is cut short may have been paid for, so a later attempt goes on after it.
        history = {name: [*values, 0] for name, values in history.items()}
        checkpoint()
        before, present = job.links.traffic, silos.present
        picks = np.random.default_rng([task.seed, number]).permutation(len(present))[:wanted]
        among = [present[place] for place in sorted(picks)]
        total, survivors = silos.sum_of_survivors(_round, among, share, number, parameters, reach)
        history["bytes"][-1], history["silos"][-1] = job.links.traffic - before, len(survivors)
        if total is None:
            continue
        summed = total.ravel() / clipping.UNIT
        if task.privacy.unit == "silo":
            mean = parameters = parameters + 2 * task.privacy.clip * summed / len(survivors)
            continue
        unit = reach * _radius(plan) / (found.rows * len(survivors) / len(job.silos))
        rate = strategy.learning_rate or _rate(plan, unit * purse.deviation(share), strategy.rounds)
        moved = (parameters + _MOMENTUM * velocity - rate * unit * summed) / (1 + rate * ridge)
        parameters, velocity = moved, moved - parameters
        mean = mean + (parameters - mean) * 4 / (4 + np.count_nonzero(history["silos"][:-1]))
    checkpoint()
    if not any(history["silos"]):
        raise DataError("Nothing was learned: every round had too few silos. Check on them.")

    silos.broadcast(_score, mean)
    if isinstance(strategy, Ditto):
        silos.broadcast(local.keep_personal, mean)
    model = AveragedModel(
        **holdout.facts(found, plan.objective, bool(task.holdout)),
        **{name: getattr(plan, name) for name in Form.model_fields},
        id=job.id,
        strategy=strategy,
        parameters=mean,
        history=history,
        notes=[],
        warnings=_warnings(task, found.columns, history["silos"]),
    )
    silos.broadcast(holdout.keep, Piece(averaged=model))
    return model


def _plan(found: survey.Survey, task: FitAveragedPrivately) -> Plan:
    spec, objective, terms = task.spec, task.spec.objective, []
    named = spec.reference if isinstance(spec, LinearModel) else {}
    references = {fold(name): level(str(word)) for name, word in named.items()}
    for column in found.columns[:-1]:
        name, place = column.variable.name, column.place
        if levels := column.variable.levels:
            reference = references.pop(fold(name), None)
            terms += indicators(name, place, levels, column.shares.tolist(), reference)
        elif not column.only_zeros:
            mean, spread = column.moments()
            unseen = column.deviation / max(1, found.rows)  # the share of rows in a hidden tail
            spread = math.hypot(spread, (column.high - column.low) * math.sqrt(unseen))
            terms.append(Term(name, place, NUMBER, mean, spread))
        if column.missing > survey.CLEAR * column.deviation:
            terms.append(Term(f"{name}[missing]", place, GAP, min(1, column.missing / found.rows)))
    for name in references:
        raise SpecError(f"reference= names {name!r}, which has no levels in Privacy(levels=).")
    if len(terms) * found.rows > MAX_CELLS * len(found.purse.silos.job.silos):
        raise DataError(f"{len(terms):,} terms are too many for the rows. List fewer levels.")
    return Plan(
        spec=spec,
        columns=found.schema,
        offset=None,
        terms=as_terms(terms),
        centre=0 if objective == "multiclass" else found.start(objective)[0],
        scale=found.columns[-1].moments()[1] if objective == "regression" else 1,
        variances=np.array([1.0 if t.level == NUMBER else t.mean * (1 - t.mean) for t in terms]),
        weight=found.rows,
        thin=0,
    )


def _radius(plan: Plan) -> float:
    """The usual length of a row's terms. A longer row counts for less, whatever its label."""
    return math.sqrt(1 + plan.variances.sum())


def _rate(plan: Plan, deviation: float, rounds: int) -> float:
    """As high as keeps the steps stable, and the noise from carrying the model away."""
    stable = 3 / (plan.curvature * _radius(plan) ** 2)
    return min(stable, _DRIFT * (1 - _MOMENTUM) / (deviation * math.sqrt(rounds)))


def _warnings(
    task: FitAveragedPrivately, columns: list[survey.Column], history: list[float]
) -> list[str]:
    strategy, cause = task.strategy, "only zeros showed above the noise. Give its bounds"
    found = [f"{each.variable.name} is left out: {cause}." for each in columns if each.only_zeros]
    if lost := history.count(0):
        found.append(f"{lost:,} of {len(history):,} rounds had too few silos to count.")
    local_steps = {"epochs", "batch_size", "mu"} & set(strategy.model_dump(exclude_defaults=True))
    if task.privacy.unit == "row" and local_steps:
        found.append(
            f"{' and '.join(sorted(local_steps))} did not apply: with the row as the unit of "
            "privacy, a round is one step over all rows."
        )
    return found


def _task(site: Site) -> FitAveragedPrivately:
    return cast(FitAveragedPrivately, site.task)


@ALGORITHM.step
def _admit(site: Site) -> None:
    plug_ins.check_model(site.job.policy, _task(site).spec)


@ALGORITHM.step
def _load(site: Site, plan: Plan) -> None:
    _admit(site)
    plan = plan.model_copy(update={"spec": _task(site).spec})
    values = site.state.values[:, ~np.isnan(site.state.values[-1])]
    design, y = plan.terms.standardised(values[:-1]), values[-1].copy()
    offset = np.full(len(y), plan.centre)
    if plan.objective == "regression":
        y, offset = (y - offset) / plan.scale, np.zeros(len(y))
    rows = Rows(design[1:].T.copy(), y, np.ones(len(y)), offset)
    site.state.local = Local(plan, plan.problem(), rows, 1)
    site.state.factor = clipping.factor(design / _radius(plan))


@ALGORITHM.step
def _round(site: Site, share: float, number: int, parameters: Floats, reach: float) -> Ints:
    privacy, own = _task(site).privacy, site.state.local
    local.check(site, parameters)
    if privacy.unit == "silo":
        trained = local.train(site, number, parameters)
        update = trained.update if trained else np.zeros_like(parameters)
        # Two updates may point opposite ways, so each gets half a unit.
        total = clipping.whole(update[:, None] / privacy.clip, clipping.UNIT / 2).astype(np.int64)
    else:
        with np.errstate(all="ignore"):
            slopes = own.problem.of_rows(parameters, own.rows)[1].T / reach
        total = clipping.products(site.state.factor, clipping.factor(slopes))
    return noise.release(site, share, total, unit=privacy.unit, kept=False)


@ALGORITHM.step
def _score(site: Site, parameters: Floats) -> None:
    plan, x = site.state.local.plan, site.state.local.plan.terms.standardised(site.state.held[:-1])
    outputs = plan.learner().forward(parameters, x[1:].T) if x.size else np.zeros((0, 1))
    site.state.held_margins = with_reference(plan.objective, plan.centre + plan.scale * outputs)

"""Private averaging. With the row as the unit, a round is one step down the rows' clipped
gradients (Abadi et al., arXiv 1607.00133). With the silo, it is the mean of clipped updates
(McMahan et al., arXiv 1710.06963).
"""

import math
from typing import cast

import numpy as np

from horizontal import plug_ins
from horizontal.averaging import driver, local
from horizontal.averaging.preparation import MAX_CELLS, Plan, local_of
from horizontal.core import Algorithm, Silos, Site
from horizontal.fitted import Piece
from horizontal.private import clipping, holdout, noise, survey
from horizontal.private.noise import Purse
from unpooled.arrays import Floats, Ints, Record
from unpooled.errors import DataError, SpecError
from unpooled.learning.glm import GAP, NUMBER, with_reference
from unpooled.models.averaged import AveragedModel
from unpooled.models.terms import Term, as_terms, indicators
from unpooled.specs.linear import LinearModel
from unpooled.tables.cells import fold, level
from unpooled.tasks.horizontal import FitAveragedPrivately

ALGORITHM = Algorithm(survey.STEPS, holdout.STEPS, local.STEPS)
_SURVEY_SHARE = 0.05
_UNUSED = {"epochs", "batch_size", "mu", "decay"}  # with the row as the unit
_MOMENTUM = 0.9
_BLOCK_CELLS = 1 << 18
_DRIFT = 0.7  # by which all rounds' noise may move a standardised coefficient


class Progress(Record):
    parameters: Floats
    velocity: Floats
    mean: Floats  # of the parameters, in which later rounds count for more
    history: dict[str, list[float]]


@ALGORITHM.driver
def fit(silos: Silos, task: FitAveragedPrivately) -> AveragedModel:
    strategy, purse = task.strategy, Purse(silos, task.privacy)
    clip = _clip(silos, task) if task.privacy.unit == "silo" else None
    silos.broadcast(_admit)
    found = survey.survey(purse, task.spec.objective, _SURVEY_SHARE)
    plan = _plan(found, task)
    mean, history = _train(found, task, plan, clip)
    if not any(history["silos"]):
        raise DataError("Nothing was learned: every round had too few silos. Check on them.")

    silos.broadcast(_score, mean)
    absences = driver.personalise(silos, strategy, mean)
    model = AveragedModel(
        **holdout.facts(found, plan.objective, bool(task.holdout)),
        **plan.form,
        id=silos.job.id,
        strategy=strategy,
        parameters=mean,
        history=history,
        notes=[],
        warnings=_warnings(task, found.columns, history["silos"]) + absences,
    )
    silos.broadcast(holdout.keep, Piece(averaged=model))
    return model


def _train(
    found: survey.Survey, task: FitAveragedPrivately, plan: Plan, clip: float | None
) -> tuple[Floats, dict[str, list[float]]]:
    """The parameters, and the history. `clip` is None with the row as the unit."""
    purse, silos = found.purse, found.purse.silos
    job, strategy = silos.job, task.strategy
    start = plan.start()
    silos.broadcast(_load, plan)

    share = purse.left / strategy.rounds
    fresh = Progress(
        parameters=start, velocity=0 * start, mean=start, history={"bytes": [], "silos": []}
    )
    parameters, velocity, mean, history = dict(job.restore("rounds", Progress) or fresh).values()
    ridge, reach = plan.problem().ridge, clip or found.reach(plan.objective) / plan.scale

    def checkpoint() -> None:
        now = Progress(parameters=parameters, velocity=velocity, mean=mean, history=history)
        job.checkpoint("rounds", now)

    for number in range(len(history["silos"]), strategy.rounds):
        job.progress("training", number, strategy.rounds)
        # A round that is cut short may have been paid for, so a later attempt goes on after it.
        history = {name: [*values, 0] for name, values in history.items()}
        checkpoint()
        before, among = job.links.traffic, driver.sample(silos, task, number)
        total, survivors = silos.sum_of_survivors(_round, among, share, number, parameters, reach)
        history["bytes"][-1], history["silos"][-1] = job.links.traffic - before, len(survivors)
        if total is None:
            continue
        summed = total.ravel() / clipping.UNIT
        if clip:
            mean = parameters = parameters + 2 * clip * summed / len(survivors)
            continue
        unit = reach * _radius(plan) / (found.rows * len(survivors) / len(job.silos))
        rate = strategy.learning_rate or _rate(plan, unit * purse.deviation(share), strategy.rounds)
        moved = (parameters + _MOMENTUM * velocity - rate * unit * summed) / (1 + rate * ridge)
        parameters, velocity = moved, moved - parameters
        mean = mean + (parameters - mean) * 4 / (4 + np.count_nonzero(history["silos"][:-1]))
    checkpoint()
    return mean, history


def _clip(silos: Silos, task: FitAveragedPrivately) -> float:
    """A silo's longest update. Noise grows with it, so by default it is as short as that needs."""
    privacy, strategy = task.privacy, task.strategy
    called = max(round(strategy.fraction * len(silos.job.silos)), silos.min_silos)
    least = called if task.deadline is None else max(silos.min_silos, round(task.quorum * called))
    # All rounds' noise on one parameter, over the farthest that all updates together can move it.
    blur = 2 * noise.scale_of(privacy, 1, noise.sharers_of(privacy, least)) / math.sqrt(called)
    if blur > 0.5:
        raise SpecError(
            f"At ε = {privacy.epsilon:g}, the noise that hides a whole silo would drown the "
            f'updates of {called} silos a round. Use unit="row", more silos or a higher ε.'
        )
    return privacy.clip or min(1, _DRIFT / 2 / (blur * strategy.rounds))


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
    local_steps = _UNUSED & set(strategy.model_dump(exclude_defaults=True))
    if task.privacy.unit == "row" and local_steps:
        found.append(
            f"{' and '.join(sorted(local_steps))} did not apply: with the row as the unit of "
            "privacy, a round is one step over all rows, at a steady rate."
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
    plan = plan.model_copy(update={"spec": _task(site).spec, "columns": site.state.schema})
    values, size = site.state.values, 1 + len(plan.terms.names)
    labelled = np.flatnonzero(~np.isnan(values[-1]))
    y, step = values[-1, labelled], 1 + _BLOCK_CELLS // size
    x, factor = np.empty((len(y), size - 1)), np.empty((size, len(y)))
    for block in (slice(start, start + step) for start in range(0, len(y), step)):
        design = plan.terms.standardised(values[:-1, labelled[block]])
        x[block], factor[:, block] = design[1:].T, clipping.factor(design / _radius(plan))
    site.state.local = local_of(plan, x, y, np.ones(len(y)), np.zeros(len(y)))
    site.state.factor = factor
    del site.state.values, site.state.strays  # the survey is over


@ALGORITHM.step
def _round(site: Site, share: float, number: int, parameters: Floats, reach: float) -> Ints:
    privacy, own = _task(site).privacy, site.state.local
    local.check(site, parameters)
    if privacy.unit == "silo":
        trained = local.train(site, number, parameters)
        update = trained.update if trained else np.zeros_like(parameters)
        # Two updates may point opposite ways, so each gets half a unit.
        total = clipping.whole(update[:, None] / reach, clipping.UNIT / 2).astype(np.int64)
    else:
        with np.errstate(all="ignore"):
            slopes = own.problem.of_rows(parameters, own.rows)[1].T / reach
        total = clipping.products(site.state.factor, clipping.factor(slopes))
    return noise.release(site, share, total, unit=privacy.unit, kept=False)


@ALGORITHM.step
def _score(site: Site, parameters: Floats) -> None:
    local.check(site, parameters)
    plan, x = site.state.local.plan, site.state.local.plan.terms.standardised(site.state.held[:-1])
    outputs = plan.learner().forward(parameters, x[1:].T) if x.size else np.zeros((0, 1))
    site.state.held_margins = with_reference(plan.objective, plan.centre + plan.scale * outputs.T)

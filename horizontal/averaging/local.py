"""What a silo computes from its own rows: a round's update, and in the end its personal model."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from horizontal.averaging.preparation import Local, Plan, task_of
from horizontal.core import Algorithm, Site
from unpooled.arrays import Floats
from unpooled.errors import ProtocolError
from unpooled.models.averaged import PersonalModel
from unpooled.models.saved import personal_path
from unpooled.specs.strategies import Ditto, FedProx, FedSGD, Strategy

STEPS = Algorithm()
MAX_CHANGE = 1000.0  # of one parameter in one round, on standardised terms
MAX_LOSS = 1e30


class Trained(NamedTuple):
    update: Floats
    loss: float  # of the round's model on this silo's rows, before training
    length: float  # the learning rate times the number of steps


def learning_rate(strategy: Strategy, plan: Plan, number: int) -> float:
    """The default is the inverse of the Hessian's trace, so that no direction overshoots."""
    trace = plan.curvature * (1 + plan.variances.sum()) + plan.ridge
    rate = strategy.learning_rate or 1 / trace
    return float(rate * (1 - number / strategy.rounds) if strategy.decay else rate)


def train(site: Site, number: int, parameters: Floats) -> Trained | None:
    """None if it has no rows, or if the update is not finite or out of range."""
    local: Local = site.state.local
    strategy, problem, rows = task_of(site).strategy, local.problem, local.rows
    check(site, parameters)
    if not (count := len(rows.y)):
        return None
    rate, steps = learning_rate(strategy, local.plan, number), 1
    with np.errstate(all="ignore"):
        if isinstance(strategy, FedSGD):
            loss, gradient = problem.gradient(parameters, rows)
            update = -rate * (gradient + problem.ridge * parameters)
        else:
            loss = problem.of_rows(parameters, rows)[0].mean()
            trained, random = parameters.copy(), _random(site, number)
            batches = -(-count // strategy.batch_size)
            pull = strategy.mu if isinstance(strategy, FedProx) else 0.0
            # A class's slope is bounded, so a rate that was chosen can be taken as it is.
            plain = strategy.learning_rate and local.plan.classes
            problem = replace(problem, guarded=not plain)
            for _ in range(strategy.epochs):
                order = random.permutation(count)
                problem.epoch(trained, rows, order, batches, rate, pull, parameters)
            update, steps = trained - parameters, batches * strategy.epochs
    update = outgoing(site, update)
    sound = np.abs(update).max() <= MAX_CHANGE and loss <= MAX_LOSS
    return Trained(update, max(0.0, float(loss)), rate * steps) if sound else None


def outgoing(site: Site, update: Floats) -> Floats:
    """Every update passes here before it is checked. A simulation puts its faults in this place."""
    return update


def check(site: Site, parameters: Floats) -> None:
    if (
        parameters.shape != site.state.local.problem.ridge.shape
        or not np.isfinite(parameters).all()
    ):
        raise ProtocolError(
            "It was sent parameters that do not fit the model. "
            "Check that every party runs the same version, of any plug-in too."
        )


@STEPS.step
def keep_personal(site: Site, parameters: Floats) -> None:
    from unpooled.learning.ditto import personalise  # SciPy's solvers are slow to import

    local: Local = site.state.local
    job, plan, strategy = site.job, local.plan, task_of(site).strategy
    check(site, parameters)
    if not isinstance(strategy, Ditto):
        return
    with np.errstate(all="ignore"):
        found = personalise(
            local.problem,
            local.rows,
            (parameters, plan.start()),
            plan.intercepts(),
            strategy.strength,
            _random(site, strategy.rounds),
        )
    model = PersonalModel(**plan.form, **found._asdict(), id=job.id, silo=job.me)
    model.save(personal_path(job.models, job.id))


def _random(site: Site, number: int) -> np.random.Generator:
    """Not a secret: it only orders rows."""
    return np.random.default_rng([task_of(site).seed, number, site.job.silos.index(site.job.me)])

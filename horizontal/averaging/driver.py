"""The rounds, from the first to the finished model. The steps are in docs/averaging.md."""

import math
from typing import Any

import numpy as np

from horizontal import fitted
from horizontal.averaging import local, preparation, rules
from horizontal.averaging.rules import Outcome, Round
from horizontal.core import Algorithm, Silos
from unpooled.arrays import Floats, Record
from unpooled.errors import DataError
from unpooled.models.averaged import AveragedModel
from unpooled.specs.linear import LinearModel
from unpooled.specs.strategies import Ditto, LinearSVM, QFedAvg, Strategy
from unpooled.tasks.horizontal import FitAveraged

ALGORITHM = Algorithm(preparation.STEPS, local.STEPS, rules.STEPS, fitted.STEPS)


class Progress(Record):
    next: Round
    history: dict[str, list[float]] = {"loss": [], "bytes": [], "silos": []}
    refused: int = 0  # updates
    answered: list[str] = []  # in any round that counted


@ALGORITHM.driver
def fit(silos: Silos, task: FitAveraged) -> AveragedModel:
    job, strategy = silos.job, task.strategy
    # 1. Agree on the terms and their units.
    plan, facts = preparation.prepare(silos, task)
    done = job.restore("rounds", Progress) or Progress(
        next=Round(number=0, parameters=plan.start())
    )
    silos.broadcast(preparation.load, plan)

    # 2 and 3. Train at some silos, and combine their updates.
    for number in range(done.next.number, strategy.rounds):
        job.progress("training", number, strategy.rounds)
        before = job.links.traffic
        outcome = rules.combine(silos, strategy, sample(silos, task, number, plan.thin), done.next)
        done = _after(done, outcome, plan.scale, job.links.traffic - before)
        # Every round: summed again with one more silo, a round would give its update away.
        job.checkpoint("rounds", done)
    facts["warnings"] += _warnings(done, len(job.silos))
    facts["warnings"] += _unsettled(done.history, task, len(job.silos))

    # 4. Leave each silo its personal model, and a copy of the global one.
    facts["warnings"] += personalise(silos, strategy, done.next.parameters)
    model = AveragedModel(
        **facts,
        **plan.form,
        id=job.id,
        withheld=fitted.withheld(silos, plan.objective),
        strategy=strategy,
        parameters=done.next.parameters,
        history=done.history,
    )
    return fitted.finish(silos, model)


def sample(silos: Silos, task: FitAveraged, number: int, spare: int = 0) -> list[str]:
    """A round's silos: at least `spare` more than the policies' minimum, where there are."""
    present, share = silos.present, task.strategy.fraction * len(silos.job.silos)
    wanted = max(math.ceil(share - 1e-9), silos.min_silos + spare)
    picks = np.random.default_rng([task.seed, number]).permutation(len(present))[:wanted]
    return [present[at] for at in sorted(picks)]


def personalise(silos: Silos, strategy: Strategy, parameters: Floats) -> list[str]:
    """Ditto's last step. Gives any warning."""
    if not isinstance(strategy, Ditto):
        return []
    silos.job.progress("personalising", 0, 1)
    silos.broadcast(local.keep_personal, parameters)
    late = len(silos.job.silos) - len(silos.roll_call())
    return [f"{late} silos were away at the end, and may have no personal model."] if late else []


def _after(done: Progress, outcome: Outcome, scale: float, traffic: int) -> Progress:
    asked = done.next
    changed: dict[str, Any] = {"number": asked.number + 1, "norm": outcome.norm or asked.norm}
    if outcome.change is not None:
        changed |= {"parameters": asked.parameters + outcome.change, "loss": outcome.loss}
    entries = {"loss": outcome.loss * scale**2, "bytes": traffic, "silos": outcome.silos}
    return Progress(
        next=asked.model_copy(update=changed),
        history={name: [*done.history[name], entry] for name, entry in entries.items()},
        refused=done.refused + outcome.refused,
        answered=sorted({*done.answered, *outcome.answered}),
    )


def _warnings(done: Progress, silos: int) -> list[str]:
    counts, found = done.history["silos"], []
    if lost := counts.count(0):
        found.append(f"{lost:,} of {len(counts):,} rounds had too few updates to count.")
    if done.refused:
        found.append(
            f"{done.refused:,} updates were left out, as not finite or out of range. "
            "Lower learning_rate=, or look for a silo with faulty data."
        )
    elif 0 < len(done.answered) < silos:
        found.append(
            f"{silos - len(done.answered)} of {silos} silos were in no round. "
            "If they are slow, raise deadline=. If they were not drawn, raise rounds=."
        )
    if lost == len(counts):
        raise DataError(" ".join(["Nothing was learned.", *found]))
    return found


def _unsettled(history: dict[str, list[float]], task: FitAveraged, silos: int) -> list[str]:
    """What the losses tell of a fit that has diverged, or has stopped short."""
    losses, counts = np.array(history["loss"]), np.array(history["silos"])
    losses, same_rows = losses[counts > 0], (counts[counts > 0] == silos).all()
    # Under a rule or q-FFL, the mean loss is not what training makes least.
    watched = same_rows and not (task.strategy.robust or isinstance(task.strategy, QFedAvg))
    if losses[-1] > (losses.min() + 0.05 * losses[0] if watched else 2 * losses[0]):
        return ["The loss rose. Lower learning_rate=, or set robust=."]
    # SGD's noise also fades with the rate, but not so evenly. A network's loss never quite stops.
    later = losses[(len(losses) - 1) // 2 :]
    little = 0.04 if isinstance(task.spec, LinearModel | LinearSVM) else 0.25
    falls = (np.diff(later) < 0).all() and later[0] - later[-1] >= little * (losses[0] - later[-1])
    if falls or (watched and np.ptp(losses[len(losses) * 9 // 10 :]) > 0.05 * losses[0]):
        return ["It has not converged: the loss was still moving. Raise rounds=."]
    return []

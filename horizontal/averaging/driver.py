"""The rounds, from the first to the finished model. The steps are in docs/averaging.md."""

import math
from typing import Any

import numpy as np

from horizontal import fitted
from horizontal.averaging import local, preparation, rules
from horizontal.averaging.rules import Outcome, Round
from horizontal.core import Algorithm, Silos
from unpooled.arrays import Record
from unpooled.errors import DataError
from unpooled.models.averaged import AveragedModel, Form
from unpooled.strategies import Ditto
from unpooled.tasks import FitAveraged

ALGORITHM = Algorithm(preparation.STEPS, local.STEPS, rules.STEPS, fitted.STEPS)


class Progress(Record):
    next: Round
    history: dict[str, list[float]] = {"loss": [], "bytes": [], "silos": []}
    refused: int = 0  # updates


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
    wanted = max(math.ceil(strategy.fraction * len(job.silos) - 1e-9), silos.min_silos + plan.thin)
    for number in range(done.next.number, strategy.rounds):
        job.progress("training", number, strategy.rounds)
        before, present = job.links.traffic, silos.present
        picks = np.random.default_rng([task.seed, number]).permutation(len(present))[:wanted]
        outcome = rules.combine(silos, strategy, [present[at] for at in sorted(picks)], done.next)
        done = _after(done, outcome, plan.scale, job.links.traffic - before)
        # Every round: summed again with one more silo, a round would give its update away.
        job.checkpoint("rounds", done)
    facts["warnings"] += _warnings(done, min(wanted, len(job.silos)) - plan.thin)

    # 4. Leave each silo its personal model, and a copy of the global one.
    if isinstance(strategy, Ditto):
        job.progress("personalising", 0, 1)
        silos.broadcast(local.keep_personal, done.next.parameters)
        if late := len(job.silos) - len(silos.roll_call()):
            facts["warnings"] += [
                f"{late} silos were away at the end, and may have no personal model."
            ]
    model = AveragedModel(
        **facts,
        **{name: getattr(plan, name) for name in Form.model_fields},
        id=job.id,
        withheld=fitted.withheld(silos, plan.objective),
        strategy=strategy,
        parameters=done.next.parameters,
        history=done.history,
    )
    return fitted.finish(silos, model)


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
    )


def _warnings(done: Progress, called: int) -> list[str]:
    counts, found = done.history["silos"], []
    if lost := counts.count(0):
        found.append(f"{lost:,} of {len(counts):,} rounds had too few updates to count.")
    if done.refused:
        found.append(
            f"{done.refused:,} updates were left out, as not finite or out of range. "
            "Lower learning_rate=, or look for a silo with faulty data."
        )
    elif 0 < max(counts) < called:
        found.append(
            f"No round had more than {max(counts):.0f} silos, so some may never have counted. "
            "If they are slow, raise deadline=."
        )
    if lost == len(counts):
        raise DataError(" ".join(["Nothing was learned.", *found]))
    losses = [loss for loss in done.history["loss"] if not math.isnan(loss)]
    if losses[-1] > 2 * losses[0]:
        found.append("The loss more than doubled. Lower learning_rate=, or set robust=.")
    return found

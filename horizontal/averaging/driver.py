"""The rounds, from the first to the finished model."""

import math
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from horizontal import fitted
from horizontal.averaging import local, preparation, rules
from horizontal.averaging.preparation import Plan
from horizontal.averaging.rules import Outcome, Round
from horizontal.core import Algorithm, Silos
from unpooled.arrays import Record
from unpooled.errors import DataError
from unpooled.models.averaged import AveragedModel, Form
from unpooled.strategies import Ditto
from unpooled.tasks import FitAveraged

ALGORITHM = Algorithm(preparation.STEPS, local.STEPS, rules.STEPS, fitted.STEPS)
CHECKPOINT_SECONDS = 3.0


class Progress(Record):
    next: Round
    history: dict[str, list[float]]
    refused: int


@ALGORITHM.driver
def fit(silos: Silos, task: FitAveraged) -> AveragedModel:
    plan, facts = preparation.prepare(silos, task)
    silos.broadcast(preparation.load, plan)
    model = train(silos, task, plan, facts, partial(rules.combine, silos, task.strategy))
    withheld = fitted.withheld(silos, plan.objective)
    return fitted.finish(silos, model.model_copy(update={"withheld": withheld}))


def train(
    silos: Silos,
    task: FitAveraged,
    plan: Plan,
    facts: dict[str, Any],
    combine: Callable[[Sequence[str], Round], Outcome],
) -> AveragedModel:
    job, strategy = silos.job, task.strategy
    asked, history, refused = dict(
        job.restore("rounds", Progress)
        or Progress(
            next=Round(number=0, parameters=plan.start()),
            history={"loss": [], "bytes": [], "silos": []},
            refused=0,
        )
    ).values()
    wanted = max(math.ceil(strategy.fraction * len(job.silos) - 1e-9), silos.min_silos + plan.thin)
    due = time.monotonic() + CHECKPOINT_SECONDS
    for number in range(asked.number, strategy.rounds):
        job.progress("training", number, strategy.rounds)
        before, present = job.links.traffic, silos.present
        picks = np.random.default_rng([task.seed, number]).permutation(len(present))[:wanted]
        outcome = combine([present[place] for place in sorted(picks)], asked)
        changed: dict[str, Any] = {"number": number + 1, "norm": outcome.norm or asked.norm}
        if outcome.change is not None:
            changed |= {"parameters": asked.parameters + outcome.change, "loss": outcome.loss}
        asked, refused = asked.model_copy(update=changed), refused + outcome.refused
        history["loss"].append(float(outcome.loss * plan.scale**2))
        history["bytes"].append(job.links.traffic - before)
        history["silos"].append(outcome.silos)
        if time.monotonic() >= due or number + 1 == strategy.rounds:
            job.checkpoint("rounds", Progress(next=asked, history=history, refused=refused))
            due = time.monotonic() + CHECKPOINT_SECONDS

    warnings = _warnings(history["silos"], refused)
    if isinstance(strategy, Ditto):
        job.progress("personalising", 0, 1)
        silos.broadcast(local.keep_personal, asked.parameters)
    return AveragedModel(
        **facts | {"warnings": [*facts["warnings"], *warnings]},
        **{name: getattr(plan, name) for name in Form.model_fields},
        id=job.id,
        strategy=strategy,
        parameters=asked.parameters,
        history=history,
    )


def _warnings(silos_by_round: list[float], refused: int) -> list[str]:
    lost, found = silos_by_round.count(0), []
    if lost:
        found.append(f"{lost:,} of {len(silos_by_round):,} rounds had too few updates to count.")
    if refused:
        found.append(
            f"{refused:,} updates were left out, as not finite or out of range. "
            "Lower learning_rate=, or look for a silo with faulty data."
        )
    if lost == len(silos_by_round):
        raise DataError(" ".join(["Nothing was learned.", *found]))
    return found

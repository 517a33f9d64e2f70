"""A silo's side of every algorithm: it checks the driver's calls, runs their steps, and masks
what leaves. See docs/protocols/secure-sum.md.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from horizontal.core import Algorithm, Call, Site, Step
from horizontal.sums import roster
from horizontal.sums.double_masking import Round, Survivors, least_survivors
from horizontal.sums.secure_sum import Masks, Part, pairwise
from unpooled.arrays import Record
from unpooled.errors import ProtocolError
from unpooled.tasks.horizontal import PrivateTask
from unpooled.wire.codec import decode
from unpooled.wire.link import Link

ROLL_CALL = "roll call"  # in place of a step's name


class Minimums(Record):
    """What a silo's policy asks of the driver, once the silo has read its table."""

    rows: int = Field(ge=1)
    silos: int = Field(ge=2)


class Turnout(Record):
    """A silo's first word in a round. Its part or answer follows, unless it sits out."""

    sits_out: bool
    small: bool = False  # it does not count towards min_silos: it has too few rows, or withholds
    withholds: bool = False


class Here(Record):
    """The answer to a roll call."""


class Worker:
    """Runs one algorithm's steps at one silo. Only a step's own declaration decides what leaves."""

    def __init__(self, algorithm: Algorithm, site: Site) -> None:
        self._steps, self.site = algorithm.steps, site
        self._masks: Masks | None = None
        self._number = 0  # of the latest keys
        self._remembered = False

    def answer(self, call: Call) -> Record | None:
        step, result = self.run(call)
        if step.returns is type(None) or not self.site.roster:
            return None
        if step.revealed:
            revealed: Record = result
            return revealed
        if self._masks is None:
            self._masks = Masks(pairwise(self.site.job, self.site.job.silos).values())
        return self._masks.hide(_arrays_of(result))

    def run(self, call: Call) -> tuple[Step, Any]:
        site = self.site
        if (step := self._steps.get(str(call.step))) is None:
            raise ProtocolError(
                f"It was asked for {str(call.step)[:80]!r}, which is no step of this algorithm. "
                "Check that every party runs the same version."
            )
        if step.disclosure:
            site.require(step.disclosure)
        site.roster = site.job.silos if call.roster is None else call.roster
        site.least, site.withholds = max(len(site.roster), site.job.policy.min_silos), False
        if call.round is not None:
            site.least = least_survivors(site.job.policy.min_silos, site.task.quorum, site.roster)
        summed = site.roster and not step.revealed and step.returns is not type(None)
        if summed or call.roster:
            self._check_roster(call)
        arguments, _ = decode(iter([call.arguments.tobytes()]), step.arguments, "The driver")
        result = step.function(site, **vars(arguments))
        if summed and not self._remembered:
            roster.remember(site.job, site.data)
            self._remembered = True
        return step, result

    def _check_roster(self, call: Call) -> None:
        site, job, called = self.site, self.site.job, set(self.site.roster)
        changes = call.roster is not None or call.round is not None
        if (
            not {job.me} <= called <= job.links.parties.intersection(job.silos)
            or len(called) < max(site.least, len(site.roster))
            or (changes and (site.task.deadline is None or call.number <= self._number))
        ):
            raise ProtocolError(
                "It was asked for a sum over silos that the job or its policy does not allow, or "
                "under old keys. Ask the coordinator's operator to look into it."
            )
        if changes:
            site.require("dropouts")
            self._number = call.number


def serve(
    worker: Worker, driver: Link, send: Callable[[Part], None], misses: Callable[[int], bool]
) -> None:
    """Answer calls until the job is done. Parts of sums go to `send`."""
    while (call := driver.recv(Call, arguments=(None,))).step is not None:
        if call.step == ROLL_CALL:
            driver.send(Here())
        elif call.roster:
            serve_round(worker, driver, call, call.round is not None and misses(call.round))
        elif isinstance(answer := worker.answer(call), Part):
            send(answer)
        elif answer is not None:
            driver.send(answer)


def serve_round(worker: Worker, driver: Link, call: Call, sits_out: bool) -> None:
    """A silo's side of one round. Each ends with the list of survivors, however late the silo."""
    site, job, keys = worker.site, worker.site.job, None
    small = site.small and not isinstance(site.task, PrivateTask)  # it would leave without noise
    if sits_out:
        driver.send(Turnout(sits_out=True))
    else:
        step, result = worker.run(call)
        if not step.revealed:
            keys = Round(job, call.number, site.roster)
            result = keys.hide(_arrays_of(result))
        small |= site.withholds
        driver.send(Turnout(sits_out=False, small=small, withholds=site.withholds))
        driver.send(result)
    survivors = driver.recv(Survivors)
    if keys and job.me in survivors.silos:
        driver.send(keys.unmask(survivors, site.least, small))
    if survivors.silos and (left_out := sorted(set(call.roster or ()) - set(survivors.silos))):
        job.record("left_out", silos=left_out, round=call.round)


def _arrays_of(result: Any) -> list[NDArray[Any]]:
    return [np.asarray(value) for value in (result if isinstance(result, tuple) else [result])]

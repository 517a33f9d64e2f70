"""What horizontal algorithms are written in: steps that run at every silo, and a driver that
broadcasts to them and sees their sums. See docs/plug-ins.md. `worker` runs the steps.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar, get_type_hints

import numpy as np
from numpy.typing import NDArray
from pydantic import create_model

from unpooled.arrays import Octets, Record
from unpooled.errors import DataError, PolicyError, SpecError, StoppedError
from unpooled.job import Job
from unpooled.policy import Disclosure
from unpooled.specs.data import Horizontal
from unpooled.tasks.horizontal import HorizontalTask
from unpooled.wire.codec import M, encode
from unpooled.wire.link import Link, send_to_all

if TYPE_CHECKING:
    from unpooled.tables import Table

P = ParamSpec("P")
S = TypeVar("S")
F = TypeVar("F", bound=Callable[..., Any])


class Call(Record):
    step: str | None  # None once the job is done
    arguments: Octets
    roster: tuple[str, ...] | None = None  # None for all silos; empty if nothing is to be sent
    number: int = 0  # of the masks' keys, which are new for each call with a roster
    round: int | None = None  # counts the calls that go on without some of their roster


class SiloLostError(StoppedError):
    """From a `sum` after the rounds, which has one roster and lacks a part."""


@dataclass
class Site:
    """What a step sees of its silo."""

    job: Job
    data: Horizontal
    table: "Table"  # the rows to learn from
    held: "Table"  # the rows that `holdout` keeps back
    state: SimpleNamespace = field(default_factory=SimpleNamespace)  # kept from step to step
    task: HorizontalTask = field(kw_only=True)  # as the analyst signed it
    roster: tuple[str, ...] = ()  # the silos called to this step; none if nothing will leave
    least: int = 0  # its sum is never opened over fewer silos
    withholds: bool = False  # set by a round's step whose part is empty, and so hides no other

    @property
    def small(self) -> bool:
        """It has too few rows to count towards min_silos."""
        return self.table.rows * (self.job.policy.min_silos - 1) < self.job.policy.min_rows

    def min_rows(self, asked: int) -> int:
        """The driver may raise the policy's minimum, and never lower it."""
        return max(asked, self.job.policy.min_rows)

    def require(self, disclosure: Disclosure) -> None:
        """For a step that lets more be known than a total. The driver is not taken at its word."""
        if disclosure not in self.job.policy.disclosures:
            raise PolicyError(
                f"Its policy does not allow {disclosure!r}. "
                "Its operator may add that to `disclosures`."
            )


@dataclass(frozen=True)
class Step:
    """Its return annotation says what leaves the silo: nothing, a Record, or a part of a sum."""

    function: Callable[..., Any]
    revealed: bool = False
    disclosure: Disclosure | None = None

    @cached_property
    def returns(self) -> Any:
        return get_type_hints(self.function).get("return", Any)

    @cached_property
    def arguments(self) -> type[Record]:
        return arguments_of(self.function, Record)


def arguments_of(function: Callable[..., Any], base: type[M]) -> type[M]:
    """A record of all parameters but the first, checked by their annotations."""
    hints = get_type_hints(function, include_extras=True)
    fields: dict[str, Any] = {
        name: (hints.get(name, Any), ... if given.default is given.empty else given.default)
        for name, given in list(inspect.signature(function).parameters.items())[1:]
    }
    return create_model(function.__name__, __base__=base, **fields)


class Algorithm:
    """A driver and the steps that it may ask for: its own, and those of what it builds on."""

    drive: Callable[..., Any]

    def __init__(self, *builds_on: "Algorithm") -> None:
        self.steps: dict[str, Step] = {}
        for other in builds_on:
            self.steps |= other.steps

    def step(self, function: F) -> F:
        """A function of a Site. What it returns leaves only within a sum; `-> None` for nothing."""
        self.steps[_name(function)] = Step(function)
        return function

    def revealing_step(self, disclosure: Disclosure | None) -> Callable[[F], F]:
        """A step whose Record the driver reads. None is for what tells nothing of any rows."""

        def register(function: F) -> F:
            self.steps[_name(function)] = Step(function, True, disclosure)
            return function

        return register

    def driver(self, function: F) -> F:
        """A function of the Silos. What it returns goes to the analyst."""
        self.drive = function
        return function


@dataclass
class Silos:
    """What a driver sees of the silos. Each method maps one step over all of them."""

    job: Job
    data: Horizontal
    min_rows: int  # the strictest of all policies
    min_silos: int
    _steps: Mapping[str, Step]
    _links: list[Link]
    _total: Callable[[Any], list[NDArray[Any]]]  # from this party's own part, if it has one
    _own: Callable[[Call], Record | None] | None  # its own answer, where a lead silo drives
    withholding: int = field(default=0, init=False)  # silos, in the latest round with a deadline

    def broadcast(
        self, step: Callable[Concatenate[Site, P], None], /, *args: P.args, **kwargs: P.kwargs
    ) -> None:
        """Run a step that returns nothing, without waiting for it."""
        self._tell(self._call(step, "broadcast", args, kwargs))

    def sum(
        self, step: Callable[Concatenate[Site, P], S], /, *args: P.args, **kwargs: P.kwargs
    ) -> S:
        """The exact total of a number, an array, or a tuple of two or more of those."""
        total: S = _unpacked(self._add(self._call(step, "sum", args, kwargs)))
        return total

    def sum_of_survivors(
        self,
        step: Callable[Concatenate[Site, P], S],
        among: Sequence[str],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> tuple[S | None, tuple[str, ...]]:
        """One round's total over those of `among` that answer in time, and who they are.

        If they are too few, nothing is opened, and this returns None and no one.
        """
        arrays, survivors = self._add_from(self._call(step, "sum", args, kwargs), among, False)
        return _unpacked(arrays) if survivors else None, survivors

    def sum_again(
        self,
        step: Callable[Concatenate[Site, P], S],
        among: Sequence[str],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> tuple[S | None, tuple[str, ...]]:
        """A further total over a round's survivors. It is opened over all of them or not at all,
        since the same values summed over one silo fewer would give that silo's away.
        """
        arrays, survivors = self._add_from(self._call(step, "sum", args, kwargs), among, True)
        return _unpacked(arrays) if survivors else None, survivors

    def mean(
        self,
        step: Callable[Concatenate[Site, P], tuple[Any, int]],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> Any:
        """The mean over all silos' rows, from a step that returns a total and its count of rows."""
        total, rows = self.sum(step, *args, **kwargs)
        self.require_rows(rows)
        return total / rows

    def gather(
        self, step: Callable[Concatenate[Site, P], M], /, *args: P.args, **kwargs: P.kwargs
    ) -> dict[str, M]:
        """Each silo's own answer to a revealing step."""
        call = self._call(step, "gather", args, kwargs)
        return self._collect(call, self._steps[_name(step)].returns)

    def gather_survivors(
        self,
        step: Callable[Concatenate[Site, P], M],
        among: Sequence[str],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> dict[str, M]:
        """One round's answers, from those of `among` that give them in time."""
        call = self._call(step, "gather", args, kwargs)
        return self._collect_from(call, among, self._steps[_name(step)].returns)

    @property
    def present(self) -> tuple[str, ...]:
        """Those that are neither lost nor still busy with an earlier round."""
        return self.job.silos

    def roll_call(self) -> tuple[str, ...]:
        """After the rounds: those that see the job to its end."""
        return self.job.silos

    @property
    def enough_rows(self) -> int:
        """For a silo to count: any silo that subtracts its own part is then left with min_rows."""
        return -(-self.min_rows // (self.min_silos - 1))

    def require_rows(self, rows: int) -> None:
        if rows < self.min_rows:
            raise DataError(
                f"The result would rest on fewer than {self.min_rows:,} rows, the least that the "
                "silos' policies allow. Use more rows."
            )

    def close(self) -> None:
        self._tell(Call(step=None, arguments=np.empty(0, np.uint8)))

    def _tell(self, call: Call) -> Any:
        send_to_all(self._links, call)
        return self._own(call) if self._own and call.step else None

    def _add(self, call: Call) -> list[NDArray[Any]]:
        return self._total(self._tell(call))

    def _collect(self, call: Call, kind: type[M]) -> dict[str, M]:
        own = self._tell(call)
        answers = {link.peer: link.recv(kind) for link in self._links}
        return {silo: answers.get(silo, own) for silo in self.job.silos}

    def _add_from(
        self, call: Call, among: Sequence[str], whole: bool
    ) -> tuple[list[NDArray[Any]], tuple[str, ...]]:
        self._require_all(among)
        return self._add(call), self.job.silos

    def _collect_from(self, call: Call, among: Sequence[str], kind: type[M]) -> dict[str, M]:
        self._require_all(among)
        return self._collect(call, kind)

    def _require_all(self, among: Sequence[str]) -> None:
        if set(among) != set(self.job.silos):
            raise SpecError(
                "A job with no deadline needs every silo in every round. Call them all."
            )

    def _call(self, function: Callable[..., Any], way: str, args: Any, kwargs: Any) -> Call:
        step = self._steps[name := _name(function)]
        meant = "gather" if step.revealed else "broadcast" if step.returns is type(None) else "sum"
        if way != meant:
            raise TypeError(f"{name} is declared for silos.{meant}, not silos.{way}")
        by_place = dict(zip(step.arguments.model_fields, args, strict=False))
        raw = b"".join(encode(step.arguments(**by_place, **kwargs)))
        return Call(step=name, arguments=np.frombuffer(raw, np.uint8))


def _unpacked(arrays: list[NDArray[Any]]) -> Any:
    totals = tuple(array if array.ndim else array.item() for array in arrays)
    return totals if len(totals) > 1 else totals[0]


def _name(function: Callable[..., Any]) -> str:
    return f"{function.__module__}.{function.__qualname__}"

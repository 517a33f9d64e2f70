"""Whether a request runs: the policy allows it, or the operator does."""

import time
from collections.abc import Callable, Set
from contextlib import suppress
from functools import partial
from pathlib import Path

from silo import approvals
from silo.datasets import open_dataset
from unpooled.errors import PolicyError, SpecError, StoppedError
from unpooled.party import monitoring
from unpooled.party.config import CONFIG_NAME, SiloConfig, read_toml
from unpooled.party.envelopes import Request
from unpooled.party.folder import Party
from unpooled.party.run import Admission, Seat
from unpooled.source import Source
from unpooled.tasks import AnyTask
from unpooled.tasks.horizontal import PrivateTask
from unpooled.wire.federation_pb2 import Offer
from unpooled.wire.states import AWAITING_APPROVAL

_POLL_SECONDS = 0.5


def admit(
    silo: Party[SiloConfig], offer: Offer, seat: Seat, request: Request, working: Path
) -> Admission:
    if silo.name not in request.silos or len(set(request.silos)) < len(request.silos):
        raise PolicyError("The request does not list it, or lists a silo twice. Submit it again.")
    for partner in set(request.silos) - {silo.name}:
        silo.pin(partner)
    policy, task = silo.config.policy, request.task
    reasons = _not_allowed(silo, offer.analyst, request)
    if reasons and policy.otherwise == "refuse":
        raise PolicyError(
            f"Its policy refuses this job. {' '.join(reasons)} "
            f"Its operator may change [policy] in {CONFIG_NAME}."
        )
    charge = _charging(silo, offer.job, task)
    question = approvals.Question(
        job=offer.job, analyst=offer.analyst, request=request, reasons=reasons
    )
    if approvals.note(silo, working, question):
        _await_decision(silo, seat, working)
    approvals.raise_if_rejected(working)
    # An approval covers the disclosures that the operator was shown, which steps check again.
    disclosures = tuple(sorted({*policy.disclosures, *task.disclosures}))
    return Admission(
        by="operator" if reasons else "policy",
        policy=policy.model_copy(update={"disclosures": disclosures}),
        source=partial(_source, silo, working, task),
        datasets={name: dataset.description for name, dataset in silo.config.datasets.items()},
        charge=charge,
        confirm=partial(approvals.raise_if_rejected, working),
    )


def _charging(silo: Party[SiloConfig], job: str, task: AnyTask) -> Callable[[float], None]:
    """How the job pays. One that the budget does not cover is refused here."""
    if not isinstance(task, PrivateTask):
        return lambda share: None
    from silo import budgets  # OpenDP is slow to import

    budgets.check(silo, job, task)
    return partial(budgets.charge, silo, job, task)


def _await_decision(silo: Party[SiloConfig], seat: Seat, working: Path) -> None:
    with monitoring.WAITING.track_inprogress():
        while approvals.decision(working) is None:
            seat.tell(AWAITING_APPROVAL, 0, 0)  # raises once the attempt is over
            time.sleep(_POLL_SECONDS)
            with suppress(SpecError):  # The operator may be in the middle of an edit.
                _start_over_if_reconfigured(silo)


def _source(silo: Party[SiloConfig], working: Path, task: AnyTask, name: str) -> Source:
    approvals.raise_if_rejected(working)
    try:
        _start_over_if_reconfigured(silo)
    except SpecError:
        raise StoppedError("Its config no longer reads.") from None
    paid_for = isinstance(task, PrivateTask) and name == task.data.dataset
    return open_dataset(silo, working, name, paid_for)


def _start_over_if_reconfigured(silo: Party[SiloConfig]) -> None:
    """A job may wait for days, here or for a partner. It must not read by a policy since changed.

    The next attempt follows by itself, and is judged anew.
    """
    if read_toml(silo.folder / CONFIG_NAME, SiloConfig) != silo.config:
        raise StoppedError("Its config changed, so the job starts over.")


def _not_allowed(silo: Party[SiloConfig], analyst: str, request: Request) -> list[str]:
    policy, task = silo.config.policy, request.task
    missing: dict[str, Set[str]] = {
        "analysts": {analyst} - set(policy.analysts),
        "partners": set(request.silos) - {silo.name, *policy.partners},
        "algorithms": {task.kind} - {"list_datasets", *policy.algorithms},
        "disclosures": task.disclosures - set(policy.disclosures),
    }
    return [
        f"`{setting}` does not list {', '.join(map(repr, sorted(names)))}."
        for setting, names in missing.items()
        if names
    ]

"""When an attempt stops waiting: it pauses, or goes on without the silos that hold it up."""

import time

from coordinator.attempt import Attempt
from unpooled.party.folder import COORDINATOR
from unpooled.party.going_on import Terms
from unpooled.wire.states import State

APPROVAL_SECONDS = 7 * 86_400


def pause_if_idle(attempt: Attempt, stall_seconds: float) -> None:
    idle = time.monotonic() - attempt.active_at
    if silos := attempt.awaiting_approval:
        if idle > APPROVAL_SECONDS:
            attempt.end(State.PAUSED, f"No decision came from {', '.join(silos)} in a week.")
    elif idle > stall_seconds:
        stuck = ", ".join(sorted(attempt.unfinished))
        attempt.end(State.PAUSED, f"Nothing came from {stuck} for {stall_seconds:g} seconds.")


def leave_out_late(attempt: Attempt, terms: Terms | None) -> None:
    if not terms or attempt.awaiting_approval:
        return
    driving = COORDINATOR in attempt.unfinished
    late = attempt.unheard.union(terms.stuck) if driving else set(attempt.unfinished)
    if COORDINATOR not in late and time.monotonic() - attempt.active_at > terms.patience:
        go_on_without(attempt, terms, late)


def go_on_without(attempt: Attempt, terms: Terms | None, silos: set[str]) -> bool:
    """Leave those silos out, if the job allows it and enough remain or its driver is done."""
    remaining = attempt.parties - attempt.left_out - silos - {COORDINATOR}
    if not terms or (len(remaining) < terms.min_silos and COORDINATOR in attempt.unfinished):
        return False
    for silo in silos:
        attempt.leave_out(silo)
    return True

"""Before any vertical job: find the label's owner, and check the names that the job uses.

The label holder learns which of the job's names each partner has, and no other name.
"""

from collections.abc import Iterable
from typing import NoReturn

from unpooled.arrays import Record
from unpooled.errors import SpecError
from unpooled.job import Job
from unpooled.specs.base import suggestion
from unpooled.specs.data import Vertical
from unpooled.tables import IdKey, Table
from unpooled.wire.codec import M, malformed


class Claim(Record):
    has_label: bool


class NearMiss(Record):
    has_close_name: bool


class KnownNames(Record):
    names: list[str]  # as the job spells them


def find_label_holder(job: Job, table: Table, data: Vertical) -> str:
    """Where the job names no label, the first silo leads."""
    if not job.partners:
        raise SpecError("Vertical work needs at least two silos.")
    table.ids(IdKey.of(data))  # a fault here is better told before anyone waits
    if data.label is None:
        return job.silos[0]
    claims = _exchange(job, Claim(has_label=table.find(data.label) is not None))
    owners = [silo for silo in job.silos if claims[silo].has_label]
    if not owners:
        _refuse_label(job, table, data.label)
    if len(owners) > 1:
        raise SpecError(
            f"The label column {data.label!r} is at {' and '.join(owners)}, but only one silo "
            "may hold it. Rename or remove it at the others."
        )
    return owners[0]


def check_names(
    job: Job, leader: str, table: Table, data: Vertical, monotone: Iterable[str]
) -> None:
    """A mistyped name would otherwise train on a column that was meant to be left out."""
    anywhere = {
        "exclude": data.exclude,
        "categorical": data.categorical,
        "monotone_constraints": tuple(monotone),
    }
    known = [name for names in anywhere.values() for name in names if table.find(name)]
    if job.me != leader:
        job.links.to(leader).send(KnownNames(names=known))
        return
    dated = data.holdout[0] if isinstance(data.holdout, tuple) else None
    for setting, own in (("weight", data.weight), ("offset", data.offset), ("holdout", dated)):
        if own is not None and not table.find(own):
            raise SpecError(
                f"{setting}= names {own!r}, which must be a column of the label holder's table."
                + suggestion(own, table.names)
            )
    for peer in job.partners:
        known += job.links.to(peer).recv(KnownNames).names
    for setting, names in anywhere.items():
        for name in names:
            if name not in known:
                raise SpecError(
                    f"{setting}= names {name!r}, but no silo has that column."
                    + (suggestion(name, table.names) or " Check its spelling.")
                )


def _refuse_label(job: Job, table: Table, label: str) -> NoReturn:
    """A silo with a close name speaks for all, so that only the analyst reads that name."""
    hint = suggestion(label, table.names)
    misses = _exchange(job, NearMiss(has_close_name=bool(hint)))
    close = [silo for silo in job.silos if misses[silo].has_close_name]
    if close and close[0] != job.me:
        job.links.to(close[0]).recv(NearMiss)  # its error ends this wait
        raise malformed(close[0], NearMiss, "the job has already failed")
    raise SpecError(f"No silo has the label column {label!r}.{hint or ' Check its spelling.'}")


def _exchange(job: Job, own: M) -> dict[str, M]:
    for peer in job.partners:
        job.links.to(peer).send(own)
    return {job.me: own} | {peer: job.links.to(peer).recv(type(own)) for peer in job.partners}

"""What a silo and the coordinator run for every horizontal job.

With masks the coordinator drives. With Paillier the job's first silo does. Heavy modules are
imported once a job needs them, so that a party starts quickly.
"""

from collections.abc import Callable
from contextlib import ExitStack
from pkgutil import resolve_name
from types import SimpleNamespace
from typing import Any

from horizontal import plug_ins
from horizontal.core import Algorithm, Silos, Site
from horizontal.sums import roster, secure_sum
from horizontal.sums.survivors import SurvivingSilos
from horizontal.worker import Minimums, Worker, serve
from unpooled.arrays import Record
from unpooled.errors import SpecError
from unpooled.job import Job
from unpooled.party.folder import COORDINATOR
from unpooled.tasks.horizontal import HorizontalTask, RunPlugIn
from unpooled.threads import one_blas_thread
from unpooled.wire.link import Link


def silo(
    job: Job, task: HorizontalTask, misses: Callable[[int], bool] = lambda number: False
) -> Record | None:
    """A simulation gives `misses`, to lose this silo in the rounds of those numbers."""
    if task.deadline is not None and task.data.aggregation == "paillier":
        raise SpecError(
            'Rounds that go on without a silo need aggregation="masks": under Paillier, the '
            "job could not lose its lead silo. Leave aggregation= out."
        )
    roster.check(job, task.data)
    if isinstance(task, RunPlugIn):
        plug_ins.check_allowed(job.policy, task.name)
    worker = Worker(_algorithm(task), _site(job, task))
    one_blas_thread()
    if task.data.aggregation == "masks":
        link = job.links.to(COORDINATOR)
        link.send(_minimums(job))
        serve(worker, link, link.send, misses)
        return None

    from horizontal.sums import encrypted_sum

    if job.me == job.silos[0]:
        lead = encrypted_sum.Lead(job, task.data.key_bits)
        return _drive(job, task, lead.total, worker)
    sender = encrypted_sum.Sender(job, task.data.key_bits)
    link = job.links.to(job.silos[0])
    link.send(_minimums(job))
    serve(worker, link, sender.send, misses)
    sender.close()
    return None


def coordinator(job: Job, task: HorizontalTask) -> Record | None:
    if task.data.aggregation == "masks":
        one_blas_thread()
        return _drive(job, task, lambda _: secure_sum.add_parts(_links(job)), None)

    from horizontal.sums import encrypted_sum

    encrypted_sum.coordinator(job)
    return None


def _drive(job: Job, task: HorizontalTask, total: Callable[..., Any], own: Worker | None) -> Record:
    links = _links(job)
    if not isinstance(task, RunPlugIn):
        _algorithm(task)  # imported while the silos read their tables
    asked = [link.recv(Minimums) for link in links] + ([_minimums(job)] if own else [])
    algorithm = _algorithm(task)  # a plug-in only now: every silo has allowed it
    min_rows, min_silos = max(each.rows for each in asked), max(each.silos for each in asked)
    answer = own.answer if own else None
    parts = job, task.data, min_rows, min_silos, algorithm.steps, links, total, answer
    with ExitStack() as stack:
        if task.deadline is None:
            silos = Silos(*parts)
        else:
            silos = surviving = SurvivingSilos(*parts, task.deadline, task.quorum)
            stack.callback(surviving.release)
        if isinstance(task, RunPlugIn):
            result: Record = plug_ins.drive(algorithm, silos, task)
        else:
            result = algorithm.drive(silos, task)
        silos.close()
    return result


def _links(job: Job) -> list[Link]:
    return [job.links.to(silo) for silo in job.partners if silo in job.links.parties]


def _minimums(job: Job) -> Minimums:
    return Minimums(rows=job.policy.min_rows, silos=job.policy.min_silos)


def _algorithm(task: HorizontalTask) -> Algorithm:
    if isinstance(task, RunPlugIn):
        return plug_ins.load(task.name)
    algorithm: Algorithm = resolve_name(task.algorithm)
    return algorithm


def _site(job: Job, task: HorizontalTask) -> Site:
    from horizontal.columns import column_names, tags
    from horizontal.partitions import open_rows

    algorithm, state = _algorithm(task), SimpleNamespace()
    if algorithm.steps.keys() & column_names.STEPS.steps.keys():  # while the table is read
        state.tag_keys = tags.deal_keys(job, task.data)
    training, held = open_rows(job, task.data, task.seed, algorithm)
    return Site(job, task.data, training, held, state, task=task)

"""A silo's part in an estimate: its table's rough size, and the speeds of its machine and link.

See docs/estimates.md. Each silo times the way to the next one, and the first reports.
"""

import math
import secrets
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from horizontal.sums import roster
from horizontal.sums.secure_sum import Masks, Part, open_total, pairwise
from unpooled import cluster, kept
from unpooled.arrays import Octets, Record
from unpooled.errors import SpecError
from unpooled.job import Job
from unpooled.models.sizes import Size, Sizes, Speeds
from unpooled.specs.data import Horizontal, Vertical
from unpooled.tables import Feature, feature_names, learn_features
from unpooled.tasks.base import SizeUp
from unpooled.threads import CORES, in_background, on_cores
from unpooled.wire.link import Link

_SAMPLE_ROWS = 2000
_PROBE_SECONDS = 0.1
_LOADS = [1 << 16, 1 << 18, 1 << 20, 1 << 22]


class Load(Record):
    zeros: Octets = np.zeros(0, np.uint8)
    last: bool = False


def size_up(job: Job, task: SizeUp) -> Sizes | None:
    data, first, began = task.data, job.silos[0], time.monotonic()
    if len(job.silos) < 2:
        raise SpecError("An estimate needs two silos or more, as a fit does.")
    by_rows = isinstance(data, Horizontal) and task.reads
    if isinstance(data, Horizontal) and task.reads:
        roster.check(job, data)
    size = _size(job, task) if task.reads else Size()
    if isinstance(data, Horizontal) and task.reads:
        roster.remember(job, data)
    own = Masks(pairwise(job, job.silos).values()).hide([np.array(size)]) if by_rows else None
    _meet(job)
    reading = time.monotonic() - began
    works = [_counting(), *([_multiplying()] if task.encrypts else [])]
    _meet(job)  # so that silos on one machine share its cores, as they will in the job
    cores, *paces = _time_machine(works)
    _meet(job)
    speeds = Speeds(cores, paces[0], paces[-1], *_time_link(job))
    report = Sizes(tables=[] if by_rows else [size], speeds=[speeds], reading=reading)
    if job.me != first:
        for message in filter(None, (report, own)):
            job.links.to(first).send(message)
        return None
    links = list(map(job.links.to, job.partners))
    reports = [report, *(link.recv(Sizes) for link in links)]
    tables = [table for each in reports for table in each.tables]
    if own:  # in horizontal work, a silo's own size is nobody else's to know
        for link in links:
            np.add(own.words, link.recv(Part, words=own.words.shape).words, out=own.words)
        tables = [Size(*open_total(own, len(job.silos))[0].tolist())]
    return Sizes(tables=tables, speeds=[s for r in reports for s in r.speeds], reading=reading)


def _size(job: Job, task: SizeUp) -> Size:
    data, least = task.data, job.policy.min_rows
    source = job.source(data.dataset)
    if isinstance(data, Horizontal) and Path(source).is_dir() and cluster.workers():
        raise SpecError("Only its cluster reads this dataset. Give rows= and columns=.")
    table = kept.table(source, text=data.id_columns if isinstance(data, Vertical) else ())
    sample = table.take(np.arange(0, table.rows, 1 + table.rows // _SAMPLE_ROWS))

    def values(feature: Feature) -> int:
        if feature.levels is not None:
            return len(feature.levels)
        return min(len(np.unique(sample.numbers(feature.name))), task.max_bin)

    features = learn_features(table, feature_names(table, data), data.categorical, least)
    bins = sum(1 + values(feature) for feature in features)
    terms = sum(1 if f.levels is None else max(len(f.levels) - 1, 0) for f in features)
    labelled, classes = bool(data.label and table.find(data.label)), 0
    if labelled and task.classes:
        classes = int((np.bincount(table.levels(str(data.label))[1]) >= least).sum())
    categories = sum(feature.levels is not None for feature in features)
    rows, bins, terms = map(_rough, (table.rows, bins, terms))
    return Size(rows, len(features), bins, terms, labelled, classes, categories)


def _rough(count: int) -> int:
    """One of four steps between a number and its double."""
    return count and round(2 ** (round(4 * math.log2(count)) / 4))


def _meet(job: Job) -> None:
    if job.me != job.silos[0]:
        job.links.to(job.silos[0]).send(Load())
        job.links.to(job.silos[0]).recv(Load)
        return
    for peer in job.partners:
        job.links.to(peer).recv(Load)
    for peer in job.partners:
        job.links.to(peer).send(Load())


def _counting() -> Callable[[], object]:
    places = np.random.default_rng(0).integers(1 << 13, size=1 << 17)
    return lambda: np.bincount(places.take(places))


def _multiplying() -> Callable[[], object]:
    from unpooled.crypto.montgomery import Ring  # numba is slow to import

    ring = Ring(secrets.randbits(2048) | 1 << 2047 | 1)
    numbers = ring.ones(256)
    ring.multiply(numbers, numbers.copy())  # loads the kernel
    return lambda: ring.multiply(numbers.copy(), numbers)


def _time_machine(works: list[Callable[[], object]]) -> list[float]:
    """The cores that this silo gets, and then the CPU seconds that each work takes."""

    def repeat(work: Callable[[], object]) -> tuple[float, int]:
        began, end, count = time.thread_time(), time.monotonic() + _PROBE_SECONDS, 0
        while not count or time.monotonic() < end:
            work()
            count += 1
        return time.thread_time() - began, count

    began = time.monotonic()
    timed = np.array([np.sum(on_cores(repeat, [work] * CORES), axis=0) for work in works])
    return [timed[:, 0].sum() / (time.monotonic() - began), *(timed[:, 0] / timed[:, 1]).tolist()]


def _time_link(job: Job) -> tuple[float, float]:
    """A round trip to the next silo, and the bytes a second that reach it."""

    def echo(link: Link) -> None:
        while not link.recv(Load).last:
            link.send(Load())

    def trip(size: int) -> float:
        began = time.perf_counter()
        link.send(Load(zeros=np.zeros(size, np.uint8)))
        link.recv(Load)
        return time.perf_counter() - began

    place = job.silos.index(job.me)
    before, after = job.silos[place - 1], job.silos[(place + 1) % len(job.silos)]
    echoing = in_background(lambda: echo(job.links.to(before, f"from-{before}")))
    link = job.links.to(after, f"from-{job.me}")
    link.chunk_bytes = _LOADS[1]  # or each hop would wait for the whole load
    empty = min(trip(0) for _ in range(4))
    for size in _LOADS:
        if (seconds := trip(size) - empty) > 2 * _PROBE_SECONDS + empty:
            break
    link.send(Load(last=True))
    echoing.result()
    return empty, size / max(seconds, 1e-6)

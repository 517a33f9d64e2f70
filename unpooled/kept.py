"""What a silo keeps in memory between jobs, for as long as its files are unchanged.

Jobs side by side share what is kept, so none may change it.
"""

import os
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from weakref import WeakValueDictionary

from unpooled.job import Job
from unpooled.source import Source, unchanged, version_of
from unpooled.tables import Table, read
from unpooled.wire.codec import M

T = TypeVar("T")

MOST_ENTRIES = 16
MOST_BYTES = 1 << 30


class _Entry(NamedTuple):
    path: Path
    version: object
    value: Any
    size: Callable[[], int]  # a table's grows as jobs work out its levels, numbers and ids


_entries: dict[object, _Entry] = {}  # the last used comes last
_loading: WeakValueDictionary[object, threading.Lock] = WeakValueDictionary()
_lock = threading.Lock()


def table(
    source: os.PathLike[str], text: Iterable[str] = (), only: Iterable[str] | None = None
) -> Table:
    """As `read`, but perhaps with more columns than `only`.

    Ask `job.source` each time, so that the policy and the audit log see every use.
    """
    text, wanted = tuple(text), None if only is None else frozenset(only)

    def load() -> tuple[Table, Callable[[], int]]:
        with unchanged(known):
            loaded = read(source, text=text, only=wanted)
        return loaded, loaded.size

    # By content, since a query's rows come in a new file for each job.
    with unchanged(source) as digest:
        known = Source(Path(source), getattr(source, "columns", None), digest)
    if (digest, (known.columns, text, None)) in _entries:
        wanted = None
    return _keep(known.path, digest, (known.columns, text, wanted), load)


def piece(job: Job, model: str, kind: type[M]) -> M:
    def load() -> tuple[M, Callable[[], int]]:
        loaded, size = job.load_piece(model, kind), path.stat().st_size
        return loaded, lambda: size

    path = job.models / f"{model}.json"
    return _keep(path, version_of(path), kind, load)


def clear() -> None:
    with _lock:
        _entries.clear()


def _keep(
    path: Path, version: object, request: object, load: Callable[[], tuple[T, Callable[[], int]]]
) -> T:
    key = version, request
    with _lock:
        for stale in [k for k, e in _entries.items() if e.path == path and e.version != version]:
            del _entries[stale]
        loading = _loading.setdefault(key, threading.Lock())
    with loading:  # a second job waits for the first one's table
        entry = _entries.get(key) or _Entry(path, version, *load())
        with _lock:
            _entries.pop(key, None)
            if entry.size() <= MOST_BYTES:
                _entries[key] = entry
            sizes = {other: each.size() for other, each in _entries.items()}
            while len(sizes) > MOST_ENTRIES or sum(sizes.values()) > MOST_BYTES:
                oldest = next(iter(sizes))
                del sizes[oldest], _entries[oldest]
    value: T = entry.value
    return value

"""What a silo keeps in memory between jobs, for as long as its files are unchanged.

Jobs side by side share what is kept, so none may change it.
"""

import os
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from weakref import WeakValueDictionary

import numpy as np

from unpooled.job import Job
from unpooled.source import check_unchanged, digest_of, version_of
from unpooled.tables import Table, read
from unpooled.wire.codec import M

T = TypeVar("T")

MOST_ENTRIES = 16
MOST_BYTES = 1 << 30


class _Entry(NamedTuple):
    path: Path
    version: object
    value: Any
    size: int


_entries: dict[object, _Entry] = {}  # the last used comes last
_loading: WeakValueDictionary[object, threading.Lock] = WeakValueDictionary()
_lock = threading.Lock()


def table(
    source: os.PathLike[str], text: Iterable[str] = (), only: Iterable[str] | None = None
) -> Table:
    """As `read`. Ask `job.source` each time, so that the policy and the audit log see every use."""
    text, only = tuple(text), None if only is None else tuple(only)
    digest = digest_of(source)

    def load() -> tuple[Table, int]:
        loaded = read(source, text=text, only=only)
        check_unchanged(source, digest)
        return loaded, _most_bytes(loaded)

    # By content, since a query's rows come in a new file for each job.
    request = getattr(source, "columns", None), text, only
    found = _keep(Path(source), digest, request, load)
    check_unchanged(source, digest)
    return found


def piece(job: Job, model: str, kind: type[M]) -> M:
    path = job.models / f"{model}.json"
    return _keep(
        path, version_of(path), kind, lambda: (job.load_piece(model, kind), path.stat().st_size)
    )


def clear() -> None:
    with _lock:
        _entries.clear()


def _most_bytes(table: Table) -> int:
    """With room for the levels, numbers and ids that jobs will work out from its columns."""
    return sum(
        column.content.nbytes * (2 if isinstance(column.content, np.ndarray) else 4)
        for column in table.columns.values()
    )


def _keep(path: Path, version: object, request: object, load: Callable[[], tuple[T, int]]) -> T:
    key = version, request
    with _lock:
        for stale in [k for k, e in _entries.items() if e.path == path and e.version != version]:
            del _entries[stale]
        loading = _loading.setdefault(key, threading.Lock())
    with loading:  # a second job waits for the first one's table
        entry = _entries.get(key) or _Entry(path, version, *load())
        with _lock:
            if entry.size <= MOST_BYTES:
                _entries.pop(key, None)
                _entries[key] = entry
            while (
                len(_entries) > MOST_ENTRIES or sum(e.size for e in _entries.values()) > MOST_BYTES
            ):
                del _entries[next(iter(_entries))]
    value: T = entry.value
    return value

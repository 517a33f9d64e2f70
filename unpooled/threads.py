"""The two uses of threads: waiting on several peers, and spreading kernels over the cores."""

import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextvars import copy_context
from functools import partial
from typing import TypeVar

from threadpoolctl import threadpool_limits

T = TypeVar("T")
R = TypeVar("R")

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_workers = ThreadPoolExecutor(CORES, "kernel")


def in_background(work: Callable[[], R]) -> Future[R]:
    """Start work that may wait on a link. The end of the job releases it, so nobody need join."""
    future: Future[R] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=copy_context().run, args=[run], daemon=True).start()
    return future


def side_by_side(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Talk to several peers at once. The first failure is raised without waiting for the rest."""
    items = list(items)
    if len(items) == 1:
        return [work(items[0])]
    futures = [in_background(partial(work, item)) for item in items]
    for future in as_completed(futures):
        future.result()
    return [future.result() for future in futures]


def on_cores(kernel: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Map a kernel that releases the GIL. It must neither wait on a link nor call this again."""
    return list(_workers.map(kernel, items))


def one_blas_thread() -> None:
    """Idle BLAS threads spin, on cores that kernels and other parties need. Use `on_cores`."""
    threadpool_limits(1, "blas")

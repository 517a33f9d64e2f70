"""How every kernel is compiled: without the GIL, and cached on disk."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from filelock import FileLock
from numba.core.caching import FunctionCache
from numba.core.runtime.nrt import rtsys

F = TypeVar("F", bound=Callable[..., Any])


class _Cache(FunctionCache):
    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """numba's own first imports all that compiling needs, scipy too: a third of a second."""
        rtsys.initialize(target_context)
        return self._load_overload(sig, target_context)  # type: ignore[no-untyped-call]

    def save_overload(self, sig: Any, data: Any) -> None:
        """Two processes that save at once could pick one file for different code."""
        with FileLock(Path(self.cache_path, "saving.lock")):
            super().save_overload(sig, data)  # type: ignore[no-untyped-call]


def kernel(function: F) -> F:
    """Kernels check no bounds, so their callers do.

    numba renews its cache only when the kernel's own file changes: call kernels of that file only.
    A kernel must hash no text: a cached one loads without the symbols for that.
    """
    compiled: Any = numba.njit(nogil=True, error_model="numpy")(function)
    compiled._cache = _Cache(function)  # type: ignore[no-untyped-call]
    return cast(F, compiled)

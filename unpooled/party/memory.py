"""A server's freed memory: kept for reuse while it is little, and given back once it is much."""

import ctypes
import gc
import os
import platform

MOST_HOARDED = 2 << 30  # above what kept tables and loaded libraries hold


def reuse_freed() -> None:
    """glibc maps and unmaps each megabyte chunk afresh, which costs a job a fifth of its time."""
    if platform.libc_ver()[0] == "glibc":
        # Arrow's own allocator never gives back what a thread that has ended took.
        os.environ["ARROW_DEFAULT_MEMORY_POOL"] = "system"
        trim_threshold, top_pad, mmap_threshold, arena_max = -1, -2, -3, -8  # see mallopt(3)
        ctypes.CDLL(None).mallopt(arena_max, 1)  # or each thread hoards what it frees
        for setting, megabytes in ((trim_threshold, 64), (top_pad, 16), (mmap_threshold, 16)):
            ctypes.CDLL(None).mallopt(setting, megabytes << 20)


def give_back() -> None:
    """A failed job's tables hang in reference cycles, which are too few to set off a collection."""
    import psutil  # slow to import, as is pyarrow

    if psutil.Process().memory_info().rss > MOST_HOARDED:
        import pyarrow

        gc.collect()
        pyarrow.default_memory_pool().release_unused()  # under glibc, all that is free

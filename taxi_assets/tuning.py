"""Interpreter and allocator settings for the processes that taxi-assets owns."""

import atexit
import ctypes
import gc
import os
import platform
import sys

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8  # from glibc's malloc.h


def tune_process() -> None:
    """Configure this process for builds, before Arrow is imported. A library must not do this."""
    # Threads that read trips would otherwise wait 5 ms behind Dagster for each GIL acquisition.
    sys.setswitchinterval(0.001)
    # Importing Dagster creates a million long-lived objects. Traversing them in each collection,
    # and again at exit, would cost a quarter of a short backfill.
    gc.set_threshold(2_000_000)
    atexit.register(gc.freeze)
    if platform.libc_ver()[0] == "glibc":
        # NumPy and Arrow share one heap in all threads, which keeps freed batches for reuse. That
        # avoids most page faults, and lowers the peak by a third.
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
        libc = ctypes.CDLL(None)
        libc.mallopt(M_ARENA_MAX, 1)
        libc.mallopt(M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(M_TRIM_THRESHOLD, 256 << 20)

"""Process-wide allocator and garbage collector settings, for the CLI only.

Each comment says how much longer `wum run` takes without the setting. docs/benchmarks.md has the
method.
"""

import ctypes
import gc
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

# Parameters of glibc's mallopt.
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
_TRIM_THRESHOLD_BYTES = 320 << 20
_AMPLE_BYTES = 4 << 30
_BYTES_PER_THREAD = 512 << 20


@contextmanager
def tune_process() -> Iterator[None]:
    """Tune the garbage collector."""
    # Imports create many objects and little garbage. Omitting this costs 15% on small logs.
    gc.set_threshold(1_000_000)
    try:
        yield
    finally:
        gc.freeze()  # Skips the collection at exit.


def tune_allocators(memory_bytes: int) -> None:
    """Favour speed if `memory_bytes` is ample, and else size. Call it before importing Polars."""
    is_ample = memory_bytes >= _AMPLE_BYTES
    if is_ample and sys.platform == "linux":
        os.environ.setdefault("POLARS_THP", "1")  # Transparent huge pages: 12% on large logs.
    if not is_ample:  # Each thread has its own caches, and would make the partitions smaller.
        thread_count = min(max(2, memory_bytes // _BYTES_PER_THREAD), os.cpu_count() or 1)
        os.environ.setdefault("POLARS_MAX_THREADS", str(thread_count))
        os.environ.setdefault("_RJEM_MALLOC_CONF", "narenas:1")
    if platform.libc_ver()[0] == "glibc":
        # Large NumPy arrays reuse freed memory instead of faulting in new pages: 10% on large logs.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_ARENA_MAX, 1)
        if is_ample:
            mallopt(_M_MMAP_MAX, 0)
            mallopt(_M_TRIM_THRESHOLD, _TRIM_THRESHOLD_BYTES)


def import_sqlite_utils_without_pandas() -> None:
    """Skip sqlite-utils' optional import of pandas, which costs 10% on small logs.

    `sys.modules` is restored afterwards, so Polars and plugins can still import pandas.
    """
    if "pandas" not in sys.modules:
        sys.modules["pandas"] = None  # type: ignore[assignment]
        try:
            import_module("sqlite_utils")
        finally:
            del sys.modules["pandas"]

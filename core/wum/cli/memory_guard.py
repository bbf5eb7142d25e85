"""Stopping a command with a message before it exceeds its memory limit."""

import _thread
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event, Thread

from wum.config.memory import MemoryLimit, get_private_bytes
from wum.errors import WumError

_POLL_SECONDS = 0.05
_MAX_SHARE = 0.9  # At the limit of a cgroup, the kernel kills the process without a message.
_ADVICE = "Mine a shorter period, with --since or --every, or allow more memory."


@contextmanager
def guard_memory(limit: MemoryLimit) -> Iterator[None]:
    """Raise WumError if an allocation fails, or if the process nears a strict `limit`."""
    is_finished, is_exceeded = Event(), Event()

    def poll_usage() -> None:
        while not is_finished.wait(_POLL_SECONDS):
            if get_private_bytes() > _MAX_SHARE * limit.byte_count:
                is_exceeded.set()
                _thread.interrupt_main()
                return

    if limit.is_strict:
        Thread(target=poll_usage, daemon=True).start()
    try:
        yield
    except MemoryError:
        raise WumError(f"out of memory. {_ADVICE}") from None
    except KeyboardInterrupt:
        if not is_exceeded.is_set():
            raise
        size = f"{limit.byte_count >> 20:,}M"
        raise WumError(f"this needs more than the memory limit of {size}. {_ADVICE}") from None
    finally:
        is_finished.set()

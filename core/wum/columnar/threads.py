"""Parallel `map`. Threads are sufficient, since Polars and kernels release the GIL."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import TypeVar

import numpy as np
import polars as pl

# Trigger Polars' lazy import of NumPy, which fails if two threads run it concurrently.
pl.Series(np.zeros(1))

Item = TypeVar("Item")
Result = TypeVar("Result")

# Each pending item uses memory, and the one producer thread cannot saturate more workers.
_MAX_THREADS = 8


def get_thread_count() -> int:
    return min(pl.thread_pool_size(), _MAX_THREADS)


def threaded(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Yield `function(item)` in order, from a thread pool with a bounded read-ahead."""
    items, thread_count = iter(items), get_thread_count()
    head = deque(islice(items, 2))
    if len(head) < 2:  # Avoids a new thread, which would recompile every regex.
        yield from map(function, head)
        return
    head_items = (head.popleft() for _ in range(2))  # Keeps no reference to a large item.
    with ThreadPoolExecutor(thread_count) as pool:
        futures = (pool.submit(function, item) for item in chain(head_items, items))
        yield from map(Future.result, prefetch_items(futures, thread_count))


def map_in_batches(
    function: Callable[[Item], Result], items: Iterable[Item], batch_size: int
) -> Iterator[Result]:
    """Like `threaded`, but with no item pending after each `batch_size` items.

    Polars frees its global dictionary of categories only when no Categorical column exists.
    """
    for first_item in (remaining_items := iter(items)):
        yield from threaded(function, chain([first_item], islice(remaining_items, batch_size - 1)))


def prefetch_items(items: Iterable[Item], max_pending: int) -> Iterator[Item]:
    """Yield `items`, reading `max_pending` ahead. `Executor.map` would read all at once."""
    pending: deque[Item] = deque()
    for item in items:
        pending.append(item)
        if len(pending) > max_pending:
            yield pending.popleft()
    while pending:
        yield pending.popleft()

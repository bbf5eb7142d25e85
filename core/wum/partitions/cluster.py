"""Keeping and processing partitions on Dask workers."""

import pickle
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from operator import itemgetter
from typing import Any, cast

from wum.errors import SettingsError, WumError
from wum.partitions.executors import Partitions, Result
from wum.partitions.partition import Partition, Step, apply_steps
from wum.partitions.shuffle import merge_chunks
from wum.plugin.discovery import DIRECTORY_MODULE_PREFIX

_CONNECT_TIMEOUT_SECONDS = 10
WORKER_TIMEOUT_SECONDS = 60
"""How long to wait for a worker to connect when the cluster has none."""

_INSTALL_HINT = (
    "Workers need wum and every package that plugins import."
    " A plugin that cannot be pickled must be installed on them."
)


@dataclass(frozen=True)
class Cluster:
    client: Any
    thread_workers: list[str]
    """The address of the worker of each thread."""

    def submit_tasks(
        self, function: Callable[..., Any], arguments: Iterable[Any], is_spread: bool = False
    ) -> list[Any]:
        """Return a future of `function` on each of `arguments`, which may be or contain futures.

        Each task runs near its argument or, if `is_spread`, on the next of `thread_workers`.
        """

        # A nested function is pickled by value, so the scheduler need not import wum.
        def run_task(pickled_function: bytes, argument: Any) -> Any:
            return pickle.loads(pickled_function)(argument)

        with _translate_errors():
            submit = partial(self.client.submit, run_task, _pickle_function(function), pure=False)
            if not is_spread:
                return list(map(submit, arguments))
            return [
                submit(argument, workers=[worker], allow_other_workers=True)
                for argument, worker in zip(arguments, cycle(self.thread_workers))
            ]

    def iterate_results(self, futures: list[Any]) -> Iterator[Any]:
        with _translate_errors():
            while futures:  # The workers free each result when its future is deleted.
                yield self._wait_for_result(futures.pop(0))

    def _wait_for_result(self, future: Any) -> Any:
        """Return the result of `future`. Dask itself has no timeout for a missing worker."""
        while not future.done():
            try:
                self.client.wait_for_workers(1, WORKER_TIMEOUT_SECONDS)
            except TimeoutError:
                raise WumError("the cluster has lost all its workers") from None
            with suppress(TimeoutError):
                future.exception(timeout=1)
        return future.result()


class ClusterPartitions(Partitions):
    """Partitions that stay on the workers. Dask computes those of a lost worker again."""

    def __init__(
        self,
        cluster: Cluster,
        split_group: Callable[[Any], list[bytes]],
        groups: Iterable[Any],
        partition_count: int,
    ) -> None:
        """`split_group` returns one chunk for each partition, from one of `groups`."""
        super().__init__()
        self._cluster = cluster
        chunk_lists = cluster.submit_tasks(
            lambda data: split_group(pickle.loads(data)), map(pickle.dumps, groups)
        )
        chunks = [cluster.submit_tasks(itemgetter(i), chunk_lists) for i in range(partition_count)]
        self._partitions = cluster.submit_tasks(merge_chunks, chunks, is_spread=True)

    def _run_steps(
        self, steps: list[Step], function: Callable[[Partition], Result]
    ) -> Iterator[Result]:
        cluster = self._cluster
        self._partitions = cluster.submit_tasks(partial(apply_steps, steps), self._partitions)
        return cluster.iterate_results(cluster.submit_tasks(function, self._partitions))


def _pickle_function(function: Callable[..., Any]) -> bytes:
    import cloudpickle

    # Workers have the installed packages, but not the plugins directory.
    for name, module in list(sys.modules.items()):
        if name.startswith(DIRECTORY_MODULE_PREFIX):
            cloudpickle.register_pickle_by_value(module)
    return cast(bytes, cloudpickle.dumps(function))


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except WumError:
        raise
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        needs_hint = isinstance(error, ImportError | TypeError | pickle.PickleError)
        raise WumError(
            f"the cluster failed: {type(error).__name__}: {reason}", *[_INSTALL_HINT] * needs_hint
        ) from error


@contextmanager
def connect_cluster(address: str) -> Iterator[Cluster]:
    try:
        import dask.config
        from distributed import Client
    except ImportError:
        raise SettingsError("--cluster needs Dask: install wum with its 'cluster' extra") from None
    try:
        client: Any = Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise WumError(f"cannot reach the cluster at {address}: {error}") from None
    with client, dask.config.set({"distributed.admin.large-graph-warning-threshold": "100GB"}):
        if not (thread_workers := list(Counter(client.nthreads()).elements())):
            raise WumError(f"the cluster at {address} has no workers")
        yield Cluster(client, thread_workers)

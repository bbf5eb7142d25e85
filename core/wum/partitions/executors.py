"""Applying functions to every partition, and the implementation that holds all in memory."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from wum.columnar.dictionary_encoding import CodedFrame
from wum.columnar.threads import threaded
from wum.partitions.partition import Partition, Step
from wum.partitions.sorting import sort_hits, split_sorted_hits
from wum.partitions.spool import Spool
from wum.plugin.schemas import VIEWS

Result = TypeVar("Result")


class Partitions(ABC):
    def __init__(self) -> None:
        self._pending_steps: list[Step] = []

    def add_step(self, step: Step) -> None:
        """Queue `step`. It is applied to every partition when results are next requested."""
        self._pending_steps.append(step)

    def collect_results(self, function: Callable[[Partition], Result]) -> list[Result]:
        results = self.create_result_list()
        for result in self.iterate_results(function):
            results.append(result)
        return list(results)

    def create_result_list(self) -> list[Any] | Spool:
        """Return an empty list for results that are needed only after the pass."""
        return []

    def iterate_results(self, function: Callable[[Partition], Result]) -> Iterator[Result]:
        steps, self._pending_steps = self._pending_steps, []
        return self._run_steps(steps, function)

    @abstractmethod
    def _run_steps(
        self, steps: list[Step], function: Callable[[Partition], Result]
    ) -> Iterator[Result]:
        """Update each partition with `steps`, and yield the result of `function` on it."""


class MemoryPartitions(Partitions):
    def __init__(self, chunks: Iterable[CodedFrame], partition_count: int) -> None:
        super().__init__()
        slices = split_sorted_hits(sort_hits(chunks, threaded), partition_count)
        self._partitions = [Partition.from_sorted(hits, VIEWS.to_frame()) for hits in slices]

    def _run_steps(
        self, steps: list[Step], function: Callable[[Partition], Result]
    ) -> Iterator[Result]:
        def process_partition(index: int) -> Result:
            for step in steps:
                self._partitions[index] = step(self._partitions[index])
            return function(self._partitions[index])

        return threaded(process_partition, range(len(self._partitions)))

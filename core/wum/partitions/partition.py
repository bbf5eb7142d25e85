"""The unit of data that filters and sessionizers process."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl


@dataclass(frozen=True)
class Partition:
    """All rows of a subset of the visitors, sorted by visitor."""

    hits: pl.DataFrame
    views: pl.DataFrame

    @classmethod
    def from_sorted(cls, hits: pl.DataFrame, views: pl.DataFrame) -> Self:
        """Number the `hits`, and set the sorted flags that enable Polars' fast paths."""
        visitor = pl.col("visitor").set_sorted()
        return cls(
            hits.with_columns(visitor, hit=np.arange(len(hits), dtype=np.uint32)),
            views.with_columns(visitor, pl.col("session").set_sorted()),
        )

    def __sizeof__(self) -> int:
        """Dask uses this to avoid moving a partition, and to decide when to spill it."""
        return int(self.hits.estimated_size() + self.views.estimated_size())


Step = Callable[[Partition], Partition]


def apply_steps(steps: Iterable[Step], partition: Partition) -> Partition:
    for step in steps:
        partition = step(partition)
    return partition

"""A mapping of tables that are loaded on demand."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache

import polars as pl


class LazyTables(Mapping[str, pl.DataFrame]):
    """Calls `load_table` on the first access to each of `names`."""

    def __init__(self, names: Iterable[str], load_table: Callable[[str], pl.DataFrame]) -> None:
        self._names, self._load_table = dict.fromkeys(names), cache(load_table)

    def __getitem__(self, name: str) -> pl.DataFrame:
        return self._load_table(name)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

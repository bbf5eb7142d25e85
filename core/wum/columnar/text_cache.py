"""A cache for a vectorized function of strings, whose inputs repeat between calls."""

from collections.abc import Callable

import polars as pl

_MAX_ENTRIES = 100_000
_MAX_BYTES = 32 << 20
_NO_ENTRIES = pl.DataFrame(schema={"text": pl.String, "result": pl.String})


class TextCache:
    """Caches `function`, which must map each string independently and to a non-null string.

    Threads may share the cache: a lost update only causes a later cache miss.
    """

    def __init__(self, function: Callable[[pl.Series], pl.Series]) -> None:
        self._function, self._entries = function, _NO_ENTRIES

    def map_texts(self, texts: pl.Series) -> pl.Series:
        """Return `function(texts)`, calling it only for the uncached strings. Null stays null."""
        rows = texts.to_frame("text").join(self._entries, "text", "left", maintain_order="left")
        results = rows["result"].alias(texts.name)
        indexes = (results.is_null() & texts.is_not_null()).arg_true()
        if indexes.is_empty():
            return results
        new_results = self._function(texts[indexes])
        self._add_entries(pl.DataFrame({"text": texts[indexes], "result": new_results}))
        return results.scatter(indexes, new_results)

    def _add_entries(self, new_entries: pl.DataFrame) -> None:
        """Add `new_entries`, or clear the cache if that exceeds a limit."""
        entries = self._entries
        if len(entries) + len(new_entries) > _MAX_ENTRIES:
            self._entries = _NO_ENTRIES
            return
        # Concatenation copies the strings, which would otherwise keep their block's buffer alive.
        entries = pl.concat([entries, new_entries.select(pl.all() + "")]).unique("text")
        self._entries = entries if entries.estimated_size() <= _MAX_BYTES else _NO_ENTRIES
